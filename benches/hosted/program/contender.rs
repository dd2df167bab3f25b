//! The allocators that are compared, each as one process-wide heap.

use std::alloc::{GlobalAlloc, System};
use std::fmt;
use std::sync::Once;

use anyhow::Result;
use clap::ValueEnum;
use spin::mutex::SpinMutex;
use umalloc::hosted::HostedHeap;
use umalloc_measure::arceos::ArceOs;
use umalloc_measure::bare::Bare;
use umalloc_measure::classes::Table as ClassTable;
use umalloc_measure::peers::{self, Locked, give_for_ever};
use umalloc_measure::play::{Pass, Until, play};
use umalloc_measure::subject::Subject;
use umalloc_measure::trace::Trace;
use umalloc_measure::workload::{Sockets, Team, Workload, team};

use crate::pinned::PinnedHeap;

/// The memory of each heap that needs a region. Only what a workload touches becomes resident.
const REGION: usize = if usize::BITS > 32 { 1 << 30 } else { 256 << 20 };

/// An allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    /// umalloc as a kernel has it: the pinned guard on a region, with threads as its CPUs.
    Pinned,
    /// umalloc's `HostedHeap`.
    Hosted,
    /// umalloc's plain `Heap::new()`, on a region.
    Heap,
    /// A per-thread bucket with nothing behind it: the limit of the design.
    Bare,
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

/// The ways to use an allocator that is ready.
pub struct Entry {
    /// Makes the team for a workload.
    pub workload: fn(Workload) -> Team,
    /// Makes the team for the socket loop on so many threads at such a depth.
    pub sockets: fn(u64, usize) -> Team,
    /// Plays a trace to its end.
    pub play: fn(&Trace) -> Pass,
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
            allocator: S::allocator(),
        }
    }
}

impl Contender {
    /// The allocators written in C or C++ that umalloc's targets name.
    pub const C_PEERS: [Self; 3] = [Self::Mimalloc, Self::Snmalloc, Self::Jemalloc];

    /// All that this build has.
    pub fn built() -> Vec<Self> {
        let mut all = Self::value_variants().to_vec();
        all.retain(|contender| cfg!(feature = "c-peers") || !Self::C_PEERS.contains(contender));
        all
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

    /// Whether it can run `workload`. The bare bucket has no depot and no large blocks.
    pub fn runs(self, workload: Workload) -> bool {
        let all_hits = !matches!(workload, Workload::Grow | Workload::Handoff);
        self != Self::Bare || (workload.is_standard() && all_hits)
    }

    /// Gives the allocator its memory, if it needs any.
    pub fn entry(self) -> Result<Entry> {
        Ok(match self {
            Self::Pinned => Pinned::entry(),
            Self::Hosted => Entry::of::<Hosted>(),
            Self::Heap => Plain::entry(),
            Self::Bare => Entry::of::<Bare<ClassTable<false>>>(),
            #[cfg(feature = "c-peers")]
            Self::Mimalloc => Entry::of::<Mimalloc>(),
            #[cfg(feature = "c-peers")]
            Self::Snmalloc => Entry::of::<Snmalloc>(),
            #[cfg(feature = "c-peers")]
            Self::Jemalloc => Entry::of::<Jemalloc>(),
            #[cfg(not(feature = "c-peers"))]
            Self::Mimalloc | Self::Snmalloc | Self::Jemalloc => {
                anyhow::bail!("{self} is not in this build: build with `--features c-peers`")
            }
            Self::System => Entry::of::<Libc>(),
            Self::Talc => Talc::entry(),
            Self::Rlsf => Rlsf::entry(),
            Self::Arceos => Arceos::entry(),
            Self::Buddy => Buddy::entry(),
            Self::LinkedList => LinkedList::entry(),
        })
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
    ($name:ident, $heap:ty, $new:expr) => {
        #[doc = concat!("A static `", stringify!($heap), "`.")]
        pub struct $name;

        impl $name {
            /// The heap.
            #[inline(always)]
            pub fn heap() -> &'static $heap {
                /// The heap.
                static HEAP: Padded<$heap> = Padded($new);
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

on_region!(Pinned, PinnedHeap, PinnedHeap::new());
on_region!(Plain, umalloc::Heap, umalloc::Heap::new());
on_region!(Talc, peers::Talc, peers::Talc::new(talc::source::Manual));
on_region!(Rlsf, peers::Rlsf, Locked(SpinMutex::new(rlsf::Tlsf::new())));
on_region!(Arceos, ArceOs, ArceOs::new());
on_region!(
    Buddy,
    peers::Buddy,
    Locked(SpinMutex::new(buddy_system_allocator::Heap::new()))
);
on_region!(
    LinkedList,
    peers::LinkedList,
    Locked(SpinMutex::new(linked_list_allocator::Heap::empty()))
);
