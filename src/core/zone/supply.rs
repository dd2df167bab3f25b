//! Where a named zone's items come from and go to: a store, or a keg with its stock.
//!
//! A secondary zone uses its primary's keg and stock. So the primary's `init` runs as an item leaves
//! the keg, and the secondary's own as it imports the item.

use core::ptr::NonNull;

use super::{AllocError, AllocFlags, FEW_PLACES, NamedZone, Record, ZoneFlags, Zones};
use super::{free_to_keg, written};
use crate::core::arena::{Arena, Item, Place};
use crate::core::bucket::{Reach, Stock};
use crate::core::debug;
use crate::core::region::map::SLAB;
use crate::platform::Platform;
use crate::platform::fault::no_unwind;

/// Runs the `init` of `zone` on each of `items` until one fails, and returns how many it has built.
///
/// # Safety
///
/// They are the caller's, and are joining that zone. No lock or guard is held.
unsafe fn begin<P: Platform>(zone: Option<&Record>, items: &[Item], flags: AllocFlags) -> usize {
    let life = zone.and_then(|zone| zone.callbacks().life());
    // SAFETY: the caller makes the promises that a life cycle and an import need.
    unsafe {
        let init = |item| life.is_none_or(|life| life.begin(item, flags));
        let is_built = |item: &&Item| match zone {
            Some(zone) if debug::ON => zone.account.import::<P>(**item, init),
            _ => init(**item),
        };
        items.iter().take_while(is_built).count()
    }
}

/// Runs the `fini` of `zone` on each of `items`.
///
/// # Safety
///
/// They are the caller's, and [`begin`] has built them. No lock or guard is held.
unsafe fn end<P: Platform>(zone: Option<&Record>, items: &[Item]) {
    let life = zone.and_then(|zone| zone.callbacks().life());
    // SAFETY: the caller makes the promises that a life cycle and a release need.
    unsafe {
        let fini = |item| life.into_iter().for_each(|life| life.end(item));
        items.iter().for_each(|&item| match zone {
            Some(zone) if debug::ON => zone.account.release::<P>(item, fini),
            _ => fini(item),
        });
    }
}

impl<'a, P: Platform> NamedZone<'a, P> {
    /// The record that has its keg and its stock.
    fn owner(&self) -> &'a Record {
        self.record.keg_record()
    }

    /// The memory that its keg takes from: the heap's, or that of the zone's own source.
    pub(crate) fn arena(&self) -> &'a Arena {
        (self.record.own_memory()).map_or(&self.zones.caches.arena, |(arena, _)| arena)
    }

    /// The items that the reserve lacks.
    #[inline]
    pub(crate) fn reserve_lack(&self) -> usize {
        self.owner()
            .reserve
            .get()
            .saturating_sub(self.owner().stock.len())
    }

    /// The items that are in the reserve.
    pub(crate) fn reserved(&self) -> usize {
        self.owner().reserve.get().min(self.owner().stock.len())
    }

    /// Whether its keg's items are never freed.
    fn never_frees(&self) -> bool {
        self.owner().config.flags.contains(ZoneFlags::NEVER_FREE)
    }

    /// Whether its stock needs another node before the zone can grow.
    pub(crate) fn lacks_places(&self) -> bool {
        self.never_frees() && self.owner().made.get() >= self.owner().stock.places()
    }

    /// Its own record, unless its life cycle is the one that its keg's items have had.
    fn second_life(&self) -> Option<&'a Record> {
        let is_keg_owner = self.record.has_keg() && self.record.primary.is_none();
        (!is_keg_owner).then_some(self.record)
    }

    /// Writes new items of the zone to the first of `places`, and returns how many, which is not 0.
    pub(super) fn import(
        &self,
        places: &mut [Place],
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        let count = match self.record.callbacks().store() {
            Some(_) if flags.contains(AllocFlags::NO_GROW) => 0,
            Some(store) => no_unwind(|| store.import(places, flags.for_hook())).min(places.len()),
            None => self.draw(places, flags)?,
        };
        // SAFETY: the store or the keg has written that many, and they are ours.
        let begun = unsafe {
            let items = written(places, count);
            let begun = begin::<P>(self.second_life(), items, flags);
            self.give_back(&items[begun..]);
            begun
        };
        match (count, begun) {
            (0, _) => Err(AllocError::OutOfMemory),
            (_, 0) => Err(AllocError::InitFailed),
            _ => Ok(begun),
        }
    }

    /// Sends `items` out of the zone, which has counted them as leaving.
    ///
    /// # Safety
    ///
    /// They are free items of this zone, and are not used again. No lock or guard is held.
    pub(crate) unsafe fn release(&self, items: &[Item]) {
        // SAFETY: the caller gives up items that have been imported.
        unsafe {
            end::<P>(self.second_life(), items);
            self.give_back(items);
        }
        if self.record.has_hooks && !items.is_empty() {
            let _depot = self.record.depot.lock::<P>(self.cpus());
            self.record.leaving.sub(items.len());
        }
    }

    /// Takes items from the stock, or else makes them. It dips into the reserve last.
    fn draw(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        let (owner, may_dip) = (self.owner(), flags.contains(AllocFlags::USE_RESERVE));
        let stocked = owner
            .stock
            .take::<P>(self.cpus(), places, Some(&owner.reserve));
        if stocked > 0 {
            return Ok(stocked);
        }
        // A reserve that has been dipped into is refilled before an ordinary request gets a new item.
        while !may_dip && flags.may_reclaim() && self.reserve_lack() > 0 {
            if self.add_to(&owner.stock, &mut places[..1], flags)? == 0 {
                break;
            }
        }
        match self.make(places, flags) {
            Err(_)
                if may_dip && owner.stock.take::<P>(self.cpus(), &mut places[..1], None) == 1 =>
            {
                // Frees restore the reserve only if they meet no bucket.
                let slot = (!owner.has_secondaries()).then(|| owner.slot());
                if slot.is_none() || owner.depot.claimed.get() > 0 {
                    self.zones.caches.flush(slot, Reach::Others);
                }
                Ok(1)
            }
            result => result,
        }
    }

    /// Makes an item for each of `places`, or fewer, and puts them in `stock` as far as that has
    /// room. Returns how many it took.
    #[inline(always)] // A frame of its own would lie on the stack under the keg's.
    pub(crate) fn add_to(
        &self,
        stock: &Stock,
        places: &mut [Place],
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        let count = self.make(places, flags)?;
        // SAFETY: `make` has written that many, and each goes to the stock or is unmade.
        unsafe {
            let items = written(places, count);
            let taken = stock.put::<P>(self.cpus(), items, usize::MAX);
            self.unmake(&items[..count - taken]);
            Ok(taken)
        }
    }

    /// Takes raw items from the keg for the first of `places`, and runs the keg's `init` on them.
    /// Returns how many, which is not 0.
    #[inline(never)]
    fn make(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        let (owner, arena) = (self.owner(), self.arena());
        let (shape, layout) = (
            owner.shape(),
            owner.item_layout().ok_or(AllocError::OutOfMemory)?,
        );
        let may_grow = !flags.contains(AllocFlags::NO_GROW);
        let wanted = self.book_places(places.len(), may_grow);
        let mut held = arena.lock::<P>();
        // A new slab adds at most half as many items again as the keg has lent.
        let is_large = owner.keg.lent.get().saturating_mul(shape.size) >= 2 * SLAB;
        let may_add_slabs = may_grow && is_large && held.is_ample();
        let (align, keg) = (may_grow.then_some(layout.align()), &owner.keg);
        let mut count = keg.fill(
            &mut held,
            shape,
            align,
            may_add_slabs,
            &mut places[..wanted],
        );
        drop(held);
        if count == 0
            && may_grow
            && wanted > 0
            && let Some(found) =
                arena.search::<P>(layout, Some((&owner.keg.lent, 1)), flags.may_reclaim())
        {
            places[0].write(found.block);
            count = 1;
        }
        // SAFETY: that many places have been written, and those that fail `init` are raw again.
        let begun = unsafe {
            let items = written(places, count);
            let begun = begin::<P>(Some(owner), items, flags);
            self.free_raw(&items[begun..]);
            begun
        };
        self.unbook_places(wanted - begun);
        match (count, begun) {
            (0, _) => Err(AllocError::OutOfMemory),
            (_, 0) => Err(AllocError::InitFailed),
            _ => Ok(begun),
        }
    }

    /// How many of `wanted` new items may be made. If they can never be freed, each needs a place in
    /// the stock first, since a free must need no memory.
    fn book_places(&self, wanted: usize, may_grow: bool) -> usize {
        let owner = self.owner();
        if !self.never_frees() {
            return wanted;
        }
        if may_grow
            && self.lacks_places()
            && let Some(block) = self
                .zones
                .caches
                .arena
                .alloc_metadata::<P>(Stock::NODE.size(), Stock::NODE.align())
        {
            // SAFETY: the block is fresh, and has a node's layout.
            unsafe { owner.stock.widen::<P>(self.cpus(), block) };
        }
        owner.stock.locked::<P, _>(self.cpus(), || {
            let booked = wanted.min(owner.stock.places() - owner.made.get());
            owner.made.add(booked);
            booked
        })
    }

    /// Undoes [`NamedZone::book_places`] for `count` items.
    fn unbook_places(&self, count: usize) {
        if self.never_frees() && count > 0 {
            self.owner()
                .stock
                .locked::<P, _>(self.cpus(), || self.owner().made.sub(count));
        }
    }

    /// Returns `items` to the store, or to the stock as far as that must keep them, or to the keg.
    ///
    /// # Safety
    ///
    /// They came from there, are as they were then, and are not used again.
    unsafe fn give_back(&self, items: &[Item]) {
        let owner = self.owner();
        let most = if self.never_frees() {
            usize::MAX
        } else {
            owner.reserve.get()
        };
        // SAFETY: the caller gives the items up, and each goes to one place.
        unsafe {
            match self.record.callbacks().store() {
                _ if items.is_empty() => {}
                Some(store) => no_unwind(|| store.release(items)),
                // The keg reports what the stock would take unseen.
                None if most > owner.stock.len() && !self.are_lent(items) => self.free_raw(items),
                None => self
                    .unmake(&items[..items.len() - owner.stock.put::<P>(self.cpus(), items, most)]),
            }
        }
    }

    /// Whether each of `items` is one that its keg has lent.
    #[inline(never)]
    fn are_lent(&self, items: &[Item]) -> bool {
        let (mut held, shape) = (self.arena().lock::<P>(), self.record.shape());
        items
            .iter()
            .all(|item| held.is_lent(item.addr().get(), shape))
    }

    /// Undoes [`NamedZone::make`].
    ///
    /// # Safety
    ///
    /// The items are from there, and are not used again.
    unsafe fn unmake(&self, items: &[Item]) {
        // SAFETY: the caller gives up items on which the keg's `init` has run.
        unsafe {
            end::<P>(Some(self.owner()), items);
            self.unbook_places(items.len());
            self.free_raw(items);
        }
    }

    /// Frees `items` to the keg.
    ///
    /// # Safety
    ///
    /// They are the caller's, and are not used again.
    unsafe fn free_raw(&self, items: &[Item]) {
        if !items.is_empty() {
            let (keg, shape) = (&self.owner().keg, self.record.shape());
            // SAFETY: the caller gives the items up.
            unsafe { free_to_keg::<P>(self.arena(), keg, shape, items, self.name()) };
        }
    }

    /// Unmakes the items of `stock` that are no reserve, and frees the nodes that it then does not need.
    #[inline(never)]
    pub(crate) fn unstock(&self, stock: &Stock) {
        let (owner, mut items) = (self.owner(), FEW_PLACES);
        let reserve = core::ptr::eq(stock, &owner.stock).then_some(&owner.reserve);
        // Bounded, since other CPUs may go on adding.
        for _ in 0..stock.len().div_ceil(FEW_PLACES.len()) {
            let count @ 1.. = stock.take::<P>(self.cpus(), &mut items, reserve) else {
                break;
            };
            // SAFETY: the stock has written that many, and given them up.
            unsafe { self.unmake(written(&items, count)) };
        }
        if reserve.is_none() {
            stock.narrow::<P>(self.cpus(), &self.zones.caches.arena, || 0);
        }
        self.narrow_stock();
    }

    /// Frees the nodes that its keg's stock does not need.
    fn narrow_stock(&self) {
        let owner = self.owner();
        (owner.stock).narrow::<P>(self.cpus(), &self.zones.caches.arena, || {
            owner.reserve.get().max(owner.made.get())
        });
    }

    /// Changes how many items of the stock are the reserve, and returns the old number.
    pub(crate) fn set_reserve(&self, items: usize) -> usize {
        let owner = self.owner();
        owner.stock.locked::<P, _>(self.cpus(), || {
            let old = owner.reserve.get();
            owner.reserve.set(items);
            old
        })
    }

    /// Says that a call `begins` or ends which adds to its keg's stock, and so should not lose that to its
    /// own shortages.
    pub(crate) fn spare_stock(&self, begins: bool) {
        let owner = self.owner();
        owner.stock.locked::<P, _>(self.cpus(), || match begins {
            true => owner.stocking.add(1),
            false => owner.stocking.sub(1),
        });
    }

    /// The items that it and its keg's stock hold.
    pub(crate) fn holdings(&self) -> usize {
        self.record.items.get() + self.owner().stock.len()
    }

    /// Whether a reclaim may find items in its depot or its keg's stock.
    pub(crate) fn has_idle_items(&self) -> bool {
        self.record.depot.len.get() > 0 || self.owner().stock.len() > self.reserved()
    }

    /// Frees what its keg has in stock beyond the reserve, unless items are never freed.
    #[inline]
    pub(crate) fn trim_stock(&self) {
        let owner = self.owner();
        if owner.stock.places() > 0 && owner.stocking.get() == 0 && !self.never_frees() {
            self.unstock(&owner.stock);
        }
    }
}

impl<P: Platform> Zones<P> {
    /// Gives back all that a record has, and frees it.
    ///
    /// # Safety
    ///
    /// It is not listed, has been wound down with no item in use, and is not used again.
    #[inline(never)]
    pub(crate) unsafe fn free_record(&self, record: NonNull<Record>) {
        // SAFETY: the caller gives up the record, which is alive until the end of this function.
        let zone = self.named(unsafe { record.as_ref() });
        let (arena, own) = (&self.caches.arena, zone.record);
        self.caches.free_spares(&own.depot);
        if own.primary.is_none() {
            own.reserve.set(0);
            zone.unstock(&own.stock);
        }
        if let Some((memory, source)) = own.own_memory() {
            memory.give_back::<P, _>(source, false);
        }
        let (callbacks, len) = (own.callbacks, own.len);
        // SAFETY: the caller promises that the record is not used again, and the last hook has run.
        unsafe {
            while debug::ON
                && let Some(entry) = (own.account.spares.pop()).unwrap_or_else(|it| P::fatal(&it))
            {
                arena.free_metadata::<P>(entry.cast(), debug::ENTRY.size());
            }
            no_unwind(|| callbacks.drop_in_place());
            arena.free_metadata::<P>(record.cast(), len);
        }
    }
}
