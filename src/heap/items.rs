//! Named zones' slow path: what their requests do at a limit and in a shortage, and their records.

use core::ptr::NonNull;

use super::Core;
use crate::cache::Reach;
use crate::debug;
use crate::extent::Source;
use crate::keg::Item;
use crate::platform::Platform;
use crate::reclaim::{Effort, Reclaim, ZoneMemory};
use crate::zone::{
    AllocError, AllocFlags, AnyZone, Callbacks, NamedZone, Record, ZoneConfig, ZoneStats,
};

impl<P: Platform, S: Source> Core<P, S> {
    /// Makes a record that is not listed yet, for a request with `flags`.
    ///
    /// # Safety
    ///
    /// `primary` is alive.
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
        zone.alloc(flags, false)
            .or_else(|error| self.persist_for(zone, error, flags))
    }

    /// Goes on with a request to `zone` whose first try ended in `error`.
    #[cold]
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
            } else if !flags.contains(AllocFlags::NO_RECLAIM) {
                zone.flush(Reach::Everyone);
            }
            result = self.try_again(zone, flags);
        }
    }

    /// Tries for an item of `zone` again, without spending memory on buckets.
    fn try_again(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Result<Item, AllocError> {
        self.lift_quarantine(zone, flags);
        zone.alloc(flags, true)
    }

    /// Looks for free items in the caches of a zone that has its maximum, and then runs its
    /// action, unless it has `acted`.
    fn at_limit(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
        acted: &mut bool,
    ) -> Result<Item, AllocError> {
        self.lift_quarantine(zone, flags);
        let result = zone.hunt(flags);
        match zone.record.config.on_limit {
            Some(action)
                if result == Err(AllocError::LimitReached) && !core::mem::replace(acted, true) =>
            {
                self.limit_calls.run::<P>(&mut || action(zone.name()));
                self.lift_quarantine(zone, flags);
                zone.hunt(flags)
            }
            _ => result,
        }
    }

    /// Finds memory for an item of `zone`, as far as `flags` allow.
    fn out_of_memory(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Result<Item, AllocError> {
        let mut result = Err(AllocError::OutOfMemory);
        if zone.record.has_keg() && !flags.contains(AllocFlags::NO_GROW) {
            self.make_room_for(zone, false, flags, &mut |_| {
                result = zone.alloc(flags, true);
                result != Err(AllocError::OutOfMemory)
            });
        } else if !flags.contains(AllocFlags::NO_RECLAIM) {
            self.lift_quarantine(zone, flags);
            zone.flush(Reach::Others);
            result = zone.alloc(flags, true);
        }
        result
    }

    /// Makes room in the memory of `zone` for an item, or for a `slab`, until `attempt` is done.
    #[inline]
    fn make_room_for(
        &self,
        zone: &NamedZone<P>,
        slab: bool,
        flags: AllocFlags,
        attempt: &mut dyn FnMut(Effort) -> bool,
    ) {
        let Some(layout) = zone.need(slab) else {
            return;
        };
        match zone.record.own_memory() {
            Some((_, source)) => {
                self.make_room(ZoneMemory(zone, source), &layout.into(), flags, attempt)
            }
            None => self.make_room(self.memory(), &layout.into(), flags, attempt),
        }
    }

    /// Makes sure that the keg of `zone` has `items` free. If it cannot, it gives back what it took.
    pub(crate) fn prealloc(&self, zone: &NamedZone<P>, items: usize) -> Result<(), AllocError> {
        if !zone.record.has_keg() {
            return Err(AllocError::NoKeg);
        }
        if items > isize::MAX as usize / zone.line().weight {
            return Err(AllocError::OutOfMemory);
        }
        let before = zone.free_in_keg();
        let result = zone.with_promise(items, || {
            let (mut result, mut free) = (zone.stock(items), None);
            // One climb may be too little for many slabs, so go on while they add some.
            while result == Err(AllocError::OutOfMemory)
                && free.replace(zone.free_in_keg()) < Some(zone.free_in_keg())
            {
                self.make_room_for(zone, true, AllocFlags::empty(), &mut |_| {
                    result = zone.stock(items);
                    result != Err(AllocError::OutOfMemory)
                });
            }
            result
        });
        result.inspect_err(|_| zone.unstock(before))
    }

    /// Makes the reserve of `zone` `items`. If it cannot, the reserve stays as it was.
    pub(crate) fn reserve(&self, zone: &NamedZone<P>, items: usize) -> Result<(), AllocError> {
        let before = zone.free_in_keg();
        // Slabs that no item has left can go back, even from a zone that never frees, so all are
        // made before the first item moves.
        self.prealloc(zone, items.saturating_sub(zone.reserved()))?;
        let old = zone.aim_reserve(items);
        let mut result = zone.fill_reserve(AllocFlags::empty());
        if result == Err(AllocError::OutOfMemory) {
            // The reserve's own buckets need memory too, or other requests have taken the items.
            self.make_room(
                self.memory(),
                &Record::RESERVE_STEP.into(),
                AllocFlags::empty(),
                &mut |_| {
                    result = zone.fill_reserve(AllocFlags::empty());
                    result != Err(AllocError::OutOfMemory)
                },
            );
        }
        result.inspect_err(|_| {
            zone.aim_reserve(old);
            zone.unstock(before);
        })
    }

    /// Reclaims `zone` alone.
    pub(crate) fn reclaim_zone(&self, zone: &NamedZone<P>, level: Reclaim) {
        self.end_quarantine(zone);
        zone.reclaim(level);
    }

    /// The figures of `zone`.
    pub(crate) fn stats_of(&self, zone: &NamedZone<P>) -> ZoneStats {
        self.with_quarantined(zone.stats(), Some(zone))
    }
}
