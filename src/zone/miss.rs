//! A miss, from the top down: this CPU's bucket, the depot, and then the zone's supply.

use super::{AllocError, AllocFlags, Zones};
use crate::cache::Line;
use crate::keg::{self, Item, Place};
use crate::platform::Platform;
use crate::platform::fault::BadFree;
use crate::platform::guard::Access;
use crate::platform::sync::{self, AtomicUsize};
use crate::policy::HANDFUL;

/// What a visit to this CPU's cache leaves to be done once its lock is open.
#[derive(Default)]
pub(crate) struct Miss {
    /// The cache was entered, which shows that no other CPU has asked it to flush.
    pub(super) entered: bool,
    /// Whole buckets have gone to their depots.
    pub(super) evicted: bool,
    /// How many items to import for the bucket, in a zone with hooks.
    want: usize,
}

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

    /// Whether a freed item that finds no room in a bucket should go to the depot, and not out of
    /// the zone.
    fn keeps_loose_items(&self) -> bool;

    /// Brings new items into the zone: writes at least one to the first of `places`, which are at
    /// most a batch, and returns how many. It takes no port's lock.
    fn import(&self, places: &mut [Place], flags: AllocFlags) -> Result<usize, AllocError>;

    /// Sends `items`, at most a batch, out of the zone, and takes `in_transit` off the count of
    /// items in transit.
    ///
    /// # Safety
    ///
    /// They are this zone's, and are not used again. With hooks, no lock is held.
    unsafe fn release(&self, items: &[Item], in_transit: usize) -> Result<(), BadFree>;

    /// Frees the slabs that `release` has left unused, if the zone does so without a reclaim. No
    /// lock is held.
    fn after_release(&self) {}

    /// Counts as in transit the items that `take` says it has taken, and returns how many.
    fn begin_transit(&self, take: impl FnOnce() -> usize) -> usize;

    /// Serves a request that missed: from this CPU's bucket once that is refilled, and otherwise
    /// past it.
    #[inline(always)]
    fn take(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let mut miss = Miss::default();
        let item = self.take_cached(flags, &mut miss);
        if !flags.contains(AllocFlags::NO_RECLAIM) {
            self.zones().tidy(&miss);
        }
        match item {
            Some(item) => Ok(item),
            None if self.has_hooks() && miss.want > 1 => self.take_and_stock(miss.want, flags),
            None => self.take_uncached(flags),
        }
    }

    /// Whether this miss should go past this CPU's cache.
    #[inline(always)]
    fn skips_cache(&self) -> bool {
        !P::Guard::HAS_PORTS || !self.may_cache() || self.line().depot.rests()
    }

    /// Refills this CPU's bucket, from the depot or else in place from the supply, and takes an item.
    #[inline(never)]
    fn take_cached(&self, flags: AllocFlags, miss: &mut Miss) -> Option<Item> {
        if self.skips_cache() {
            return None;
        }
        let (mut entered, line) = (self.zones().caches.enter(), self.line());
        let cache = entered.as_mut()?;
        miss.entered = true;
        // The hit may have missed only because the port was closed or busy.
        if cache.is_empty(&line) && !flags.contains(AllocFlags::NO_RECLAIM) {
            cache.adapt(&line, false);
            (miss.evicted, miss.want) = (cache.evicted, cache.transfer(&line).min(HANDFUL));
        }
        // SAFETY: the depot and an import each write as many of this zone's items as they say.
        unsafe {
            cache.fill(&line, |places| {
                match line.depot.refill::<P>(self.zones().extents(), places) {
                    0 if !self.has_hooks() => self
                        .import(places, flags - AllocFlags::USE_RESERVE)
                        .unwrap_or(0),
                    count => count,
                }
            });
        }
        cache.pop(&line)
    }

    /// Takes one item from the depot or the supply, and spends no memory on buckets.
    #[inline(never)]
    fn take_uncached(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let (depot, mut place) = (self.line().depot, [Place::uninit()]);
        if depot.len() == 0 || depot.lock::<P>(self.zones().extents()).withdraw(&mut place) == 0 {
            self.import(&mut place, flags)?;
        }
        // SAFETY: either `withdraw` returned 1 or `import` succeeded, and each of those writes the
        // place.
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
    #[inline(always)]
    unsafe fn put(&self, item: Item) {
        let mut miss = Miss::default();
        // SAFETY: the caller gives the item up, and only one of these takes it.
        unsafe {
            if !self.put_cached(item, &mut miss) && !self.deposit(item) {
                self.put_uncached(item);
            }
        }
        self.after_release();
        self.zones().tidy(&miss);
    }

    /// Makes room in this CPU's bucket, by deepening it or else by spilling some of it, and puts
    /// `item` there. Says whether it did.
    ///
    /// # Safety
    ///
    /// As for [`AnyZone::put`], if it did.
    #[inline(never)]
    unsafe fn put_cached(&self, item: Item, miss: &mut Miss) -> bool {
        if self.skips_cache() {
            return false;
        }
        let mut entered = self.zones().caches.enter();
        let Some(cache) = &mut entered else {
            return false;
        };
        miss.entered = true;
        let (line, mut leaving, mut count, mut released) =
            (self.line(), [Place::uninit(); HANDFUL], 0, Ok(()));
        if cache.is_full(&line) {
            // A bucket that is both full and empty does not exist, so this CPU has not allocated
            // from the zone lately. If there are others, the item probably came from one of them,
            // and reusing it here would share a cache line with the CPU that has its neighbours.
            // So this one item bypasses the new bucket.
            let had_no_bucket = cache.is_empty(&line);
            cache.adapt(&line, true);
            miss.evicted = cache.evicted;
            if had_no_bucket && self.zones().caches.pressure().cpus > 1 {
                return false;
            }
        }
        cache.spill(
            &line,
            #[inline(always)]
            |items| {
                if self.has_hooks() {
                    let copies = leaving.iter_mut().zip(items);
                    count = self
                        .begin_transit(|| copies.map(|(place, &item)| place.write(item)).count());
                    return count;
                }
                // SAFETY: the bucket gives up these items, which are this zone's.
                released = unsafe { self.release(items, 0) };
                items.len()
            },
        );
        let cached = cache.push(&line, item);
        drop(entered);
        if count > 0 {
            // SAFETY: the bucket gave up these items, and its lock is open now.
            released = unsafe { self.release(keg::items_in(&leaving[..count]), count) };
        }
        self.or_fatal(released);
        cached
    }

    /// Puts `item` in the depot, if the zone keeps such items, and says whether it did.
    ///
    /// # Safety
    ///
    /// As for [`AnyZone::put`], if it did.
    #[inline]
    unsafe fn deposit(&self, item: Item) -> bool {
        let (caches, line) = (&self.zones().caches, self.line());
        self.keeps_loose_items()
            && line.depot.lock::<P>(&caches.extents).deposit(
                &[item],
                caches.capacity(&line),
                line.quota,
            ) > 0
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
        self.drain_inline(count)
    }

    /// [`AnyZone::drain`] without a frame of its own, for a caller that is deep in the stack.
    #[inline(always)]
    fn drain_inline(&self, count: usize) -> bool {
        let (depot, extents) = (self.line().depot, self.zones().extents());
        let (mut places, mut left) = ([Place::uninit(); HANDFUL / 2], count);
        while left > 0 {
            let few = &mut places[..left.min(HANDFUL / 2)];
            let taken = self
                .begin_transit(|| depot.lock::<P>(extents).withdraw(few))
                .min(few.len());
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
    fn or_fatal(&self, result: Result<(), BadFree>) {
        if let Err(fault) = result {
            fault.report::<P>(self.name());
        }
    }
}
