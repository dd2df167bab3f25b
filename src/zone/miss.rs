//! A miss, from the top down: this CPU's bucket, the depot, and then the zone's supply.

use super::{AllocError, AllocFlags, Zones};
use crate::cache::Line;
use crate::keg::{self, Item, Place};
use crate::platform::sync::{self, AtomicUsize};
use crate::platform::{Fault, Platform};
use crate::policy::HANDFUL;

/// A size class or a named zone.
///
/// Items move between a bucket and the supply in place, under the port's lock. A hook may not run
/// there, so a zone with hooks moves a handful at a time by way of the stack. Those are *in transit*:
/// neither in use nor in any cache.
pub(crate) trait AnyZone<P: Platform> {
    /// All the heap's zones.
    fn zones(&self) -> &Zones<P>;

    /// Its name.
    fn name(&self) -> &'static str;

    /// Its place in the caches.
    fn line(&self) -> Line<'_>;

    /// Its count of failed requests.
    fn failures(&self) -> &AtomicUsize;

    /// Whether [`AnyZone::import`] or [`AnyZone::release`] may run a hook.
    fn has_hooks(&self) -> bool;

    /// Whether it may use CPUs' buckets just now.
    fn may_cache(&self) -> bool;

    /// Whether an item that is freed past the buckets should wait in the depot.
    fn keeps_loose_items(&self) -> bool;

    /// Brings new items into the zone: writes at least one to the first of `places`, which are at
    /// most a batch, and returns how many. It takes no port's lock unless it may use the reserve.
    fn import(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError>;

    /// Sends `items`, at most a batch, out of the zone, and ends the transit of `in_transit`.
    ///
    /// # Safety
    ///
    /// They are this zone's, and are not used again. With hooks, no lock is held.
    unsafe fn release(&self, items: &[Item], in_transit: usize) -> Result<(), Fault>;

    /// Counts as in transit the items that `take` says it has taken, and returns how many.
    fn begin_transit(&self, take: impl FnOnce() -> usize) -> usize;

    /// Serves a request that missed.
    fn take(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let (zones, line) = (self.zones(), self.line());
        let may_tidy = !flags.contains(AllocFlags::NO_RECLAIM);
        let mut want = 1;
        if self.may_cache()
            && !line.depot.rests()
            && let Some(mut cache) = zones.caches.enter()
        {
            // The hit may have missed only because the port was closed or busy.
            let mut item = cache.pop(&line);
            if item.is_none() {
                if may_tidy {
                    cache.adapt(&line, false);
                    want = cache.transfer(&line);
                }
                cache.refill(&line);
                item = cache.pop(&line);
            }
            if item.is_none() && !self.has_hooks() {
                let import =
                    |places: &mut [Place]| self.import(places, flags - AllocFlags::USE_RESERVE);
                // SAFETY: an import writes as many of this zone's items as it says.
                unsafe { cache.fill(&line, |places| import(places).unwrap_or(0)) };
                item = cache.pop(&line);
            }
            let evicted = cache.evicted;
            drop(cache);
            if evicted {
                zones.settle();
            }
            if let Some(item) = item {
                return Ok(item);
            }
        } else if may_tidy {
            zones.answer();
        }
        if self.has_hooks() && want > 1 {
            self.take_and_stock(want.min(HANDFUL), flags)
        } else {
            self.take_uncached(flags)
        }
    }

    /// Takes one item from the depot or the supply, and spends no memory on buckets.
    #[inline(never)]
    fn take_uncached(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let (depot, mut place) = (self.line().depot, [Place::uninit()]);
        if depot.len() == 0 || depot.lock::<P>(self.zones().extents()).withdraw(&mut place) == 0 {
            self.import(&mut place, flags)?;
        }
        // SAFETY: one or the other has written the place.
        Ok(unsafe { place[0].assume_init() })
    }

    /// Imports up to `want` items with no lock held: one for the caller, the rest for its bucket.
    #[inline(never)]
    fn take_and_stock(&self, want: usize, flags: AllocFlags) -> Result<Item, AllocError> {
        let mut places = [Place::uninit(); HANDFUL];
        self.begin_transit(|| want);
        let imported = self.import(&mut places[..want], flags);
        // SAFETY: an import writes as many places as it says.
        let items = unsafe { keg::items_in(&places[..imported.unwrap_or(0)]) };
        let mut rest = &items[..items.len().saturating_sub(1)];
        if let Some(cache) = self.zones().caches.enter() {
            let stocked = rest
                .iter()
                .take_while(|&&item| cache.push(&self.line(), item));
            rest = &rest[stocked.count()..];
        }
        // SAFETY: nobody has seen what did not fit the bucket, and no lock is held.
        self.or_fatal(unsafe { self.release(rest, want) });
        imported.map(|count| items[count - 1])
    }

    /// Takes back an item that missed. This never fails and needs no memory.
    ///
    /// # Safety
    ///
    /// `item` is a live item of this zone, and is not used again.
    unsafe fn put(&self, item: Item) {
        let (zones, line) = (self.zones(), self.line());
        let mut cached = false;
        if self.may_cache()
            && !line.depot.rests()
            && let Some(mut cache) = zones.caches.enter()
        {
            let (mut leaving, mut count, mut released) = ([Place::uninit(); HANDFUL], 0, Ok(()));
            cached = cache.push(&line, item) || {
                cache.adapt(&line, true);
                cache.push(&line, item)
            };
            if !cached {
                cache.spill(&line, |items| {
                    if !self.has_hooks() {
                        // SAFETY: the bucket gives up these items, which are this zone's.
                        released = unsafe { self.release(items, 0) };
                        return items.len();
                    }
                    let copies = leaving.iter_mut().zip(items);
                    count = self
                        .begin_transit(|| copies.map(|(place, &item)| place.write(item)).count());
                    count
                });
                cached = cache.push(&line, item);
            }
            let evicted = cache.evicted;
            drop(cache);
            if count > 0 {
                // SAFETY: the bucket gave up these items, and its lock is open now.
                released = unsafe { self.release(keg::items_in(&leaving[..count]), count) };
            }
            self.or_fatal(released);
            if evicted {
                zones.settle();
            }
        } else {
            zones.answer();
        }
        let deposit = || {
            let capacity = zones.caches.capacity(&line);
            line.depot
                .lock::<P>(zones.extents())
                .deposit(&[item], capacity, line.quota)
        };
        if !(cached || (self.keeps_loose_items() && deposit() > 0)) {
            // SAFETY: the caller gives the item up.
            unsafe { self.put_uncached(item) };
        }
    }

    /// Sends an item straight out of the zone.
    ///
    /// # Safety
    ///
    /// As for [`AnyZone::put`], and no lock is held.
    unsafe fn put_uncached(&self, item: Item) {
        // SAFETY: the caller gives the item up, and holds no lock.
        self.or_fatal(unsafe { self.release(&[item], 0) });
    }

    /// Sends up to `count` items from the depot out of the zone, and says whether there were any.
    #[inline(never)]
    fn drain(&self, count: usize) -> bool {
        let (depot, extents) = (self.line().depot, self.zones().extents());
        let (mut places, mut left) = ([Place::uninit(); HANDFUL], count);
        while left > 0 {
            let few = &mut places[..left.min(HANDFUL)];
            let taken = self.begin_transit(|| depot.lock::<P>(extents).withdraw(few));
            if taken == 0 {
                break;
            }
            left -= taken;
            // SAFETY: the depot has written that many items and given them up, and no lock is held.
            self.or_fatal(unsafe { self.release(keg::items_in(&places[..taken]), taken) });
        }
        left < count
    }

    /// Counts a request that missed, if the feature is on.
    #[inline]
    fn count_request(&self) {
        if cfg!(feature = "count-requests") {
            self.line()
                .depot
                .lock::<P>(self.zones().extents())
                .count_requests(1);
        }
    }

    /// Counts a request that failed.
    fn count_failure(&self) {
        sync::add::<P>(self.failures(), 1);
    }

    /// Stops at the fatal hook if `result` is a fault. No lock is held.
    #[inline]
    fn or_fatal(&self, result: Result<(), Fault>) {
        if let Err(fault) = result {
            P::fatal(&fault.in_zone(self.name()));
        }
    }
}
