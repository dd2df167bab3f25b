//! Non-maskable interrupts, whose handlers allocate and free while their CPU holds the heap's locks.
//!
//! Memory is plentiful throughout, so a request is refused only for being nested. That is how a
//! handler knows that it has landed under a lock.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use arrayvec::ArrayVec;
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use super::counter::Counter;
use super::worker::Worker;
use crate::heap::{HEAP, Heap};
use crate::{arch, smp};

/// Something to allocate.
#[derive(Clone, Copy)]
enum Kind {
    /// A block of this many words.
    Block(usize),
    /// An item of this zone, of [`ITEM`] bytes.
    Item(&'static Zone<&'static Heap>),
}

/// Bytes in a zone's item.
const ITEM: usize = 200;

/// A zone with buckets, and one whose every call takes a lock.
static ZONES: [Zone<&Heap>; 2] = [
    Zone::new(&HEAP, ZoneConfig::new("nmi", ITEM)),
    Zone::new(
        &HEAP,
        ZoneConfig::new("nmi-locked", ITEM).flags(ZoneFlags::NO_BUCKETS),
    ),
];

/// A block that no CPU caches.
const LARGE: Kind = Kind::Block(5000);

/// Every kind that is used.
static KINDS: [Kind; 6] = [
    Kind::Block(1),
    Kind::Block(45),
    Kind::Block(500),
    LARGE,
    Kind::Item(&ZONES[0]),
    Kind::Item(&ZONES[1]),
];

/// For each of the [`KINDS`], live ones that tasks leave for handlers to free, or null. AcqRel: the
/// swap that takes one sees what its allocator wrote.
static LEFT: [[AtomicPtr<u8>; 8]; KINDS.len()] =
    [const { [const { AtomicPtr::new(ptr::null_mut()) }; 8] }; KINDS.len()];

/// Whether handlers use the heap. Relaxed: meetings and a cross-call order it.
static ACTIVE: AtomicBool = AtomicBool::new(false);

/// Non-maskable interrupts on all CPUs.
static NMIS: Counter = Counter::new();
/// Those that landed under a lock.
static NESTED: Counter = Counter::new();
/// The requests without reclaim that those were served.
static SERVED: Counter = Counter::new();
/// The ones that they were refused.
static REFUSED: Counter = Counter::new();
/// The ordinary requests that they were refused.
static ORDINARY: Counter = Counter::new();
/// For each of the [`KINDS`], how many of [`LEFT`] they freed.
static FREED: [Counter; KINDS.len()] = [const { Counter::new() }; KINDS.len()];

/// How many ordinary requests are to be refused. Each spins first, for long under emulation.
const FEW: usize = 3;

/// A live block or item, whose first and last words hold its address until it is dropped.
struct Live(Kind, NonNull<u8>);

impl Live {
    /// A new one, unless it is refused.
    fn new(kind: Kind, flags: AllocFlags) -> Option<Self> {
        let start = match kind {
            Kind::Block(words) => HEAP.try_alloc(layout(words), flags),
            Kind::Item(zone) => uma_zalloc(zone, flags),
        };
        let live = Self(kind, start.ok()?);
        for end in live.ends() {
            // SAFETY: the word is aligned, and lies in what was just allocated.
            unsafe { end.write_volatile(live.1.addr().get()) };
        }
        Some(live)
    }

    /// Its first and last words.
    fn ends(&self) -> [*mut usize; 2] {
        let words = match self.0 {
            Kind::Block(words) => words,
            Kind::Item(_) => ITEM / size_of::<usize>(),
        };
        [0, words - 1].map(|word| self.1.cast::<usize>().as_ptr().wrapping_add(word))
    }

    /// Puts `new`, which is of that `kind`, in its `place` of [`LEFT`], and gives what was there.
    fn swap(kind: usize, place: usize, new: Option<Self>) -> Option<Self> {
        let new = core::mem::ManuallyDrop::new(new);
        let new = new.as_ref().map_or(ptr::null_mut(), |live| live.1.as_ptr());
        let old = LEFT[kind][place % LEFT[kind].len()].swap(new, Ordering::AcqRel);
        Some(Self(KINDS[kind], NonNull::new(old)?))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        // SAFETY: it is live, is of its kind, and only this value has it.
        unsafe {
            for end in self.ends() {
                assert_eq!(end.read_volatile(), self.1.addr().get(), "overwritten");
            }
            // So that a second owner of the same memory would notice.
            self.ends().iter().for_each(|end| end.write_volatile(0));
            match self.0 {
                Kind::Block(words) => HEAP.dealloc(self.1.as_ptr(), layout(words)),
                Kind::Item(zone) => uma_zfree(zone, self.1),
            }
        }
    }
}

/// The layout of a block of that many `words`.
fn layout(words: usize) -> Layout {
    Layout::array::<usize>(words).expect("a small layout")
}

/// Sets the zones up, so that their records are in the heap's opening accounts.
pub fn prepare() {
    for zone in &ZONES {
        Live::new(Kind::Item(zone), AllocFlags::empty()).expect("an item");
    }
}

/// The handler: allocates and frees, and frees one of each kind that a task has left.
pub fn on_nmi() {
    if !ACTIVE.load(Ordering::Relaxed) {
        return;
    }
    let number = NMIS.add(1);
    let is_refused = |kind, flags| Live::new(kind, flags).is_none();
    let nested = usize::from(is_refused(LARGE, AllocFlags::NO_RECLAIM));
    NESTED.add(nested);
    let kind = KINDS[number % KINDS.len()];
    if is_refused(kind, AllocFlags::NO_RECLAIM) {
        REFUSED.add(nested);
    } else {
        SERVED.add(nested);
    }
    if nested > 0 && ORDINARY.get() < FEW {
        ORDINARY.add(is_refused(kind, AllocFlags::empty()).into());
    }
    for (index, freed) in FREED.iter().enumerate() {
        if Live::swap(index, number, None).is_some() {
            freed.add(nested);
        }
    }
}

/// All tasks keep the heap on its slow paths, and interrupt each other, until plenty of interrupts
/// have landed under a lock. [`accounts`](super::accounts) then shows that no block's free was lost.
pub fn run(worker: &mut Worker) {
    /// How many frees under a lock are plenty, of each kind.
    const PLENTY: usize = 100;
    /// After this many interrupts, something is wrong.
    const PATIENCE: usize = 200_000;

    let least_freed = || FREED.iter().map(Counter::get).min().unwrap_or(0);
    worker.one_does(|| ACTIVE.store(true, Ordering::Relaxed));
    while least_freed() < PLENTY && NMIS.get() < PATIENCE {
        let rng = &mut worker.rng;
        let new = |kind| Live::new(kind, AllocFlags::empty()).expect("a task was refused");
        for (index, &kind) in KINDS.iter().enumerate() {
            Live::swap(index, rng.usize(..), Some(new(kind)));
        }
        let (kind, count) = (KINDS[rng.usize(..KINDS.len())], rng.usize(..=64));
        let burst: ArrayVec<_, 64> = (0..count).map(|_| new(kind)).collect();
        arch::nmi_others();
        drop(burst);
        // Buckets, slabs and pages go back, and so have to be fetched again.
        if rng.u8(..16) == 0 {
            HEAP.reclaim(Reclaim::Drain);
        }
    }

    worker.one_does(|| {
        ACTIVE.store(false, Ordering::Relaxed);
        // Handlers keep interrupts masked, so a CPU that answers has left any that it was in.
        smp::call_others(&|| {});
        for (kind, places) in LEFT.iter().enumerate() {
            (0..places.len()).for_each(|place| drop(Live::swap(kind, place, None)));
        }
        println!("NMIs: {}", NMIS.get());
        println!("NMIs under a lock: {}", NESTED.get());
        println!("their requests served: {}", SERVED.get());
        println!("their requests refused: {}", REFUSED.get());
        println!("their frees of each kind, at least: {}", least_freed());
        println!("their ordinary requests refused: {}", ORDINARY.get());
        let is_enough = least_freed() >= PLENTY && ORDINARY.get() >= FEW && REFUSED.get() > 0;
        assert!(is_enough, "the NMIs tested too little");
        HEAP.reclaim(Reclaim::DrainCpu);
        for zone in &ZONES {
            assert_eq!(zone.stats().used, 0, "a free to a zone was lost");
        }
        println!("ok: NMIs");
    });
}
