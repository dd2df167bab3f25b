//! Named zones in a heap: making their records, and what their requests do at a limit and in a
//! shortage.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use super::nested::is_nested;
use super::reclaim::dissolve_one;
use super::shortage::{Cached, borrow_for, keeping};
use super::{Core, Reclaim};
use crate::core::arena::{Arena, Item, Need};
use crate::core::bucket::{Reach, Stock};
use crate::core::source::Source;
use crate::core::zone::{AllocError, AllocFlags, Callbacks, NamedZone, Record, ZoneConfig};
use crate::platform::Platform;

/// The caches of the zones on one keg that has a source of its own.
struct OnKeg<'a, P, S>(&'a Core<P, S>, &'a NamedZone<'a, P>);

impl<P: Platform, S: Source> OnKeg<'_, P, S> {
    /// Empties them.
    #[inline(never)] // Its frame would lie on the stack under the heap's sweep too.
    fn drain(&self) {
        let (core, keg) = (self.0, self.1.record.keg_record());
        let mut zones = core.zones.named_zones();
        while let Some(zone) = zones.advance() {
            let may_drain = zone.record.is_managed() || ptr::eq(zone.record, self.1.record);
            if may_drain && ptr::eq(zone.record.keg_record(), keg) {
                core.end_quarantine(&zone);
                zone.flush(Reach::Others);
                core.drain_zone(&zone, Reclaim::Drain);
            }
        }
    }
}

impl<P: Platform, S: Source> Cached for OnKeg<'_, P, S> {
    fn empty_all(&self) {
        self.drain();
        // The heap and its other zones may have pages of the same frames.
        let (core, own) = (self.0, self.1.record.own_memory());
        if own.is_some_and(|(_, source)| source.pages().is_some()) {
            core.sweep(Reclaim::Drain, Some(Reach::Others), true);
            core.give_back(Reclaim::Drain);
        }
    }

    fn dissolve_one(&self) -> bool {
        dissolve_one::<P>(self.1.arena(), &self.1.record.keg_record().keg)
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// Makes a record that is not listed yet, for a request with `flags`.
    ///
    /// # Safety
    ///
    /// `primary` is alive.
    #[inline(always)]
    pub(crate) unsafe fn new_record<C: Callbacks + 'static>(
        &self,
        config: &ZoneConfig,
        flags: AllocFlags,
        callbacks: impl FnOnce() -> C,
        keeps_state: bool,
        primary: Option<NonNull<Record>>,
    ) -> Option<NonNull<Record>> {
        if !self.may_lock_any(flags) {
            return None;
        } else if config.source.is_some() {
            self.has_own_arenas.set(1);
        }
        self.expect_named_zones();
        // SAFETY: the caller keeps the primary, and the block is fresh and has the record's layout.
        unsafe {
            let layout = Record::layout::<C>(config)?.0;
            let block = match flags
                .may_reclaim()
                .then(|| self.arena().alloc_in_oldest::<P>(layout))
                .flatten()
            {
                Some(block) => block,
                None => self.alloc_metadata(layout, flags)?,
            };
            Record::write(block, config, callbacks, keeps_state, primary)
        }
    }

    /// Serves a request to `zone` that missed, by every means that `flags` allow but for waiting.
    #[inline]
    pub(crate) fn take_item(
        &self,
        zone: &NamedZone<P>,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        self.zones.follow_share(flags);
        match zone.alloc(flags) {
            Err(error) => self.persist_for(zone, error, flags),
            result => result,
        }
    }

    /// Takes back an item of `zone` that missed.
    ///
    /// # Safety
    ///
    /// It is a live item of that zone, and is not used again.
    #[inline]
    pub(crate) unsafe fn put_item(&self, zone: &NamedZone<P>, item: Item) {
        self.note_available();
        self.zones.follow_share(AllocFlags::empty());
        // SAFETY: the caller gives the item up.
        unsafe { zone.free(item) }
    }

    /// Goes on with a request to `zone` whose first try ended in `error`.
    #[cold]
    #[inline(never)]
    fn persist_for(
        &self,
        zone: &NamedZone<P>,
        error: AllocError,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        let mut result = Err(error);
        if !flags.may_reclaim() {
            return self.borrow_at_once(zone, error, flags);
        } else if !self.may_lock_any(flags)
            || is_nested::<P>(flags, |who| zone.record.watcher.is_held_by(who))
        {
            return result;
        } else if result == Err(AllocError::LimitReached) {
            result = self.at_limit(zone, flags);
        }
        if result != Err(AllocError::OutOfMemory) {
            return result;
        }
        if !flags.contains(AllocFlags::NO_GROW) {
            result = self.with_room_for(zone, || zone.take_one(flags));
        }
        // No shortage empties the caches of an unmanaged zone, or is of use to a cache zone.
        if result == Err(AllocError::OutOfMemory) {
            self.lift_quarantine(zone);
            zone.flush(Reach::Others);
            result = zone.take_one(flags);
        }
        if result == Err(AllocError::OutOfMemory) {
            self.note_refusal(zone.record.config.size);
        }
        result
    }

    /// Goes on with such a request that may not reclaim. Only pages can be borrowed in a bounded time.
    #[inline(never)]
    fn borrow_at_once(
        &self,
        zone: &NamedZone<P>,
        error: AllocError,
        flags: AllocFlags,
    ) -> Result<Item, AllocError> {
        let own = (self.arena(), &self.supply.source as &dyn Source);
        let (arena, source) = zone.record.own_memory().unwrap_or(own);
        let mut result = Err(error);
        if error == AllocError::OutOfMemory
            && !flags.intersects(AllocFlags::NO_GROW | AllocFlags::AT_ONCE)
            && source.pages().is_some()
            && self.may_lock_any(flags)
            && let Some(need) = zone.record.item_layout()
        {
            borrow_for::<P, _>(arena, source, &need.into(), &mut || {
                result = zone.alloc(flags);
                result != Err(error) || zone.lacks_places()
            });
        }
        result
    }

    /// Looks for free items in the caches of a zone that has its maximum, before and after it runs the
    /// zone's action.
    #[inline(never)] // Its frame would lie on the stack under a shortage too.
    fn at_limit(&self, zone: &NamedZone<P>, flags: AllocFlags) -> Result<Item, AllocError> {
        let hunt = || {
            self.lift_quarantine(zone);
            zone.hunt(flags)
        };
        let result = hunt();
        let (action, watcher) = (
            zone.record.config.on_limit,
            *zone.record.watcher.lock::<P>(),
        );
        if result != Err(AllocError::LimitReached) || (action.is_none() && watcher.is_none()) {
            return result;
        }
        self.limit_calls.run::<P>(|| {
            action.inspect(|action| action(zone.name()));
            // SAFETY: whoever set the watcher promised that it outlasts every request.
            watcher.inspect(|watcher| unsafe { watcher.as_ref() }.limit_met(zone.name()));
        });
        hunt()
    }

    /// Makes room for another item of `zone`, until `attempt` ends in anything but a lack of memory.
    #[inline(always)]
    fn with_room_for<T>(
        &self,
        zone: &NamedZone<P>,
        mut attempt: impl FnMut() -> Result<T, AllocError>,
    ) -> Result<T, AllocError> {
        // Without a place in the stock for it, more memory for an item would not help.
        let mut attempt = || match attempt() {
            Err(AllocError::OutOfMemory) if !zone.lacks_places() => None,
            result => Some(result),
        };
        loop {
            let mut result = None;
            self.make_room_for(zone, &mut keeping(&mut result, &mut attempt));
            match result {
                Some(Err(AllocError::OutOfMemory)) => {
                    self.widen(&zone.record.keg_record().stock)?
                }
                result => return result.unwrap_or(Err(AllocError::OutOfMemory)),
            }
        }
    }

    /// The shortage of the memory that the items of `zone` come from.
    #[inline(always)]
    fn make_room_for(&self, zone: &NamedZone<P>, attempt: &mut dyn FnMut() -> bool) {
        match (
            zone.record.item_layout().map(Into::into),
            zone.record.own_memory(),
        ) {
            (None, _) => {}
            (Some(need), None) => self.shortage(&need, AllocFlags::empty(), attempt),
            (Some(need), Some(own)) => self.make_own_room(zone, own, &need, attempt),
        }
    }

    /// The shortage of a zone's own memory.
    #[inline(never)] // Its large frame would lie on the stack under the heap's shortage too.
    fn make_own_room(
        &self,
        zone: &NamedZone<P>,
        (arena, source): (&Arena, &dyn Source),
        need: &Need,
        attempt: &mut dyn FnMut() -> bool,
    ) {
        let caches = &OnKeg(self, zone);
        (self.supply.hooks).shortage::<P, _>(arena, source, caches, need, true, attempt);
    }

    /// Gives `stock` more places.
    fn widen(&self, stock: &Stock) -> Result<(), AllocError> {
        let block = self.alloc_metadata(Stock::NODE, AllocFlags::empty());
        // SAFETY: the block is fresh, and has a node's layout.
        block
            .map(|block| unsafe { stock.widen::<P>(&self.zones.caches.cpus, block) })
            .ok_or(AllocError::OutOfMemory)
    }

    /// Adds `count` new items to the stock of `zone`, or none.
    fn stock_up(&self, zone: &NamedZone<P>, count: usize) -> Result<(), AllocError> {
        let each: Layout = zone.record.item_layout().ok_or(AllocError::NoKeg)?;
        if count > isize::MAX as usize / each.size() {
            return Err(AllocError::OutOfMemory);
        }
        // They are gathered apart, where neither a request nor this call's own shortage takes them.
        let (fresh, mut places) = (Stock::new(), [MaybeUninit::uninit()]);
        zone.spare_stock(true);
        let mut result = Ok(());
        while result.is_ok() && fresh.len() < count {
            let mut add = || {
                zone.add_to(&fresh, &mut places, AllocFlags::empty())
                    .map(drop)
            };
            result = if fresh.len() == fresh.places() {
                self.widen(&fresh)
            } else {
                match add() {
                    Err(AllocError::OutOfMemory) => self.with_room_for(zone, add),
                    result => result,
                }
            };
        }
        if result.is_ok() {
            result = self.stock_spares(zone);
        }
        zone.spare_stock(false);
        if result.is_ok() {
            zone.record
                .keg_record()
                .stock
                .absorb::<P>(zone.cpus(), &fresh);
        }
        zone.unstock(&fresh);
        if result.is_err() {
            self.trim_spares(zone);
        }
        result
    }

    /// Makes sure that the keg of `zone` has `items` in stock besides its reserve.
    pub(crate) fn prealloc(&self, zone: &NamedZone<P>, items: usize) -> Result<(), AllocError> {
        let keg = zone.record.keg_record();
        self.stock_up(
            zone,
            (items.saturating_add(keg.reserve.get())).saturating_sub(keg.stock.len()),
        )
    }

    /// Makes the reserve of `zone` `items`. If it cannot, the reserve stays as it was.
    pub(crate) fn reserve(&self, zone: &NamedZone<P>, items: usize) -> Result<(), AllocError> {
        // The new figure comes first, so that no reclaim takes what is in stock already.
        let old = zone.set_reserve(items);
        self.stock_up(zone, zone.reserve_lack())
            .inspect_err(|_| _ = zone.set_reserve(old))
    }
}
