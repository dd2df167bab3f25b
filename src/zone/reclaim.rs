//! Reclaim: sending cached items and unused slabs back down.

use super::ZoneFlags;
use super::flow::Flow;
use super::view::HeapView;
use crate::cache::Reach;
use crate::extent::{Memory, Release};
use crate::keg::Batch;
use crate::platform::Platform;
use crate::size_class::SizeClass;

/// How hard to reclaim. Each level does all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reclaim {
    /// Trim depots to their working set: free the items that no CPU has needed since the last
    /// trim, and unused slabs. Give back the chunks that have stayed wholly free as long.
    Trim,
    /// Empty the depots, and give back every wholly free chunk.
    Drain,
    /// Flush all CPUs' caches first. With the pinned guard this makes a
    /// [cross-call](crate::platform::Platform::cross_call), and so waits for other CPUs.
    DrainCpu,
}

/// How much of a depot to shed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// What has not been needed since the last trim.
    Surplus,
    /// Everything.
    All,
}

impl Reclaim {
    /// How much of a depot this level sheds.
    fn depth(self) -> Depth {
        if self == Self::Trim {
            Depth::Surplus
        } else {
            Depth::All
        }
    }

    /// Gives back what this level leaves free in `memory`.
    fn finish<P: Platform>(self, memory: Memory<P>) {
        if self == Self::Trim {
            memory.shrink(Release::Idle);
        } else {
            memory.shrink(Release::ALL);
            memory.discard();
        }
    }
}

impl<P: Platform, const ANY: bool> Flow<'_, P, ANY> {
    /// Sends up to `count` items from the depot out of the zone, a batch for each hold of a lock.
    fn evict(&self, mut count: usize) {
        let mut batch = Batch::new();
        while count > 0 {
            self.line
                .depot
                .evict::<P>(&self.view.shared.extents, count, &mut batch);
            count = if batch.is_empty() {
                0
            } else {
                count - batch.len()
            };
            // SAFETY: the depot has given the items up, and no lock is held.
            unsafe { self.release(&mut batch) };
        }
    }

    /// Items in the depot.
    fn in_depot(&self) -> usize {
        self.line.depot.with_stats::<P, _>(|stats| stats.cached)
    }

    /// Sends items from the depot out of the zone, and frees empty buckets. The keg keeps its slabs.
    #[inline]
    pub(super) fn drain(&self, depth: Depth) {
        if super::debug::ON {
            self.end_quarantine();
        }
        self.evict(match depth {
            Depth::Surplus => self.line.depot.take_surplus::<P>(),
            Depth::All => self.in_depot(),
        });
        self.line
            .depot
            .free_empty_buckets::<P>(&self.view.shared.extents);
    }

    /// Drains the depot, and frees unused slabs.
    pub(super) fn shed(&self, depth: Depth) {
        self.drain(depth);
        self.trim_keg();
    }

    /// Frees the keg's unused slabs, but for those that it must keep.
    #[inline]
    pub(super) fn trim_keg(&self) {
        if let Some(keg) = self.keg() {
            keg.trim(&|| {
                self.record()
                    .map_or(0, |record| record.keg_record().items_to_keep())
            });
        }
    }

    /// Reclaims this zone alone.
    pub(super) fn reclaim(&self, level: Reclaim) {
        if level == Reclaim::DrainCpu {
            self.view.caches().flush(Some(&self.line), Reach::Everyone);
        }
        self.shed(level.depth());
        self.finish_own_memory(level);
    }

    /// Gives back what `level` leaves free in the memory of a zone with its own source.
    fn finish_own_memory(&self, level: Reclaim) {
        let memory = self.keg().map(|keg| keg.memory);
        if let Some(own) =
            memory.filter(|memory| !core::ptr::eq(memory.extents, &self.view.shared.extents))
        {
            level.finish(own);
        }
    }

    /// Whether the heap's reclaims include this zone. Through it they would trim its keg.
    pub(super) fn is_managed(&self) -> bool {
        self.record().is_none_or(|record| {
            let flags = record.config.flags | record.keg_record().config.flags;
            !flags.contains(ZoneFlags::UNMANAGED)
        })
    }
}

impl<P: Platform> HeapView<'_, P> {
    /// Runs `work` on each named zone, unless the caller is already inside such a round. So a
    /// `fini` hook that allocates cannot recurse.
    pub(super) fn for_each_named(&self, work: &mut dyn FnMut(&Flow<P>)) {
        self.shared.reclaim_calls.run::<P>(&mut || {
            let mut zones = self.named_zones();
            while let Some(record) = zones.advance() {
                work(&self.named(record));
            }
        });
    }

    /// Sheds `depth` of every managed named zone, and gives back what `level` leaves free in its
    /// own memory.
    pub(super) fn shed_named(view: &HeapView<P>, depth: Depth, level: Option<Reclaim>) {
        view.for_each_named(&mut |zone| {
            if zone.is_managed() {
                zone.shed(depth);
                level.inspect(|&level| zone.finish_own_memory(level));
            }
        });
    }

    /// Flushes the caches within `reach`, if any, and sheds `depth` of every managed zone.
    fn shed_all(&self, reach: Option<Reach>, depth: Depth, level: Option<Reclaim>) {
        let flush = || reach.map(|reach| self.caches().flush(None, reach));
        flush();
        if let Some(shed_named) = self.shared.registry.shedder::<P>() {
            shed_named(self, depth, level);
        }
        if super::debug::ON {
            self.end_quarantine();
        }
        // `fini` hooks free into this CPU's cache.
        if reach.is_some() {
            self.caches().flush(None, Reach::Own);
        }
        SizeClass::all().for_each(|class| self.class(class).shed(depth));
    }

    /// Frees all that is cached within `reach`, for a request that would otherwise fail.
    pub(super) fn relieve(&self, reach: Reach) {
        self.shed_all(Some(reach), Depth::All, None);
    }

    /// Reclaims every managed zone, and gives memory back to the source.
    pub(crate) fn reclaim(&self, level: Reclaim, reach: Reach) {
        let reach = Some(reach).filter(|_| level == Reclaim::DrainCpu);
        self.shed_all(reach, level.depth(), Some(level));
        level.finish(self.memory());
    }

    /// Brings the size classes' depots back within their capacity, after CPUs' buckets joined them.
    pub(crate) fn settle_depots(&self) {
        for class in SizeClass::all() {
            let zone = self.class(class);
            let cached = zone.in_depot();
            if cached > 0 {
                zone.evict(cached.saturating_sub(self.caches().depot_capacity(&zone.line)));
            }
        }
    }
}
