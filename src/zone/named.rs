//! A named zone: its parts, and the requests that miss its buckets.
//!
//! Its limits are in `limit.rs`, the way that items come and go in `traffic.rs`, and the growth of
//! its keg in `growth.rs`.

use core::alloc::Layout;

use super::reserve::Chore;
use super::supply::Supply;
use super::{AllocError, AllocFlags, AnyZone, Record, ZoneFlags, Zones};
use crate::cache::{Line, Reach};
use crate::extent::{Extents, PAGE};
use crate::keg::{Geometry, Item, KegRef, NAMED, Place, Spec};
use crate::platform::Platform;
use crate::platform::fault::BadFree;
use crate::platform::sync::AtomicUsize;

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
    /// The memory that its keg takes from: the heap's, or that of the zone's own source.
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

    /// The least free range that lets the zone grow: one for an item, or for a slab if the zone
    /// `must_stock` its keg or never has singles. A cache zone takes no memory, and has `None`.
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

    /// Tries a request again, without spending memory on a bucket.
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
        // After the limit has been lowered, the excess may be free items that a pinned CPU has only
        // now flushed to the depot. They must leave before the zone is judged to be full.
        if self.record.account.is_over_limit() && may_tidy {
            self.zones.answer();
            self.drain(usize::MAX);
            self.zones.stir();
        }
        if self.record.account.is_over_limit() {
            return Err(AllocError::LimitReached);
        }
        // A reserve that has been dipped into is refilled before an ordinary request gets a new item.
        let was_whole = self.reserve().lack() == 0;
        if !was_whole
            && may_tidy
            && !flags.contains(AllocFlags::USE_RESERVE)
            && self.record.depot.len() == 0
        {
            self.tend_reserve(Chore::Refill, flags)?;
        }
        let item = take(self, flags);
        // Any other outcome may have left free items in the keg, for a reclaim to find.
        if !matches!(
            item,
            Err(AllocError::OutOfMemory | AllocError::LimitReached)
        ) {
            self.zones.stir();
        }
        if was_whole && self.reserve().lack() > 0 {
            self.tend_reserve(Chore::BypassBuckets, flags)?;
        }
        item
    }

    /// Takes back an item that missed.
    ///
    /// # Safety
    ///
    /// `item` is a live item of this zone, and is not used again.
    pub(crate) unsafe fn free(&self, item: Item) {
        // SAFETY: the caller gives up a live item of this zone.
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

    /// Whether secondary zones use its keg.
    pub(crate) fn has_secondaries(&self) -> bool {
        (self.zones.registry).has_secondaries::<P>(self.record.keg_record())
    }

    /// Runs `work` on each zone that uses this one's keg.
    #[inline(always)]
    pub(crate) fn for_each_on_keg(&self, mut work: impl FnMut(&NamedZone<P>)) {
        let keg = self.record.keg_record();
        let mut zones = self.has_secondaries().then(|| self.zones.named_zones());
        // One loop serves both cases, so that `work` is compiled once.
        let mut own = zones.is_none().then(|| self.zones.named(self.record));
        while let Some(zone) = own.take().or_else(|| zones.as_mut()?.advance()) {
            if core::ptr::eq(zone.record.keg_record(), keg) {
                work(&zone);
            }
        }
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

    #[inline(always)]
    fn import(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError> {
        self.bring_in(places, flags)
    }

    #[inline(always)]
    unsafe fn release(&self, items: &[Item], in_transit: usize) -> Result<(), BadFree> {
        // SAFETY: the caller gives up items of this zone, and with hooks holds no lock. Being the
        // zone's, they have begun its life cycle.
        unsafe { self.send_out(items, true, in_transit) }
    }

    #[inline]
    fn begin_transit(&self, take: impl FnOnce() -> usize) -> usize {
        self.record.account.begin_transit::<P>(take)
    }
}
