//! Caches: a bucket for each zone on each CPU, and each zone's depot behind them.
//!
//! A CPU has one table of slots, with the size classes first and named zones after them. So one
//! guard, one budget and one flush serve every kind of zone. To a cache an item is only a pointer.

mod bucket;
mod check;
mod cpu;
mod depot;
mod flush;
mod gate;
mod glance;
mod hit;
mod shelves;
mod slot;
mod table;
#[cfg(all(test, not(loom)))]
mod tests;

use core::marker::PhantomData;
// These figures publish no other data, so loom does not model them.
use core::sync::atomic::AtomicU32;

pub(crate) use depot::{Depot, Quota};
pub(crate) use flush::Reach;
pub(crate) use hit::{SlotAt, pop, push};
pub(crate) use slot::Slot;

use crate::extent::{Extents, Tally};
use crate::platform::guard::{Access, Port, Ports};
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Invariant, Platform};
use crate::policy::Pressure;
use crate::size_class::CLASSES;

/// The byte offset of the slot at `index` in a CPU's table.
#[inline(always)]
pub(crate) const fn slot_offset(index: usize) -> usize {
    index * size_of::<Slot>()
}

/// Keeps the caller on its CPU while it lives, if the guard needs that.
struct Pin<P: Platform>(PhantomData<*mut P>);

impl<P: Platform> Pin<P> {
    /// Pins the caller.
    #[inline(always)]
    fn new() -> Self {
        if P::Guard::PINS {
            P::pin();
        }
        Self(PhantomData)
    }
}

impl<P: Platform> Drop for Pin<P> {
    #[inline(always)]
    fn drop(&mut self) {
        if P::Guard::PINS {
            // SAFETY: every `Pin` in this crate is scoped, so this matches the latest `pin`.
            unsafe { P::unpin() };
        }
    }
}

/// Runs `work` without leaving this CPU, if the guard needs that.
#[inline(always)]
pub(crate) fn pinned<P: Platform, R>(work: impl FnOnce() -> R) -> R {
    let _pin = Pin::<P>::new();
    work()
}

/// A zone, as the caches see it.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// The index of its slot in every CPU's table.
    pub(crate) slot: usize,
    /// Its depot. Unless the slot is a size class's, it does not move, and outlives the buckets.
    pub(crate) depot: &'a Depot,
    /// What one item costs a budget, in bytes; not 0.
    pub(crate) weight: usize,
    /// The places that it may have.
    pub(crate) quota: &'a Quota,
    /// Its items are costly to build, so its depot keeps more of them.
    pub(crate) dear: bool,
}

/// A heap's caches, over the memory that their tables and buckets come from. Nothing points into
/// this value, so it may move.
pub(crate) struct Caches<P, A: ?Sized = [Port]> {
    /// The raw memory.
    pub(crate) extents: Extents,
    /// The size classes' depots.
    pub(crate) depots: [Depot; CLASSES],
    /// The bytes in blocks that have no size class, shelved ones included.
    pub(crate) large: Tally,
    /// The largest request that has ever looked at the shelves. It rises under the extent lock.
    shelved_up_to: AtomicU32,
    /// How many CPUs have shelves.
    shelving: AtomicUsize,
    /// How many CPUs have a table.
    active: AtomicUsize,
    /// How many CPUs have ever had a miss, with the pinned guard. Relaxed: it only sizes budgets.
    seen: AtomicUsize,
    /// How many times any zone has begun to [rest](Depot::rests), wrapping. The caches use it as
    /// their clock. Relaxed, and with no lock, since a lost update only skews a heuristic.
    rests: AtomicU32,
    /// The platform of every lock and guard here.
    platform: Invariant<P>,
    /// The way into each CPU's cache.
    pub(crate) ports: Ports<A>,
}

impl<P, const CPUS: usize> Caches<P, [Port; CPUS]> {
    /// No memory and no caches, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            extents: Extents::new(),
            depots: [const { Depot::new() }; CLASSES],
            large: Tally::new(),
            shelving: AtomicUsize::new(0),
            shelved_up_to: AtomicU32::new(0),
            active: AtomicUsize::new(0),
            seen: AtomicUsize::new(0),
            rests: AtomicU32::new(0),
            platform: PhantomData,
            ports: Ports::new(),
        }
    }
}

impl<P: Platform> Caches<P> {
    /// How many CPUs have a cache.
    #[inline]
    fn active(&self) -> usize {
        // Relaxed: a stale count only skews a budget, or lets a flush skip a cache that is being
        // made just now, and so is still empty.
        self.active.load(Ordering::Relaxed)
    }

    /// What the heap has to spare just now.
    #[inline(never)]
    pub(crate) fn pressure(&self) -> Pressure {
        // A CPU that cannot be flushed from outside keeps its share even while it has no cache.
        let cpus = if P::Guard::PINS {
            self.seen.load(Ordering::Relaxed)
        } else {
            self.active()
        };
        let (total, free) = self.extents.size();
        Pressure {
            taken: total - free,
            room: self.extents.room(),
            strained: self.extents.is_strained(),
            pinned: P::Guard::PINS,
            cpus: cpus.max(1),
        }
    }

    /// The most items that the depot of `line` should hold.
    #[inline(never)]
    pub(crate) fn capacity(&self, line: &Line) -> usize {
        self.pressure().depot_capacity(line.weight, line.dear)
    }

    /// Has the zone of `depot` [rest](Depot::rests), and advances the caches' clock.
    fn rest(&self, depot: &Depot) {
        let now = self.rests.load(Ordering::Relaxed).wrapping_add(1);
        self.rests.store(now, Ordering::Relaxed);
        self.extents.ease();
        depot.rest(now);
    }

    /// Has every size class ask for a bucket at its next miss, since the heap has more memory.
    pub(crate) fn wake(&self) {
        self.depots.iter().for_each(Depot::wake);
    }
}
