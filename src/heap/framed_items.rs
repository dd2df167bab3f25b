//! Zones' items, with the `debug` feature.

use core::alloc::Layout;

use super::Core;
use crate::debug::{self, ENTRY_SIZE, Facts, Frame, Home, Queue, State};
use crate::extent::Source;
use crate::keg::Item;
use crate::platform::Platform;
use crate::policy::QUARANTINE;
use crate::size_class::SizeClass;
use crate::zone::{AllocError, AllocFlags, AnyZone, NamedZone, ZoneStats};

impl<P: Platform, S: Source> Core<P, S> {
    /// Takes an item of `zone` and lists it, unless the request is to fail.
    pub(crate) fn take_framed(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        let (clerk, record) = (self.ledger.of_zone(zone), zone.record);
        // A request that waits never fails for want of memory, so its caller need not expect it.
        if !flags.contains(AllocFlags::WAIT) && clerk.is_doomed(zone.name()) {
            zone.count_failure();
            return Err(AllocError::OutOfMemory);
        }
        let taken = self.take_item(zone, flags)?;
        let mut facts = Facts {
            item: taken,
            home: clerk.home,
            size: record.config.size,
            len: 0,
            poisoned: record.is_poisoned(),
        };
        // SAFETY: what a keg gives is a frame, which is poisoned if the zone's are. What a store
        // gives is not touched, and its entry gets a fresh block.
        unsafe {
            if record.has_keg() {
                let frame = Frame::of(&record.keg_record().config);
                if facts.poisoned {
                    clerk.or_fatal(frame.check_poison(taken));
                }
                (facts.item, facts.len) = (taken.add(frame.front), frame.len);
                return Ok(clerk.enter(taken, facts));
            }
            let mut waited = false;
            loop {
                match self.alloc_metadata(Layout::new::<[u64; ENTRY_SIZE / 8]>(), flags) {
                    Some(block) => return Ok(clerk.enter(block, facts)),
                    None if self.wait(flags, &mut waited, zone.name()) => {}
                    None => break,
                }
            }
            zone.free(taken);
        }
        zone.count_failure();
        Err(AllocError::OutOfMemory)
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
        // SAFETY: the caller gives the item up, and what leaves the ledger is ours.
        unsafe {
            if !zone.record.has_keg() {
                self.extents()
                    .free_metadata::<P>(clerk.strike_off(item), ENTRY_SIZE);
                return zone.free(item);
            }
            clerk.hold(item, None);
        }
        // A zone that limits what it caches, or whose reserve is short, holds nothing back.
        let (eager, room) = (
            zone.max_cached() != usize::MAX || zone.reserve_lack() > 0,
            zone.extents().room(),
        );
        self.free_held(zone, &|queue| eager || queue.is_over(room));
    }

    /// Frees the oldest items in the quarantine of `zone`, as long as they are `due`.
    fn free_held(&self, zone: &NamedZone<P>, due: &dyn Fn(&Queue) -> bool) {
        let clerk = self.ledger.of_zone(zone);
        // Bounded, since other CPUs may go on freeing.
        for (frame, _) in core::iter::from_fn(|| clerk.discharge(due, &|| ())).take(2 * QUARANTINE)
        {
            // SAFETY: the frame is this zone's, and nothing leads to it any more.
            unsafe { zone.free(frame) };
        }
    }

    /// Empties the quarantine of `zone` into its caches, if the feature is on and `flags` allow, for
    /// a request that needs those very items.
    #[inline]
    pub(super) fn lift_quarantine(&self, zone: &NamedZone<P>, flags: AllocFlags) {
        if debug::ON && !flags.contains(AllocFlags::NO_RECLAIM) {
            self.free_held(zone, &|_| true);
        }
    }

    /// Empties the quarantine of `zone` into its keg, if the feature is on. Says whether it held
    /// anything.
    #[inline]
    pub(crate) fn end_quarantine(&self, zone: &NamedZone<P>) -> bool {
        if !debug::ON {
            return false;
        }
        let (clerk, mut any) = (self.ledger.of_zone(zone), false);
        // An item is in transit as it leaves, or a destroy would take it to be in use.
        let frames =
            core::iter::from_fn(|| clerk.discharge(&|_| true, &|| _ = zone.begin_transit(|| 1)));
        // Bounded, since other CPUs may go on freeing.
        for (frame, _) in frames.take(2 * QUARANTINE) {
            // SAFETY: the frame is this zone's and free, and no lock is held.
            zone.or_fatal(unsafe { zone.release(&[frame], 1) });
            self.zones.stir();
            any = true;
        }
        any
    }

    /// The `stats` of a named `zone`, or else of a size class, with any items in quarantine counted
    /// as cached.
    #[inline]
    pub(super) fn with_quarantined(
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
