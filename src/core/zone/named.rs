//! A named zone's requests that miss, and its limits. Where its items come from is in `supply.rs`.

use super::{AllocError, AllocFlags, FEW_PLACES, HANDFUL, NO_ITEMS, Record, Zones, written};
use crate::core::arena::{BATCH, Item, Place};
use crate::core::bucket::{Caching, MIN_DEPTH, Reach, Spilled};
use crate::core::size_class::QUANTUM;
use crate::platform::fault::BadFree;
use crate::platform::guard::{Access, Cpus};
use crate::platform::lock::PATIENCE;
use crate::platform::{FaultKind, Platform, sync};

/// What a cache zone's item counts as at most, in bytes, since it is not the heap's memory.
const FOREIGN_SIZE: usize = 256;
/// A bucket holds at most this part of its zone's limit, and of its maximum cached.
const LIMIT_PARTS: usize = 8;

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
    /// The caches of its heap.
    #[inline]
    pub(crate) fn cpus(&self) -> &Cpus {
        &self.zones.caches.cpus
    }

    /// Its name.
    pub(crate) fn name(&self) -> &'static str {
        self.record.config.name
    }

    /// Counts a request that missed, if the feature is on.
    #[inline]
    pub(crate) fn count_request(&self) {
        self.record.depot.count_requests::<P>(1);
    }

    /// Counts a request that failed.
    pub(crate) fn count_failure(&self) {
        sync::add::<P>(&self.record.failures, 1);
    }

    /// What an item counts as against the share.
    fn weight(&self) -> usize {
        match self.record.stride {
            0 => self.record.config.size.clamp(QUANTUM, FOREIGN_SIZE),
            stride => stride,
        }
    }

    /// How the caches see it. Its buckets grow with the items that it has, so a small zone is cheap.
    #[inline(never)]
    fn caching(&self) -> Caching<'a> {
        let record = self.record;
        let (limit, max_cached) = (record.limit.get(), record.max_cached.get());
        let max_depth = if record.at_limit.get() != 0 || self.reserve_lack() > 0 {
            0
        } else {
            let by_share = self.zones.caches.share.depth(self.weight());
            by_share.min(limit.min(max_cached) / LIMIT_PARTS) & !1
        };
        let by_items = record.items.get().min(max_depth).next_power_of_two();
        Caching {
            slot: record.slot(),
            depot: &record.depot,
            depth: by_items.max(MIN_DEPTH).min(max_depth),
            max_depth,
            max_cached,
        }
    }

    /// The most items in its depot. It keeps none that the reserve lacks or the limit forbids.
    fn capacity(&self) -> usize {
        let record = self.record;
        if self.reserve_lack() > 0 || record.items.get() > record.limit.get() {
            return 0;
        }
        let by_share = self
            .zones
            .caches
            .share
            .capacity(self.weight(), record.has_hooks);
        // Even a full heap keeps a few items that hooks have built. A shortage takes them.
        by_share.max(if record.has_hooks { MIN_DEPTH } else { 0 })
    }

    /// Serves a request that missed: from this CPU's bucket, the depot, or else its supply.
    #[inline(never)]
    pub(crate) fn alloc(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let mut vacant = 1;
        let note_room = |places: &mut [Place]| {
            vacant = places.len();
            0
        };
        // SAFETY: nothing is imported under the guard, where no hook may run.
        match unsafe { self.zones.caches.refill(&self.caching(), note_room) } {
            Some(item) => Ok(item),
            None => self.take(&mut { NO_ITEMS }[..vacant.clamp(1, HANDFUL)], flags),
        }
    }

    /// Takes an item from the depot, or else imports just one.
    #[inline(always)]
    pub(crate) fn take_one(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        self.take(&mut [Place::uninit()], flags)
    }

    /// Takes an item from the depot, or else imports some through `places` and caches all but one.
    #[inline(never)]
    fn take(&self, places: &mut [Place], flags: AllocFlags) -> Result<Item, AllocError> {
        let record = self.record;
        // What cannot be cached goes back through `fini`, which such a request may not run.
        let is_hurried = flags.contains(AllocFlags::NO_RECLAIM) && record.has_hooks;
        let wanted = {
            let mut depot = record.depot.lock::<P>(self.cpus());
            let (items, limit) = (record.items.get(), record.limit.get());
            let in_use = items - record.depot.len.get();
            if in_use >= limit {
                record.at_limit.set(1);
                return Err(AllocError::LimitReached);
            } else if items <= limit && in_use < limit - limit / 4 {
                record.at_limit.set(0);
            }
            if depot.take(&mut places[..1]) == 1 {
                // SAFETY: the depot has written it.
                return Ok(unsafe { places[0].assume_init() });
            }
            let room = limit.saturating_sub(items + record.leaving.get());
            if room == 0 {
                return Err(AllocError::LimitReached);
            }
            // A zone imports at most half as many again as it has.
            let wanted = if is_hurried {
                1
            } else {
                places.len().min(items / 2)
            };
            let wanted = wanted.clamp(1, room);
            record.items.add(wanted);
            record.depot.claimed.add(wanted - 1);
            wanted
        };
        let imported = self.import(&mut places[..wanted], flags);
        // SAFETY: `import` has written that many, and they are ours.
        let items = unsafe { written(places, imported.unwrap_or(0)) };
        let extra = items.get(1..).unwrap_or(&[]);
        // SAFETY: each of the others goes to the bucket, or else is released.
        unsafe {
            let kept = if extra.is_empty() {
                0
            } else {
                self.zones.caches.keep(&self.caching(), extra)
            };
            if wanted > 1 || items.is_empty() {
                let _depot = record.depot.lock::<P>(self.cpus());
                record.depot.claimed.sub(wanted - 1);
                record.items.sub(wanted - items.len());
                self.count_leaving(extra.len() - kept);
            }
            self.release(&extra[..extra.len() - kept]);
        }
        imported.map(|_| items[0])
    }

    /// Takes back an item that missed: to this CPU's bucket, the depot, or else its supply.
    ///
    /// # Safety
    ///
    /// `item` is a live item of this zone, and is not used again.
    #[inline(never)]
    pub(crate) unsafe fn free(&self, item: Item) {
        let (caches, caching, capacity) = (&self.zones.caches, self.caching(), self.capacity());
        let twice = || BadFree(FaultKind::DoubleFree, item.addr().get()).report::<P>(self.name());
        if (self.record.keg_record().stock.depot()).is_newest::<P>(self.cpus(), item) {
            twice();
        }
        // The items wait here until the guard is left, since no hook may run under it.
        let (mut leaving, mut count) = (NO_ITEMS, 0);
        let mut overflow = |items: &[Item]| {
            (leaving.iter_mut().zip(items)).for_each(|(place, &item)| _ = place.write(item));
            count = items.len();
        };
        // SAFETY: the caller gives up the item, and the bucket those that overflow.
        unsafe {
            match caches.spill(&caching, capacity, item, HANDFUL, &mut overflow) {
                Spilled::Cached => {}
                Spilled::Refused if !self.record.depot.is_newest::<P>(self.cpus(), item) => {
                    if caches.deposit(&caching, capacity, &[item]) == 0 {
                        overflow(&[item]);
                    }
                }
                _ => twice(),
            }
            if count > 0 {
                self.uncount(count);
                self.release(written(&leaving, count));
            }
        }
    }

    /// Stops counting `count` items that the caller is about to release.
    pub(crate) fn uncount(&self, count: usize) {
        let _depot = self.record.depot.lock::<P>(self.cpus());
        self.count_leaving(count);
    }

    /// The same, for a caller that holds the depot's lock. They count against the limit until then.
    fn count_leaving(&self, count: usize) {
        let record = self.record;
        // After a bad free, which the keg is about to report, there may be fewer.
        record.items.set(record.items.get().saturating_sub(count));
        record.leaving.add(if record.has_hooks { count } else { 0 });
    }

    /// Releases up to `most` items from its depot.
    #[inline(never)]
    pub(crate) fn drain(&self, most: usize) {
        let (record, mut items) = (self.record, FEW_PLACES);
        let mut left = most.min(record.depot.len.get());
        while left > 0
            && let mut depot = record.depot.lock::<P>(self.cpus())
            && let count @ 1.. = depot.take(&mut items[..left.min(FEW_PLACES.len())])
        {
            // Both counts change at once, so that a zone being destroyed never sees these as in use.
            self.count_leaving(count);
            drop(depot);
            left -= count;
            // SAFETY: the depot has written that many, and given them up.
            unsafe { self.release(written(&items, count)) };
        }
        self.zones.caches.free_spares(&record.depot);
    }

    /// Releases the items whose free was deferred.
    pub(crate) fn release_deferred(&self) {
        let record = self.record;
        if record.deferred.is_empty() {
            return;
        }
        // The list and the count change at once, as in `drain`.
        let depot = record.depot.lock::<P>(self.cpus());
        let items = record.deferred.take::<P>();
        self.count_leaving(items.clone().count());
        drop(depot);
        // SAFETY: each was a live item of this zone, and was given up to the list.
        items.for_each(|item| unsafe { self.release(&[item]) });
    }

    /// Moves its buckets within `reach` to its depot.
    pub(crate) fn flush(&self, reach: Reach) {
        if self.record.depot.claimed.get() > 0 {
            self.zones.caches.flush(Some(self.record.slot()), reach);
        }
    }

    /// Looks for a free item in every cache within reach, since the zone has met its limit.
    pub(crate) fn hunt(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        // An item on its way to a bucket, or in a busy one, is worth another look. The looks are
        // bounded, since the caller may have interrupted the very code that has it.
        let mut looks = if P::Guard::can_seize() {
            PATIENCE / BATCH
        } else {
            0
        };
        loop {
            self.flush(Reach::Others);
            let is_settled = self.record.depot.claimed.get() == 0 && self.record.leaving.get() == 0;
            match self.take_one(flags) {
                Err(AllocError::LimitReached) if !is_settled && looks > 0 => looks -= 1,
                result => return result,
            }
            P::relax();
        }
    }

    /// Changes the maximum of items; `usize::MAX` is none.
    pub(crate) fn set_limit(&self, limit: usize) {
        let (record, depot) = (self.record, self.record.depot.lock::<P>(self.cpus()));
        let is_lower = limit < record.limit.get();
        record.limit.set(limit);
        record.at_limit.set(usize::from(record.items.get() > limit));
        drop(depot);
        if is_lower {
            // A bucket may be too deep for the new limit, or hold items beyond it.
            self.flush(Reach::Others);
            self.drain(record.items.get().saturating_sub(limit));
        }
    }

    /// Changes the maximum of cached items, and empties the caches; `usize::MAX` is none.
    pub(crate) fn set_max_cached(&self, items: usize) {
        let depot = self.record.depot.lock::<P>(self.cpus());
        self.record.max_cached.set(items);
        drop(depot);
        self.flush(Reach::Others);
        self.drain(usize::MAX);
    }

    /// Releases every cached item, and returns how many are in use.
    ///
    /// # Safety
    ///
    /// Nobody but a reclaim or a report is using the zone, and all earlier uses happened before.
    pub(crate) unsafe fn wind_down(&self) -> usize {
        // SAFETY: the caller promises that no CPU is using this zone's buckets.
        unsafe { self.zones.caches.confiscate(self.record.slot()) };
        // A flush on another CPU has finished with this zone once the arena's lock has been held.
        drop(self.zones.caches.arena.lock::<P>());
        self.drain(usize::MAX);
        let _depot = self.record.depot.lock::<P>(self.cpus());
        self.record.items.get()
    }
}
