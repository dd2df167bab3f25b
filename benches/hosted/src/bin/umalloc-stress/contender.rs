//! The allocators that are compared, and the one adapter of each.

use std::alloc::{GlobalAlloc, System};
use std::fmt;
use std::rc::Rc;
use std::sync::Once;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use umalloc::Memory;
use umalloc::hosted::HostedHeap;
use umalloc::platform::{self, Guard, Portable};
use umalloc_measure::arceos::ArceOs;
use umalloc_measure::million::Million;
use umalloc_measure::peers::{self, RegionHeap, give_for_ever};
use umalloc_measure::play::{Pass, Until, play};
use umalloc_measure::region::Region;
use umalloc_measure::subject::Subject;
use umalloc_measure::trace::{MOST_CPUS, Trace};
use umalloc_measure::workload::{Sockets, Team, Workload, team};

use crate::pinned::PinnedHeap;
use crate::recorded::RecordedHeap;

/// The CPUs that a heap has caches for unless its type says otherwise.
const DEFAULT_CPUS: usize = 32;

/// The memory of each heap that needs a region. Only what a workload touches becomes resident.
const REGION: usize = if usize::BITS > 32 { 1 << 30 } else { 256 << 20 };

/// An allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// umalloc's plain `Heap::new()`: the default guard, with no CPU numbers.
    Heap,
    /// umalloc under the default guard, with a trace's CPU numbers.
    Hinted,
    /// umalloc under the pinned guard. Its CPUs are a trace's, or with ample memory the threads.
    Pinned,
    /// umalloc's `Memory`, which is a heap on frames, on the platform of `heap`.
    Memory,
    /// umalloc's `HostedHeap`.
    Hosted,
    /// mimalloc (feature c-peers).
    Mimalloc,
    /// snmalloc (feature c-peers).
    Snmalloc,
    /// jemalloc (feature c-peers).
    Jemalloc,
    /// The system allocator.
    #[cfg_attr(
        all(target_os = "linux", target_env = "gnu"),
        value(name = "glibc", alias = "system")
    )]
    System,
    /// talc, behind a spin lock.
    Talc,
    /// rlsf, behind a spin lock.
    Rlsf,
    /// ArceOS's buddy-slab-allocator, with slabs for each thread.
    Arceos,
    /// buddy_system_allocator, behind a spin lock.
    Buddy,
    /// linked_list_allocator, behind a spin lock.
    LinkedList,
}

/// How to get an allocator, in each of the two settings that it may have.
struct Adapter {
    /// The one heap of the process, with ample memory.
    ample: Option<MakeAmple>,
    /// [`Contender::fresh`].
    fresh: Option<MakeFresh>,
}

/// Makes the heap of the process ready.
type MakeAmple = fn() -> Entry;

/// Makes a heap on a region, for so many CPUs.
type MakeFresh = for<'a> fn(&'a mut Region, usize) -> Option<Rc<dyn Fresh + 'a>>;

/// A heap on a region of a given size.
pub trait Fresh: GlobalAlloc {
    /// Plays `trace`, with direct calls.
    fn play(&self, trace: &Trace, until: Until) -> Pass;
}

impl<H: RegionHeap> Fresh for H {
    fn play(&self, trace: &Trace, until: Until) -> Pass {
        play(self, false, trace, until)
    }
}

/// The ways to use an allocator with ample memory.
pub struct Entry {
    /// Makes the team for a workload.
    pub workload: fn(Workload) -> Team,
    /// Makes the team for the socket loop on so many threads at such a depth.
    pub sockets: fn(u64, usize) -> Team,
    /// Plays a trace to its end.
    pub play: fn(&Trace) -> Pass,
    /// Makes one pass over a million blocks, and gives the nanoseconds for each.
    pub million: fn(&mut Million) -> f64,
    /// The allocator behind an indirect call, for what is not a race.
    pub allocator: &'static (dyn GlobalAlloc + Sync),
}

impl Entry {
    /// The entry of `S`.
    fn of<S: Subject>() -> Self {
        Self {
            workload: Workload::team::<S>,
            sockets: |threads, depth| team(threads, |_| Sockets::<S>::new(depth)),
            play: |trace| play(S::allocator(), S::FOREIGN, trace, Until::End),
            million: Million::pass::<S>,
            allocator: S::allocator(),
        }
    }
}

impl Contender {
    /// The allocators written in C or C++ that the feature `c-peers` adds.
    pub const C_PEERS: [Self; 3] = [Self::Mimalloc, Self::Snmalloc, Self::Jemalloc];

    /// Its adapter. That of a C peer is empty unless this build has it.
    fn adapter(self) -> Adapter {
        let both = |ample: MakeAmple, fresh: MakeFresh| (Some(ample), Some(fresh));
        let (ample, fresh): (Option<MakeAmple>, Option<MakeFresh>) = match self {
            Self::Heap => both(Plain::entry, fresh::<umalloc::Heap>),
            Self::Hinted => (None, Some(recorded::<platform::Hinted>)),
            Self::Pinned => both(Pinned::entry, recorded::<platform::Pinned>),
            Self::Memory => both(OnFrames::entry, fresh::<Memory<Portable>>),
            Self::Hosted => (Some(Entry::of::<Hosted>), None),
            #[cfg(feature = "c-peers")]
            Self::Mimalloc => (Some(Entry::of::<Mimalloc>), None),
            #[cfg(feature = "c-peers")]
            Self::Snmalloc => (Some(Entry::of::<Snmalloc>), None),
            #[cfg(feature = "c-peers")]
            Self::Jemalloc => (Some(Entry::of::<Jemalloc>), None),
            #[cfg(not(feature = "c-peers"))]
            Self::Mimalloc | Self::Snmalloc | Self::Jemalloc => (None, None),
            Self::System => (Some(Entry::of::<Libc>), None),
            Self::Talc => both(Talc::entry, fresh::<peers::Talc>),
            Self::Rlsf => both(Rlsf::entry, fresh::<peers::Rlsf>),
            Self::Arceos => both(Arceos::entry, fresh::<ArceOs>),
            Self::Buddy => both(Buddy::entry, fresh::<peers::Buddy>),
            Self::LinkedList => both(LinkedList::entry, fresh::<peers::LinkedList>),
        };
        Adapter { ample, fresh }
    }

    /// All that this build can run with ample memory.
    pub fn all_ample() -> Vec<Self> {
        let mut all = Self::value_variants().to_vec();
        all.retain(|who| who.adapter().ample.is_some());
        all
    }

    /// Parses the name of an allocator that takes a region.
    pub fn region_parser() -> impl TypedValueParser<Value = Self> {
        let able = (Self::value_variants().iter()).filter(|who| who.adapter().fresh.is_some());
        PossibleValuesParser::new(able.filter_map(Self::to_possible_value))
            .try_map(|name| Self::from_str(&name, false))
    }

    /// Whether it is one of umalloc's heaps.
    pub fn is_ours(self) -> bool {
        matches!(
            self,
            Self::Heap | Self::Hinted | Self::Pinned | Self::Memory | Self::Hosted
        )
    }

    /// Warns if this build slows any of `contenders` by the way that it calls them.
    pub fn warn_if_indirect(contenders: &[Self]) {
        if cfg!(all(feature = "c-peers", not(direct_calls)))
            && contenders.iter().any(|who| Self::C_PEERS.contains(who))
        {
            eprintln!(
                "warning: this build calls C allocators through a table, which slows them; \
                 `cargo xtask bench COMMAND` calls them directly"
            );
        }
    }

    /// The allocator with ample memory, which it is given the first time.
    pub fn entry(self) -> Result<Entry> {
        let entry = self.adapter().ample.with_context(|| match self {
            Self::Hinted => format!("{self} only plays traces on a region: use heap"),
            _ => format!("{self} is not in this build: build with `--features c-peers`"),
        })?;
        Ok(entry())
    }

    /// A fresh heap on `region`, for `cpus` CPUs, unless the allocator will not take that region.
    pub fn fresh(self, region: &mut Region, cpus: usize) -> Option<Rc<dyn Fresh + '_>> {
        self.adapter().fresh?(region, cpus)
    }

    /// Plays `trace` on a [`fresh`](Self::fresh) heap.
    pub fn play(self, trace: &Trace, region: &mut Region, until: Until) -> Option<Pass> {
        Some(self.fresh(region, trace.cpus())?.play(trace, until))
    }
}

/// [`Contender::fresh`] for `H`.
fn fresh<H: RegionHeap + 'static>(region: &mut Region, _cpus: usize) -> Option<Rc<dyn Fresh + '_>> {
    let heap = Rc::new(H::EMPTY);
    // SAFETY: the region is borrowed exclusively for as long as the heap can be used, and the
    // heap stays in its `Rc`.
    unsafe { heap.try_give(region) }.then_some(heap)
}

/// The same for a heap under the guard `G` that is told the recorded CPU numbers.
fn recorded<G: Guard>(region: &mut Region, cpus: usize) -> Option<Rc<dyn Fresh + '_>> {
    match cpus {
        ..=DEFAULT_CPUS => fresh::<RecordedHeap<G, DEFAULT_CPUS>>(region, cpus),
        _ => fresh::<RecordedHeap<G, MOST_CPUS>>(region, cpus),
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Keeps a heap's lock off its neighbours' cache lines.
#[repr(align(128))]
struct Padded<H>(H);

/// Declares a [`Subject`] for an allocator that finds its own memory.
macro_rules! subject {
    ($name:ident, $allocator:expr, foreign: $foreign:literal) => {
        #[doc = concat!("`", stringify!($allocator), "`.")]
        pub struct $name;

        impl Subject for $name {
            const FOREIGN: bool = $foreign;

            #[inline(always)]
            fn allocator() -> &'static (impl GlobalAlloc + Sync) {
                &const { $allocator }
            }
        }
    };
}

subject!(Hosted, HostedHeap::new(), foreign: false);
subject!(Libc, System, foreign: true);
#[cfg(feature = "c-peers")]
subject!(Mimalloc, mimalloc::MiMalloc, foreign: true);
#[cfg(feature = "c-peers")]
subject!(Snmalloc, snmalloc_rs::SnMalloc, foreign: true);
#[cfg(feature = "c-peers")]
subject!(Jemalloc, tikv_jemallocator::Jemalloc, foreign: true);

/// Declares a [`Subject`] for a static heap that is given a region.
macro_rules! on_region {
    ($name:ident, $heap:ty) => {
        #[doc = concat!("A static `", stringify!($heap), "`.")]
        pub struct $name;

        impl $name {
            /// The heap.
            #[inline(always)]
            pub fn heap() -> &'static $heap {
                /// The heap.
                static HEAP: Padded<$heap> = Padded(<$heap>::EMPTY);
                &HEAP.0
            }

            /// Gives the heap its region, the first time.
            fn entry() -> Entry {
                /// Done once the heap has its region.
                static GIVEN: Once = Once::new();
                GIVEN.call_once(|| give_for_ever(Self::heap(), REGION));
                Entry::of::<Self>()
            }
        }

        impl Subject for $name {
            #[inline(always)]
            fn allocator() -> &'static (impl GlobalAlloc + Sync) {
                Self::heap()
            }
        }
    };
}

on_region!(Pinned, PinnedHeap);
on_region!(Plain, umalloc::Heap);
on_region!(OnFrames, Memory<Portable>);
on_region!(Talc, peers::Talc);
on_region!(Rlsf, peers::Rlsf);
on_region!(Arceos, ArceOs);
on_region!(Buddy, peers::Buddy);
on_region!(LinkedList, peers::LinkedList);
