//! How items join a named zone and leave it: from and to its store, its keg or the reserve.

use super::supply::begin_all;
use super::{AllocError, AllocFlags, AnyZone, Life, NamedZone};
use crate::keg::{self, Item, Place};
use crate::platform::Platform;
use crate::platform::fault::{BadFree, no_unwind};

impl<'a, P: Platform> NamedZone<'a, P> {
    /// The life cycle of a secondary or a cache zone, which runs as items join and leave the zone.
    /// That of a zone with its own keg runs as they join and leave the keg.
    fn own_life(&self) -> Option<&'a dyn Life> {
        if self.record.stride.is_some() {
            None
        } else {
            self.record.callbacks().life()
        }
    }

    /// [`AnyZone::import`], within the limit.
    #[inline(never)]
    pub(super) fn bring_in(
        &self,
        places: &mut [Place],
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        let account = &self.record.account;
        let claimed = account.claim::<P>(places.len());
        if claimed == 0 {
            return Err(AllocError::LimitReached);
        }
        let fetched = self.fetch(&mut places[..claimed], flags);
        account.settle::<P>(claimed - fetched.unwrap_or(0), 0);
        let (count, Some(life)) = (fetched?, self.own_life()) else {
            return fetched;
        };
        // SAFETY: `fetch` has written that many places with items that nobody else has seen. A zone
        // with hooks imports with no lock held.
        let begun = unsafe {
            let items = keg::items_in(&places[..count]);
            let begun = begin_all(life, items.iter().copied(), flags);
            self.or_fatal(self.send_out(&items[begun..], false, 0));
            begun
        };
        if begun == 0 {
            return Err(AllocError::InitFailed);
        }
        Ok(begun)
    }

    /// Writes at least one item from the store, the keg or the reserve to the first of `places`,
    /// and returns how many.
    #[inline(always)]
    fn fetch(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        if let Some(store) = self.record.callbacks().store() {
            if flags.contains(AllocFlags::NO_GROW) {
                return Err(AllocError::OutOfMemory);
            }
            let count = no_unwind(|| store.import(places, flags.for_hook())).min(places.len());
            // SAFETY: `ItemStore` requires a store to write as many places as it says.
            for item in unsafe { keg::items_in(&places[..count]) } {
                // A free rebuilds the pointer from its address, which needs this.
                item.as_ptr().expose_provenance();
            }
            return if count > 0 {
                Ok(count)
            } else {
                Err(AllocError::OutOfMemory)
            };
        }
        let taken = self.take_from_keg(places, flags);
        let may_dip = taken.is_err() && flags.contains(AllocFlags::USE_RESERVE);
        if may_dip && (self.reserve()).dip::<P>(self.zones.extents(), &mut places[..1]) > 0 {
            return Ok(1);
        }
        taken
    }

    /// Gives `items`, at most a batch, to the store, or else to the reserve and the keg. Stops
    /// counting them, and ends the transit of `in_transit`.
    ///
    /// # Safety
    ///
    /// They are from [`NamedZone::fetch`], and are not used again. `are_built` says whether the
    /// zone's own `init` has succeeded on them. With hooks, no lock is held.
    #[inline(never)]
    pub(super) unsafe fn send_out(
        &self,
        items: &[Item],
        are_built: bool,
        in_transit: usize,
    ) -> Result<(), BadFree> {
        // SAFETY: the caller gives the items up, and each goes back to where it came from. Only
        // those that were built are taken apart, and the caller promises that hooks may run.
        unsafe {
            if are_built && let Some(life) = self.own_life() {
                items.iter().for_each(|&item| life.end(item));
            }
            match self.record.callbacks().store() {
                _ if items.is_empty() => {}
                Some(store) => no_unwind(|| store.release(items)),
                None => {
                    let reserved = self.reserve().restore::<P>(self.zones.extents(), items);
                    self.give_to_keg(&items[reserved..])?;
                }
            }
        }
        // The count falls last, so that no item is built in the place of one that still exists.
        self.record.account.settle::<P>(items.len(), in_transit);
        Ok(())
    }

    /// Gives `items`, at most a batch, to the keg.
    ///
    /// # Safety
    ///
    /// They came from there, and are not used again. With hooks, no lock is held.
    #[inline(always)]
    pub(super) unsafe fn give_to_keg(&self, items: &[Item]) -> Result<(), BadFree> {
        let Some(supply) = self.supply() else {
            return Ok(());
        };
        // SAFETY: the caller gives up items of this keg.
        match unsafe { supply.give(items) }?.next() {
            Some(position) => Err(supply.misfit(items[position])),
            None => Ok(()),
        }
    }
}
