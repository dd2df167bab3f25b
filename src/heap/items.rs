//! Named zones' slow path: what their requests do at a limit and in a shortage, and their records.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Core;
use crate::cache::Reach;
use crate::debug;
use crate::extent::Source;
use crate::keg::Item;
use crate::platform::Platform;
use crate::reclaim::{Effort, Need, Reclaim, ZoneMemory};
use crate::zone::{
    AllocError, AllocFlags, AnyZone, Callbacks, NamedZone, Record, ZoneConfig, ZoneStats,
};

impl<P: Platform, S: Source> Core<P, S> {
    /// Makes a record that is not listed yet, for a request with `flags`.
    ///
    /// # Safety
    ///
    /// `primary` is alive.
    #[inline(always)]
    pub(crate) unsafe fn new_record(
        &self,
        (config, flags): (&ZoneConfig, AllocFlags),
        callbacks: impl Callbacks + 'static,
        keeps_state: bool,
        primary: Option<NonNull<Record>>,
    ) -> Option<NonNull<Record>> {
        self.reclaimer.expect_named_zones();
        // SAFETY: the caller keeps the primary, and the block is fresh and has the record's layout.
        unsafe {
            let callbacks = debug::framed::<P, _>(callbacks, config, keeps_state, primary);
            let block = self.alloc_metadata(Record::layout(config, &callbacks)?.0, flags)?;
            Record::write(
                block,
                (config, debug::stride(config)),
                callbacks,
                keeps_state,
                primary,
            )
        }
    }

    /// Serves a request to `zone` that missed.
    #[inline]
    pub(crate) fn take_item(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        zone.count_request();
        zone.alloc(flags)
            .or_else(|error| self.persist_for(zone, error, flags))
    }

    /// Goes on with a request to `zone` whose first try ended in `error`.
    #[inline(always)]
    fn persist_for(
        &self,
        zone: &NamedZone<P>,
        error: AllocError,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        use AllocError::{LimitReached, OutOfMemory};
        let (mut result, mut acted, mut waited) = (Err(error), false, false);
        loop {
            if result == Err(LimitReached) && !flags.contains(AllocFlags::NO_RECLAIM) {
                result = self.at_limit(zone, flags, &mut acted);
            }
            if result == Err(OutOfMemory) {
                result = self.out_of_memory(zone, flags);
            }
            if !matches!(result, Err(LimitReached | OutOfMemory))
                || !self.wait(flags, &mut waited, zone.name())
            {
                return result.inspect_err(|_| zone.count_failure());
            }
            if result == Err(OutOfMemory) {
                self.flush_everyone(flags);
            } else {
                // This runs no hook, and without it other CPUs would free into their buckets.
                zone.tighten(Reach::Everyone);
            }
            result = self.try_again(zone, flags);
        }
    }

    /// Tries for an item of `zone` again, without spending memory on buckets.
    fn try_again(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Result<Item, AllocError> {
        self.lift_quarantine(zone, flags);
        zone.retry(flags)
    }

    /// Looks for free items in the caches of a zone that has its maximum, and then runs its
    /// action, unless it has `acted`.
    #[inline(never)]
    fn at_limit(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
        acted: &mut bool,
    ) -> Result<Item, AllocError> {
        loop {
            self.lift_quarantine(zone, flags);
            let result = zone.hunt(flags);
            if result != Err(AllocError::LimitReached) || *acted || !zone.has_action() {
                return result;
            }
            *acted = true;
            self.limit_calls.run::<P>(|| zone.act());
        }
    }

    /// Finds memory for an item of `zone`, as far as `flags` allow.
    #[inline(never)]
    fn out_of_memory(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Result<Item, AllocError> {
        if !flags.contains(AllocFlags::NO_GROW)
            && let Some(need) = zone.need(false)
        {
            return self.retry(zone, need, flags, || zone.retry(flags));
        }
        if flags.contains(AllocFlags::NO_RECLAIM) {
            return Err(AllocError::OutOfMemory);
        }
        self.lift_quarantine(zone, flags);
        zone.flush(Reach::Others);
        zone.retry(flags)
    }

    /// Makes room for `need` in the memory of `zone`, until `attempt` has enough.
    #[inline(always)]
    fn retry<T>(
        &self,
        zone: &NamedZone<P>,
        layout: Layout,
        flags: AllocFlags,
        mut attempt: impl FnMut() -> Result<T, AllocError>,
    ) -> Result<T, AllocError> {
        let (mut heap, mut own);
        let need = Need::from(layout);
        let shortage: &mut dyn Iterator<Item = Effort> = match zone.record.own_memory() {
            Some((_, source)) => {
                own = self.shortage(ZoneMemory(zone, source), &need, flags);
                &mut own
            }
            None => {
                heap = self.shortage(self.memory(), &need, flags);
                &mut heap
            }
        };
        for _ in shortage {
            match attempt() {
                Err(AllocError::OutOfMemory) => {}
                result => return result,
            }
        }
        Err(AllocError::OutOfMemory)
    }

    /// Makes sure that the keg of `zone` has `items` free. If it cannot, it gives back what it took.
    pub(crate) fn prealloc(&self, zone: &NamedZone<P>, items: usize) -> Result<(), AllocError> {
        let slab = zone.need(true).ok_or(AllocError::NoKeg)?;
        if items > isize::MAX as usize / zone.line().weight {
            return Err(AllocError::OutOfMemory);
        }
        let before = zone.free_in_keg();
        let result = zone.with_promise(items, || {
            let mut result = zone.stock(items);
            // Each slab has a ladder of its own, so that a source is always asked before a hook.
            while result == Err(AllocError::OutOfMemory) {
                let free = zone.free_in_keg();
                self.retry(zone, slab, AllocFlags::empty(), || {
                    result = zone.stock(items);
                    if zone.free_in_keg() > free {
                        Ok(())
                    } else {
                        result
                    }
                })?;
            }
            result.and_then(|()| self.stock_spares(zone))
        });
        result.inspect_err(|_| {
            zone.unstock(before);
            self.trim_spares(zone);
        })
    }

    /// Makes the reserve of `zone` `items`. If it cannot, the reserve stays as it was.
    pub(crate) fn reserve(&self, zone: &NamedZone<P>, items: usize) -> Result<(), AllocError> {
        let before = zone.free_in_keg();
        // Slabs that no item has left can go back, even from a zone that never frees, so all are
        // made before the first item moves.
        self.prealloc(zone, items.saturating_sub(zone.reserved()))?;
        let old = zone.aim_reserve(items);
        let result = self.fill_reserve(zone);
        result.inspect_err(|_| {
            zone.aim_reserve(old);
            zone.unstock(before);
            self.trim_spares(zone);
        })
    }

    /// Moves items from the keg of `zone` to its reserve, whose own buckets need memory too.
    #[inline(never)]
    fn fill_reserve(&self, zone: &NamedZone<P>) -> Result<(), AllocError> {
        let (need, flags) = (Record::RESERVE_STEP.into(), AllocFlags::empty());
        let mut shortage = self.shortage(self.memory(), &need, flags);
        loop {
            match zone.fill_reserve(flags) {
                Err(AllocError::OutOfMemory) if shortage.next().is_some() => {}
                result => return result,
            }
        }
    }

    /// Reclaims `zone` alone.
    pub(crate) fn reclaim_zone(&self, zone: &NamedZone<P>, level: Reclaim) {
        self.end_quarantine(zone);
        zone.reclaim(level);
        self.trim_spares(zone);
    }

    /// The figures of `zone`.
    pub(crate) fn stats_of(&self, zone: &NamedZone<P>) -> ZoneStats {
        self.with_quarantined(zone.stats(), Some(zone))
    }
}
