//! A named zone: its items come from its keg, another zone's keg or a store, within its limit.

use core::alloc::Layout;

use super::supply::{Supply, begin_all};
use super::{AllocError, AllocFlags, AnyZone, Life, Record, ZoneFlags, Zones};
use crate::cache::{Line, Reach};
use crate::extent::{Extents, PAGE};
use crate::keg::{self, Geometry, Item, KegRef, NAMED, Place, Spec};
use crate::platform::Platform;
use crate::platform::fault::BadFree;
use crate::platform::fault::no_unwind;
use crate::platform::sync::AtomicUsize;
use crate::policy::{self, BATCH, PATIENCE};

/// One named zone of one heap.
pub(crate) struct NamedZone<'a, P> {
    /// The heap's zones.
    pub(super) zones: &'a Zones<P>,
    /// Its record.
    pub(crate) record: &'a Record,
}

impl<P: Platform> Zones<P> {
    /// The zone of `record`, which is one of these.
    #[inline]
    pub(crate) fn named<'a>(&'a self, record: &'a Record) -> NamedZone<'a, P> {
        NamedZone {
            zones: self,
            record,
        }
    }
}

impl<'a, P: Platform> NamedZone<'a, P> {
    /// The memory that its items are in, unless they are a store's.
    pub(crate) fn extents(&self) -> &'a Extents {
        self.record
            .keg_record()
            .own_extents()
            .unwrap_or(self.zones.extents())
    }

    /// Its supply, unless it is a cache zone.
    pub(super) fn supply(&self) -> Option<Supply<'a, P>> {
        let record = self.record.keg_record();
        let spec = Spec {
            size: record.stride?.get(),
            align: record.config.keg_align(),
            tag: NAMED,
            keeps_slabs: record.config.flags.contains(ZoneFlags::NEVER_FREE),
        };
        Some(Supply {
            keg: KegRef::new(&record.keg, spec, self.extents()),
            singles: &record.counts.singles,
            life: record.callbacks().life(),
        })
    }

    /// The life cycle of a zone that has no keg of its own to run it.
    fn own_life(&self) -> Option<&'a dyn Life> {
        if self.record.stride.is_some() {
            None
        } else {
            self.record.callbacks().life()
        }
    }

    /// The least free range with which it can get an item, or a slab if it `must_stock` one. A
    /// cache zone needs none.
    pub(crate) fn need(&self, must_stock: bool) -> Option<Layout> {
        let spec = self.supply()?.keg.spec;
        if must_stock || spec.keeps_slabs {
            Layout::from_size_align(Geometry::holding(&spec, 1).len, spec.align.max(PAGE)).ok()
        } else {
            Layout::from_size_align(spec.size, spec.align).ok()
        }
    }

    /// Serves a request that missed.
    #[inline(never)]
    pub(crate) fn alloc(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        self.serve(flags, Self::take)
    }

    /// Tries again, without making a bucket.
    #[inline(never)]
    pub(crate) fn retry(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        self.serve(flags, Self::take_uncached)
    }

    /// Has `take` serve a request, within the limit and the reserve.
    #[inline(always)]
    fn serve(
        &self,
        flags: AllocFlags,
        take: impl FnOnce(&Self, AllocFlags) -> Result<Item, AllocError>,
    ) -> Result<Item, AllocError> {
        let may_tidy = !flags.contains(AllocFlags::NO_RECLAIM);
        // A CPU that was out of reach when the limit was lowered brings items to the depot later.
        if self.record.account.is_over_limit() && may_tidy {
            self.zones.answer();
            self.drain(usize::MAX);
            self.zones.stir();
        }
        if self.record.account.is_over_limit() {
            return Err(AllocError::LimitReached);
        }
        // The reserve has first call on what the keg has or can get, if there is time for that.
        let was_whole = self.reserve().lack() == 0;
        if !was_whole
            && may_tidy
            && !flags.contains(AllocFlags::USE_RESERVE)
            && self.record.depot.len() == 0
        {
            self.fill_reserve(flags)?;
        }
        let item = take(self, flags);
        // A request that found no memory has left nothing behind.
        if !matches!(
            item,
            Err(AllocError::OutOfMemory | AllocError::LimitReached)
        ) {
            self.zones.stir();
        }
        if was_whole && self.reserve().lack() > 0 {
            self.pass_buckets(flags);
        }
        item
    }

    /// Has frees pass the buckets, to make the reserve whole again, as far as `flags` allow.
    #[cold]
    fn pass_buckets(&self, flags: AllocFlags) {
        if flags.contains(AllocFlags::NO_RECLAIM) {
            self.flush(Reach::Own);
        } else {
            self.for_each_on_keg(|zone| _ = zone.flush(Reach::Others));
        }
    }

    /// Takes back an item that missed.
    ///
    /// # Safety
    ///
    /// As for [`AnyZone::put`].
    pub(crate) unsafe fn free(&self, item: Item) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.put(item) };
        self.zones.stir();
        self.record.account.loosen::<P>(self.record.depot.len());
    }

    /// Moves its buckets within `reach` to its depot, and says whether it had any.
    pub(crate) fn flush(&self, reach: Reach) -> bool {
        let has_buckets = self.record.depot.lock::<P>(self.zones.extents()).lent() > 0;
        if has_buckets {
            self.zones.caches.flush(Some(&self.line()), reach);
            self.zones.stir();
        }
        has_buckets
    }

    /// Stops the use of CPUs' buckets, and flushes those within `reach`.
    pub(crate) fn tighten(&self, reach: Reach) {
        self.record.account.tighten::<P>();
        self.flush(reach);
    }

    /// Looks for a free item in every cache within reach, since the zone has met its limit.
    #[inline(always)]
    pub(crate) fn hunt(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let account = &self.record.account;
        // The looks are bounded, since the caller may have interrupted the CPU that has an item.
        for _ in 0..PATIENCE / BATCH {
            self.tighten(Reach::Others);
            let settled =
                account.is_still::<P>() && !self.zones.caches.has_buckets_in_reach(&self.line());
            match self.retry(flags) {
                Err(AllocError::LimitReached) if !settled => P::relax(),
                result => return result,
            }
        }
        Err(AllocError::LimitReached)
    }

    /// Changes the maximum of items.
    pub(crate) fn set_limit(&self, items: usize) {
        // A bucket may be deeper than its share of the new limit, or hold items beyond it.
        if self.record.account.set_limit::<P>(items) {
            self.flush(Reach::Others);
        }
        if self.record.account.is_over_limit() {
            self.drain(usize::MAX);
        }
        self.record.account.loosen::<P>(self.record.depot.len());
        self.record.depot.wake();
    }

    /// Changes the maximum of items in buckets, and empties them.
    pub(crate) fn set_max_cached(&self, items: usize) {
        self.record.account.set_max_cached::<P>(items);
        self.flush(Reach::Others);
        self.drain(self.record.depot.len());
        self.record.depot.wake();
        self.zones.stir();
    }

    /// The maximum of items in buckets; `usize::MAX` is none.
    pub(crate) fn max_cached(&self) -> usize {
        self.record.account.quota.places.get()
    }

    /// Runs `work` on each zone that uses this one's keg.
    #[inline(always)]
    pub(crate) fn for_each_on_keg(&self, mut work: impl FnMut(&NamedZone<P>)) {
        let keg = self.record.keg_record();
        let mut zones = self
            .zones
            .registry
            .has_secondaries::<P>(keg)
            .then(|| self.zones.named_zones());
        let mut own = zones.is_none().then(|| self.zones.named(self.record));
        while let Some(zone) = own.take().or_else(|| zones.as_mut()?.advance()) {
            if core::ptr::eq(zone.record.keg_record(), keg) {
                work(&zone);
            }
        }
    }

    /// Writes at least one item of the keg to the first of `places`, and returns how many. The keg
    /// grows if `flags` allow.
    #[inline(always)]
    pub(super) fn take_from_keg(
        &self,
        places: &mut [Place],
        flags: AllocFlags,
    ) -> Result<usize, AllocError> {
        let supply = self.supply().ok_or(AllocError::NoKeg)?;
        loop {
            let taken = supply.keg.take(places, false);
            if taken > 0 {
                return Ok(taken);
            }
            if flags.contains(AllocFlags::NO_GROW) {
                return Err(AllocError::OutOfMemory);
            }
            // The most new items to have: what the limit leaves, and with `init`, what is worth it.
            let items = self.record.account.items();
            let mut most = self
                .record
                .account
                .limit()
                .saturating_sub(items)
                .saturating_add(places.len());
            if supply.life.is_some() {
                let hurried =
                    flags.contains(AllocFlags::NO_RECLAIM) && !supply.keg.spec.keeps_slabs;
                most = policy::items_to_build(most, if hurried { 0 } else { items });
            }
            match self.grow_keg(&supply, most, places.len(), flags) {
                Err(AllocError::OutOfMemory) if !supply.keg.spec.keeps_slabs => {
                    let want = places.len().min(most);
                    return supply.carve(&mut places[..want], supply.keg.spec.align, flags);
                }
                grown => grown?,
            }
        }
    }

    /// Adds the slab that `supply` has earned, or the least if it must have one, for a caller that
    /// has `claimed` some items, and may have `most`.
    #[inline(never)]
    fn grow_keg(
        &self,
        supply: &Supply<P>,
        most: usize,
        claimed: usize,
        flags: AllocFlags,
    ) -> Result<(), AllocError> {
        let (spec, config) = (&supply.keg.spec, &self.record.keg_record().config);
        let has_slabs = !config.flags.contains(ZoneFlags::NO_BUCKETS)
            || policy::has_slabs_without_buckets(spec.size);
        let earned = if has_slabs {
            supply.earned_slab()
        } else {
            None
        };
        let len = earned.map_or(0, |len| {
            len.min(most.saturating_mul(spec.size)) & !(PAGE - 1)
        });
        let mut slab = Geometry::thrifty(spec, len).filter(|slab| (1..=most).contains(&slab.count));
        let mut needs_one = spec.keeps_slabs;
        loop {
            let least = || core::mem::take(&mut needs_one).then(|| Geometry::holding(spec, 1));
            let slab = slab.take().or_else(least).ok_or(AllocError::OutOfMemory)?;
            match self.add_slab(supply, slab, most, claimed, flags) {
                Err(AllocError::OutOfMemory) => {}
                added => return added,
            }
        }
    }

    /// Adds a `slab` to `supply`. If its items must be built, it has at most `most`, and no more
    /// than the limit allows, for a caller that has `claimed` some already.
    #[inline(always)]
    fn add_slab(
        &self,
        supply: &Supply<P>,
        slab: Geometry,
        most: usize,
        claimed: usize,
        flags: AllocFlags,
    ) -> Result<(), AllocError> {
        let (account, mut count) = (&self.record.account, slab.count);
        let extra = if supply.life.is_some() {
            count.min(most).saturating_sub(claimed)
        } else {
            0
        };
        let granted = if extra > 0 {
            account.claim::<P>(self.begin_transit(|| extra))
        } else {
            0
        };
        if supply.life.is_some() {
            count = count.min(most) - extra + granted;
        }
        // Every item that has been built is now either counted or free in the keg.
        let added = if supply.keg.keg.free() == 0 {
            supply.add_slab(slab, count, flags)
        } else {
            Ok(())
        };
        account.settle::<P>(granted, extra);
        added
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
        // SAFETY: the caller gives the items up.
        match unsafe { supply.give(items) }?.next() {
            Some(position) => Err(supply.misfit(items[position])),
            None => Ok(()),
        }
    }

    /// Writes at least one item from the store, the keg or the reserve to the first of `places`,
    /// and returns how many.
    #[inline(always)]
    fn fetch(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        if let Some(store) = self.record.callbacks().store() {
            let grows = !flags.contains(AllocFlags::NO_GROW);
            let count = if grows {
                no_unwind(|| store.import(places, flags.for_hook()))
            } else {
                0
            };
            // SAFETY: a store writes as many places as it says.
            for item in unsafe { keg::items_in(&places[..count.min(places.len())]) } {
                // A free makes its pointer anew from the address.
                item.as_ptr().expose_provenance();
            }
            return if count > 0 {
                Ok(count.min(places.len()))
            } else {
                Err(AllocError::OutOfMemory)
            };
        }
        let taken = self.take_from_keg(places, flags);
        let may_dip = taken.is_err() && flags.contains(AllocFlags::USE_RESERVE);
        if may_dip
            && self
                .reserve()
                .dip::<P>(self.zones.extents(), &mut places[..1])
                > 0
        {
            Ok(1)
        } else {
            taken
        }
    }

    /// [`NamedZone::give_back`] for items whose life here has failed to begin.
    ///
    /// # Safety
    ///
    /// As there.
    #[cold]
    unsafe fn take_back_unbuilt(&self, items: &[Item]) {
        // SAFETY: the caller's promise is the same.
        self.or_fatal(unsafe { self.give_back(items) });
    }

    /// Gives `items`, at most a batch, to the store, or to the reserve and the keg.
    ///
    /// # Safety
    ///
    /// They came from there, and are not used again. With hooks, no lock is held.
    #[inline(always)]
    unsafe fn give_back(&self, items: &[Item]) -> Result<(), BadFree> {
        // SAFETY: the caller gives the items up, to where they came from.
        unsafe {
            match self.record.callbacks().store() {
                _ if items.is_empty() => {}
                Some(store) => no_unwind(|| store.release(items)),
                None => self.give_to_keg(
                    &items[self.reserve().restore::<P>(self.zones.extents(), items)..],
                )?,
            }
        }
        Ok(())
    }
}

impl<P: Platform> AnyZone<P> for NamedZone<'_, P> {
    #[inline]
    fn zones(&self) -> &Zones<P> {
        self.zones
    }

    fn name(&self) -> &'static str {
        self.record.config.name
    }

    #[inline]
    fn line(&self) -> Line<'_> {
        Line {
            slot: self.record.listing.slot(),
            depot: &self.record.depot,
            weight: self.record.weight,
            quota: &self.record.account.quota,
            dear: self.record.has_hooks,
        }
    }

    fn failures(&self) -> &AtomicUsize {
        &self.record.counts.failures
    }

    #[inline]
    fn has_hooks(&self) -> bool {
        self.record.has_hooks
    }

    #[inline]
    fn may_cache(&self) -> bool {
        self.record.account.quota.depth.get() > 0 && self.reserve().lack() == 0
    }

    fn keeps_loose_items(&self) -> bool {
        self.record.account.quota.places.get() > 0
            && self.reserve().lack() == 0
            && !self.record.account.is_over_limit()
    }

    #[inline(never)]
    fn import(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        let account = &self.record.account;
        let claimed = account.claim::<P>(places.len());
        if claimed == 0 {
            return Err(AllocError::LimitReached);
        }
        let mut result = self.fetch(&mut places[..claimed], flags);
        if let (Ok(count), Some(life)) = (result, self.own_life()) {
            // SAFETY: that many places hold items, which nobody else has seen, and no lock is held.
            unsafe {
                let items = keg::items_in(&places[..count]);
                let begun = begin_all(life, items.iter().copied(), flags);
                self.take_back_unbuilt(&items[begun..]);
                result = if begun > 0 {
                    Ok(begun)
                } else {
                    Err(AllocError::InitFailed)
                };
            }
        }
        account.settle::<P>(claimed - result.unwrap_or(0), 0);
        result
    }

    #[inline(never)]
    unsafe fn release(&self, items: &[Item], in_transit: usize) -> Result<(), BadFree> {
        // SAFETY: the caller gives the items up, and with hooks holds no lock.
        unsafe {
            if let Some(life) = self.own_life() {
                items.iter().for_each(|&item| life.end(item));
            }
            self.give_back(items)?;
        }
        // Only now, so that no item is built in the place of one that still exists.
        self.record.account.settle::<P>(items.len(), in_transit);
        Ok(())
    }

    #[inline]
    fn begin_transit(&self, take: impl FnOnce() -> usize) -> usize {
        self.record.account.begin_transit::<P>(take)
    }
}
