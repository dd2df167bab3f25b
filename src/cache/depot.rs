//! A zone's depot: the buckets that all CPUs share.

// These atomics publish no other data, so loom does not model them.
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32};

use super::bucket::{Bucket, BucketList, Label};
use crate::extent::Extents;
use crate::keg::{Item, Place};
use crate::platform::Platform;
use crate::platform::lock::{Lock, Locked};
use crate::platform::sync::{Gauge, Ordering};
use crate::policy::{BACKOFF, BATCH, BUSY};

/// The places for items that a zone's caches may have.
///
/// Buckets are checked against it under the depot's lock. So whoever lowers it and then takes that
/// lock sees every bucket that was made under the old quota.
pub(crate) struct Quota {
    /// In one CPU's bucket.
    pub(crate) depth: Gauge,
    /// In all CPUs' buckets, together with the items in the depot.
    pub(crate) places: Gauge,
}

impl Quota {
    /// No bound.
    pub(crate) const fn unlimited() -> Self {
        Self {
            depth: Gauge::new(usize::MAX),
            places: Gauge::new(usize::MAX),
        }
    }
}

/// What a depot's lock guards.
pub(super) struct State {
    /// Buckets with at least one item.
    pub(super) full: BucketList,
    /// Buckets with none.
    pub(super) empty: BucketList,
    /// Places in the CPUs' buckets.
    lent: u32,
    /// The fewest items that the depot has held since the last trim. That many were never needed,
    /// so the next trim frees them.
    surplus: u32,
    /// Times that a CPU came for items or brought some, wrapping.
    trips: usize,
    /// Requests, but for the hits of buckets that CPUs still have, wrapping.
    requests: usize,
}

// SAFETY: the buckets are the heap's memory, used only through this value.
unsafe impl Send for State {}

/// One zone's shared cache. A size class's may move, so nothing points at it.
#[repr(align(64))]
pub(crate) struct Depot {
    /// The buckets.
    state: Lock<State>,
    /// The items in them.
    len: Gauge,
    /// It may have empty buckets. Written under the lock. Relaxed: a stale value only puts off
    /// freeing them.
    has_empty: AtomicBool,
    /// How many reasons there are why no CPU may have a bucket. Once it reaches its maximum, it
    /// stays there. Relaxed: it is written, and tested before a bucket is lent, under the lock.
    bars: AtomicU16,
    /// Misses that are still to bypass the cache. Relaxed, and under no lock: a lost update only
    /// changes the length of a rest.
    rest: AtomicU8,
    /// The zone counts as busy if its rest ends before the caches' clock reaches this. Relaxed, and
    /// under no lock: it only steers a heuristic.
    busy_until: AtomicU32,
}

impl Depot {
    /// An empty depot, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            state: Lock::new(State {
                full: BucketList::new(),
                empty: BucketList::new(),
                lent: 0,
                surplus: 0,
                trips: 0,
                requests: 0,
            }),
            len: Gauge::new(0),
            has_empty: AtomicBool::new(false),
            bars: AtomicU16::new(0),
            rest: AtomicU8::new(0),
            busy_until: AtomicU32::new(0),
        }
    }

    /// The items that it holds.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.get()
    }

    /// Says whether the zone is resting, and if so counts one miss off its rest. A zone rests after
    /// it has been refused a bucket, or has lost one: its next [`BACKOFF`] misses bypass the cache.
    #[inline]
    pub(crate) fn rests(&self) -> bool {
        let Some(left) = self.rest.load(Ordering::Relaxed).checked_sub(1) else {
            return false;
        };
        self.rest.store(left, Ordering::Relaxed);
        true
    }

    /// Begins the zone's rest at the time `now`.
    pub(super) fn rest(&self, now: u32) {
        self.rest.store(BACKOFF, Ordering::Relaxed);
        self.busy_until
            .store(now.wrapping_add(BUSY), Ordering::Relaxed);
    }

    /// Whether the zone, which is not resting, has got through its last rest quickly, by `now`.
    pub(super) fn is_busy(&self, now: u32) -> bool {
        (1..=BUSY).contains(&self.busy_until.load(Ordering::Relaxed).wrapping_sub(now))
    }

    /// Whether no CPU may have a bucket.
    pub(crate) fn is_barred(&self) -> bool {
        self.bars.load(Ordering::Relaxed) > 0
    }

    /// Adds a reason why no CPU may have a bucket, or with `-1` takes one away.
    pub(crate) fn bar<P: Platform>(&self, change: i16) {
        let _locked = self.state.lock::<P>();
        let bars = self.bars.load(Ordering::Relaxed);
        if bars < u16::MAX {
            self.bars
                .store(bars.saturating_add_signed(change), Ordering::Relaxed);
        }
    }

    /// Ends the zone's rest.
    pub(crate) fn wake(&self) {
        self.rest.store(0, Ordering::Relaxed);
    }

    /// Takes the lock. The buckets come from `extents`, the same on every call.
    #[inline]
    pub(crate) fn lock<'a, P: Platform>(&'a self, extents: &'a Extents) -> LockedDepot<'a, P> {
        LockedDepot {
            depot: self,
            extents,
            state: self.state.lock(),
        }
    }

    /// Moves items to the first of `places` in a CPU's bucket, and returns how many.
    #[inline(never)]
    pub(crate) fn refill<P: Platform>(&self, extents: &Extents, places: &mut [Place]) -> usize {
        let mut depot = self.lock::<P>(extents);
        depot.count_trip();
        if self.len() == 0 {
            0
        } else {
            depot.withdraw(places)
        }
    }

    /// [`LockedDepot::deposit`], for `items` from a CPU's bucket.
    #[inline(never)]
    pub(super) fn spill<P: Platform>(
        &self,
        extents: &Extents,
        items: &[Item],
        capacity: usize,
        quota: &Quota,
    ) -> usize {
        let mut depot = self.lock::<P>(extents);
        depot.count_trip();
        if capacity == 0 {
            0
        } else {
            depot.deposit(items, capacity, quota)
        }
    }

    /// Frees the empty buckets, which came from `extents`, and says whether there were any.
    pub(crate) fn free_empty_buckets<P: Platform>(&self, extents: &Extents) -> bool {
        if !self.has_empty.load(Ordering::Relaxed) {
            return false;
        }
        let mut state = self.state.lock::<P>();
        let mut empty = core::mem::replace(&mut state.empty, BucketList::new());
        self.has_empty.store(false, Ordering::Relaxed);
        drop(state);
        while let Some(bucket) = empty.pop() {
            bucket.free::<P>(extents);
        }
        true
    }
}

/// A depot whose lock is held.
pub(crate) struct LockedDepot<'a, P: Platform> {
    /// The depot.
    depot: &'a Depot,
    /// Where its buckets come from.
    extents: &'a Extents,
    /// What the lock guards.
    pub(super) state: Locked<'a, State, P>,
}

impl<P: Platform> LockedDepot<'_, P> {
    /// Moves items to the first of `places`, and returns how many.
    pub(crate) fn withdraw(&mut self, places: &mut [Place]) -> usize {
        let mut taken = 0;
        while taken < places.len()
            && let Some(mut bucket) = self.state.full.pop()
        {
            taken += bucket.take_newest(&mut places[taken..]);
            match bucket.len() {
                // A bucket with a weight was evicted from a CPU. Only those that the depot made
                // itself are kept when empty, so it never has more than it has needed.
                0 if bucket.label().weight > 0 => bucket.free::<P>(self.extents),
                0 => {
                    self.state.empty.push(bucket);
                    self.depot.has_empty.store(true, Ordering::Relaxed);
                }
                _ => self.state.full.push(bucket),
            }
        }
        self.depot.len.sub(taken);
        self.state.surplus = self.state.surplus.min(self.depot.len() as u32);
        taken
    }

    /// Takes the first of `items`, at most a batch, as far as its `capacity`, the `quota` and
    /// memory for buckets allow. Returns how many. It needs no memory to hold as many as it has
    /// held before, until its empty buckets are freed.
    pub(crate) fn deposit(&mut self, items: &[Item], capacity: usize, quota: &Quota) -> usize {
        let room = capacity
            .saturating_sub(self.depot.len())
            .min(self.spare_places(quota));
        let (items, mut taken) = (&items[..items.len().min(room)], 0);
        loop {
            if let Some(bucket) = self.state.full.first() {
                taken += bucket.append(items.get(taken..).unwrap_or_default());
            }
            if taken == items.len() {
                break;
            }
            let new = || Bucket::new::<P>(self.extents, capacity.min(BATCH), Label::DEPOT);
            let Some(bucket) = self.state.empty.pop().or_else(new) else {
                break;
            };
            self.state.full.push(bucket);
        }
        self.depot.len.add(taken);
        taken
    }

    /// How many more places the zone's caches may have.
    fn spare_places(&self, quota: &Quota) -> usize {
        quota
            .places
            .get()
            .saturating_sub(self.depot.len() + self.lent())
    }

    /// Lets a CPU's bucket of `depth` places have `extra` more, if the `quota` allows.
    pub(super) fn lend(&mut self, depth: usize, extra: usize, quota: &Quota) -> bool {
        let allowed = !self.depot.is_barred()
            && depth + extra <= quota.depth.get()
            && extra <= self.spare_places(quota);
        if allowed {
            self.state.lent += extra as u32;
        }
        allowed
    }

    /// Undoes [`LockedDepot::lend`] for `places`.
    pub(super) fn unlend(&mut self, places: usize) {
        self.state.lent -= places as u32;
    }

    /// Takes over a CPU's whole `bucket`. This needs no memory.
    pub(super) fn receive(&mut self, bucket: Bucket) {
        self.unlend(bucket.depth());
        self.depot.len.add(bucket.len());
        if bucket.len() == 0 {
            bucket.free::<P>(self.extents);
        } else {
            self.state.full.push(bucket);
        }
    }

    /// The places in CPUs' buckets.
    pub(crate) fn lent(&self) -> usize {
        self.state.lent as usize
    }

    /// The items that have not been needed since the last call.
    pub(crate) fn take_surplus(&mut self) -> usize {
        core::mem::replace(&mut self.state.surplus, self.depot.len() as u32) as usize
    }

    /// Counts a visit by a CPU's bucket.
    fn count_trip(&mut self) {
        self.state.trips = self.state.trips.wrapping_add(1);
    }

    /// Counts `requests` that are not in any slot's count: misses, and the hits of evicted buckets.
    pub(crate) fn count_requests(&mut self, requests: usize) {
        self.state.requests = self.state.requests.wrapping_add(requests);
    }

    /// The trips and the requests that have been counted.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.state.trips, self.state.requests)
    }
}
