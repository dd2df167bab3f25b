//! Caches: a bucket for each zone on each CPU, and each zone's depot behind them.
//!
//! A CPU has one table of slots, with the size classes first and named zones after them. So one
//! guard, one budget and one flush serve every kind of zone.

mod bucket;
mod check;
mod cpu;
mod depot;
mod flush;
mod hit;
mod limits;
mod miss;
mod slot;

pub(crate) use depot::Depot;
pub(crate) use flush::Reach;
pub(crate) use hit::{pop, push};
pub(crate) use limits::Limits;

use crate::extent::Memory;
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::guard::Ports;
use crate::platform::sync::{AtomicUsize, Ordering};

/// All CPUs' buckets together may hold this part of the memory still to be had.
const CPU_SHARE: usize = 32;
/// In a small heap they may hold this part instead, up to [`SMALL_BUDGET`] for each CPU.
const SMALL_SHARE: usize = 8;
/// Or this part, if any request that needs the memory can empty them.
const SEIZABLE_SHARE: usize = 2;
/// See [`SMALL_SHARE`].
const SMALL_BUDGET: usize = 128 << 10;
/// With a smaller budget than this, a cache's own table would outweigh it.
const MIN_BUDGET: usize = 4 << 10;
/// No CPU's buckets hold more than this.
const MAX_BUDGET: usize = 32 << 20;
/// One depot may hold this part of the memory still to be had.
const DEPOT_SHARE: usize = 256;
/// That share is for each CPU with a cache, up to this many.
const DEPOT_CPUS: usize = 4;
/// With no other CPU to pass items to, a depot holds only this part: cached items pin slabs and
/// keep free ranges apart.
const LONE_SHARE: usize = 2048;
/// One depot holds at most this many bytes for each CPU with a cache.
const DEPOT_BYTES: usize = 1 << 20;
/// One depot holds at most this many items for each CPU with a cache. Each may pin a slab.
const DEPOT_ITEMS: usize = 4096;
/// The most buckets evicted in one hold of a port's lock.
const FLUSH_STEP: usize = 16;

/// The byte offset of the slot at `index` in a CPU's table.
pub(crate) const fn slot_offset(index: usize) -> usize {
    index * size_of::<slot::Slot>()
}

/// Runs `work` without leaving this CPU, if the guard needs that.
#[inline(always)]
fn pinned<P: Platform, R>(work: impl FnOnce() -> R) -> R {
    if P::Guard::PINS {
        P::pin();
    }
    let result = work();
    if P::Guard::PINS {
        // SAFETY: it matches the `pin` above.
        unsafe { P::unpin() };
    }
    result
}

/// A zone, as the caches see it.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// The index of its slot in every CPU's table.
    pub(crate) slot: usize,
    /// Its depot.
    pub(crate) depot: &'a Depot,
    /// What one item costs a budget, in bytes; not 0.
    pub(crate) weight: usize,
    /// The limits of a named zone, whose depot does not move. A size class has none.
    pub(crate) limits: Option<&'a Limits>,
}

/// The way to the size classes' depots.
pub(crate) trait ClassDepots: Sync {
    /// The depot of the class at `index`.
    fn depot(&self, index: usize) -> &Depot;
}

/// A heap's caches, with all that they need to work.
pub(crate) struct Caches<'a, P> {
    /// The way into each.
    pub(crate) ports: &'a Ports,
    /// How many have a table.
    pub(crate) active: &'a AtomicUsize,
    /// The size classes' depots.
    pub(crate) classes: &'a dyn ClassDepots,
    /// Where tables and buckets come from.
    pub(crate) memory: Memory<'a, P>,
}

impl<P: Platform> Caches<'_, P> {
    /// How many CPUs have a cache.
    fn active(&self) -> usize {
        // Relaxed: it sizes budgets, and spares visits to caches that are only now being made.
        self.active.load(Ordering::Relaxed)
    }

    /// The bytes of items that one CPU's buckets may have room for.
    pub(crate) fn budget(&self) -> usize {
        let cpus = self.active().max(1);
        let small = if P::Guard::can_seize() {
            SEIZABLE_SHARE
        } else {
            SMALL_SHARE
        };
        let budget = (self.memory.ease() / cpus / CPU_SHARE).clamp(
            (self.memory.room() / cpus / small).min(SMALL_BUDGET),
            MAX_BUDGET,
        );
        if budget < MIN_BUDGET { 0 } else { budget }
    }

    /// The items that the depot of `line` may be brought up to.
    pub(crate) fn depot_capacity(&self, line: &Line) -> usize {
        let each_cpu = (DEPOT_BYTES / line.weight).min(DEPOT_ITEMS);
        let cpus = self.active().max(1);
        let share = if cpus == 1 { LONE_SHARE } else { DEPOT_SHARE };
        (self.memory.room() / share * cpus.min(DEPOT_CPUS) / line.weight).min(each_cpu * cpus)
    }
}
