//! Zones' items, with the `debug` feature.

use core::ptr::NonNull;

use super::quarantine::QUARANTINE;
use crate::core::debug::{self, Caller, Discharged, ENTRY_LAYOUT, ENTRY_SIZE};
use crate::core::debug::{Facts, Frame, Home, Queue, State};
use crate::core::size_class::SizeClass;
use crate::core::source::Source;
use crate::core::{AllocError, AllocFlags, Core, Item, NamedZone, ZoneStats};
use crate::platform::Platform;

/// The shape of the frames of `zone`.
fn frame_of<P: Platform>(zone: &NamedZone<P>) -> Frame {
    if zone.record.has_keg() {
        Frame::of(&zone.record.keg_record().config)
    } else {
        Frame::NONE
    }
}

/// All items that have left the keg of `zone`, wherever they are.
fn items_of_keg<P: Platform>(zone: &NamedZone<P>) -> usize {
    zone.record.keg_record().keg.lent.get()
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Takes an item of `zone` and lists it, unless the request is to fail.
    pub(crate) fn take_framed(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
        caller: &Caller,
    ) -> Result<Item, AllocError> {
        let (clerk, record) = (self.ledger.of_zone(zone), zone.record);
        // A request that waits never fails for want of memory, so its caller need not expect it.
        if !flags.contains(AllocFlags::WAIT) && clerk.is_doomed(zone.name()) {
            return Err(AllocError::OutOfMemory);
        }
        let (start, frame) = (self.take_item(zone, flags)?, frame_of(zone));
        let place = if frame.holds_entry() {
            start
        } else if let Some(block) = self.block_for_entry(zone, flags) {
            block
        } else {
            // SAFETY: the zone has just handed it out, and nobody else has seen it.
            unsafe { zone.free(start) };
            return Err(AllocError::OutOfMemory);
        };
        // SAFETY: a keg hands out whole frames of this shape, poisoned if the zone's are. A store's
        // item is never poisoned and has an empty frame, so it is not touched. `place` is fresh.
        unsafe {
            if record.is_poisoned() {
                clerk.or_fatal(frame.check_poison(start));
            }
            let facts = Facts {
                item: start.add(frame.front),
                home: clerk.home,
                size: record.config.size,
                frame,
                poisoned: record.is_poisoned(),
            };
            Ok(clerk.enter(place, facts, caller))
        }
    }

    /// A block for the entry of an item that `zone` has just handed out, as far as `flags` allow.
    fn block_for_entry(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Option<NonNull<u8>> {
        let clerk = self.ledger.of_zone(zone);
        let spare_above = |kept| clerk.with_spares(|spares| spares.lend_above(kept));
        loop {
            // The reserve keeps a block for each of its items. If this item came from there, that
            // leaves one over.
            if let Some(block) = spare_above(zone.reserved()) {
                return Some(block);
            }
            if self.add_spare(zone, flags).is_ok() {
                continue;
            }
            return flags
                .contains(AllocFlags::USE_RESERVE)
                .then(|| spare_above(0))?;
        }
    }

    /// Allocates one more spare block for `zone`, as far as `flags` allow.
    fn add_spare(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Result<(), AllocError> {
        let block = (self.alloc_metadata(ENTRY_LAYOUT, flags)).ok_or(AllocError::OutOfMemory)?;
        self.ledger.of_zone(zone).with_spares(|spares| {
            // SAFETY: the block is fresh metadata with the layout of an entry.
            unsafe { spares.add(block) };
            Ok(())
        });
        Ok(())
    }

    /// Returns `block` to the spare blocks of `zone`.
    ///
    /// # Safety
    ///
    /// It has held the entry of an item of `zone`, and is not used again.
    unsafe fn keep_spare(&self, zone: &NamedZone<P>, block: NonNull<u8>) {
        self.ledger.of_zone(zone).with_spares(|spares| {
            // SAFETY: the caller gives up a block that `block_for_entry` had from these spares.
            unsafe { spares.take_back(block) };
            Ok(())
        });
    }

    /// Gives the keg of `zone` a block for the entry of each of its items, if the feature is on and
    /// its entries are apart from its items.
    #[inline]
    pub(crate) fn stock_spares(&self, zone: &NamedZone<P>) -> Result<(), AllocError> {
        if debug::ON && !frame_of(zone).holds_entry() {
            let clerk = self.ledger.of_zone(zone);
            while clerk.with_spares(|spares| Ok(spares.owned() < items_of_keg(zone))) {
                self.add_spare(zone, AllocFlags::empty())?;
            }
        }
        Ok(())
    }

    /// Frees the spare blocks for which the keg of `zone` has no items, if the feature is on.
    #[inline]
    pub(crate) fn trim_spares(&self, zone: &NamedZone<P>) {
        if debug::ON && !frame_of(zone).holds_entry() {
            let clerk = self.ledger.of_zone(zone);
            // The items are counted under the ledger's lock. With an older count, this could free
            // the blocks that a preallocation on another CPU has just stocked.
            while let Some(block) =
                clerk.with_spares(|spares| spares.remove_above(items_of_keg(zone)))
            {
                // SAFETY: a spare block is metadata of this size, and `remove_above` has given it up.
                unsafe { self.arena().free_metadata::<P>(block, ENTRY_SIZE) };
            }
        }
    }

    /// Checks that `item` may be freed to `zone`, before its `dtor` sees it.
    pub(crate) fn verify_framed(&self, zone: &NamedZone<P>, item: Item) {
        self.ledger.of_zone(zone).verify(item, None, State::Live);
    }

    /// Takes `item` back to `zone`, by way of its quarantine.
    ///
    /// # Safety
    ///
    /// If it is a live item of this zone, it is not used again.
    pub(crate) unsafe fn put_framed(&self, zone: &NamedZone<P>, item: Item) {
        let clerk = self.ledger.of_zone(zone);
        if !zone.record.has_keg() {
            let entry = clerk.strike_off(item);
            // SAFETY: `strike_off` found the item live, so the caller gives it up. It has also
            // handed over the block of the entry.
            unsafe {
                self.keep_spare(zone, entry);
                self.trim_spares(zone);
                return zone.free(item);
            }
        }
        // SAFETY: the caller does not use the item again if it is live, which `hold` checks.
        unsafe { clerk.hold(item, None) };
        // The quarantine would break a maximum of cached items, and keep items from a short reserve.
        let (eager, room) = (
            zone.record.max_cached.get() != usize::MAX || zone.reserve_lack() > 0,
            zone.arena().room(),
        );
        self.free_held(zone, &|queue| eager || queue.is_over(room));
    }

    /// Frees the oldest items in the quarantine of `zone`, as long as they are `due`.
    fn free_held(&self, zone: &NamedZone<P>, due: &dyn Fn(&Queue) -> bool) {
        let clerk = self.ledger.of_zone(zone);
        // Bounded, since other CPUs may go on freeing.
        for Discharged { start, entry, .. } in
            core::iter::from_fn(|| clerk.discharge(due, &|| ())).take(2 * QUARANTINE)
        {
            // SAFETY: `discharge` hands over a frame of this zone, and any block of its entry.
            unsafe {
                if let Some(entry) = entry {
                    self.keep_spare(zone, entry);
                }
                zone.free(start);
            }
        }
        self.trim_spares(zone);
    }

    /// Empties the quarantine of `zone` into its caches, if the feature is on. It
    /// is for a request that the zone cannot serve with new items, as at its limit.
    #[inline]
    pub(crate) fn lift_quarantine(&self, zone: &NamedZone<P>) {
        if debug::ON {
            self.free_held(zone, &|_| true);
        }
    }

    /// Empties the quarantine of `zone` into its keg, if the feature is on.
    #[inline]
    pub(crate) fn end_quarantine(&self, zone: &NamedZone<P>) {
        if !debug::ON {
            return;
        }
        let clerk = self.ledger.of_zone(zone);
        // The zone stops counting each item before the ledger's lock is dropped. Otherwise a destroy
        // on another CPU could find it neither in quarantine nor free, and report it as in use.
        let frames = core::iter::from_fn(|| clerk.discharge(&|_| true, &|| zone.uncount(1)));
        // Bounded, since other CPUs may go on freeing.
        for Discharged { start, entry, .. } in frames.take(2 * QUARANTINE) {
            // SAFETY: `discharge` hands over a frame of this zone and any block of its entry, and
            // holds no lock when it returns.
            unsafe {
                if let Some(entry) = entry {
                    self.keep_spare(zone, entry);
                }
                zone.release(&[start]);
            }
        }
        self.trim_spares(zone);
    }

    /// The `stats` of a named `zone`, or else of a size class, with any items in quarantine counted
    /// as cached.
    #[inline]
    pub(crate) fn with_quarantined(
        &self,
        mut stats: ZoneStats,
        zone: Option<&NamedZone<P>>,
    ) -> ZoneStats {
        if debug::ON {
            let (held, _) = match zone.map(|zone| self.ledger.of_zone(zone)) {
                Some(clerk) => clerk.held(clerk.home),
                None => self
                    .clerk()
                    .held(SizeClass::of(stats.size).map_or(Home::Large, Home::Class)),
            };
            (stats.used, stats.cached) = (stats.used.saturating_sub(held), stats.cached + held);
        }
        stats
    }
}
