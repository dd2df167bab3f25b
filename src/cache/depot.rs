//! A zone's depot: the full and empty buckets that all CPUs share, and its count of items.

use super::bucket::{Bucket, BucketList, Label};
use super::limits::Limits;
use crate::extent::Extents;
use crate::keg::{BATCH, Batch, Item};
use crate::platform::Platform;
use crate::platform::lock::Lock;

/// The most items that a depot may hold, and its zone's own limits.
type Bounds<'a> = (usize, Option<&'a Limits>);

/// A depot's figures.
#[derive(Clone, Copy)]
pub(crate) struct DepotStats {
    /// Items that the zone has from its keg or store: in use, in any bucket, or on their way.
    pub(crate) items: usize,
    /// Items in the depot.
    pub(crate) cached: usize,
    /// Places in the CPUs' buckets.
    pub(super) lent: usize,
    /// The fewest items that the depot has held since the last trim. So many were not needed.
    surplus: usize,
    /// Times that a CPU came for items or brought some, wrapping.
    pub(crate) trips: usize,
    /// Requests that failed, wrapping.
    pub(crate) failures: usize,
    /// Requests, but for the hits of buckets that CPUs still have, wrapping.
    pub(crate) requests: usize,
}

/// What a depot's lock guards.
struct State {
    /// Buckets with at least one item.
    full: BucketList,
    /// Buckets with none.
    empty: BucketList,
    /// The figures.
    stats: DepotStats,
}

// SAFETY: the buckets are the heap's memory, used only through this value.
unsafe impl Send for State {}

impl State {
    /// Offers `take` the items of the newest full bucket, and drops as many of the last as it
    /// says it took.
    #[inline]
    fn withdraw<P: Platform>(
        &mut self,
        extents: &Extents,
        take: impl FnOnce(&[Item]) -> usize,
    ) -> usize {
        let Some(mut bucket) = self.full.pop() else {
            return 0;
        };
        let count = take(bucket.items());
        bucket.drop_newest(count);
        match bucket.len() {
            // Only those made here are kept, so there are never more than the depot has needed.
            0 if bucket.label().weight > 0 => bucket.free::<P>(extents),
            0 => self.empty.push(bucket),
            _ => self.full.push(bucket),
        }
        self.stats.cached -= count;
        self.stats.surplus = self.stats.surplus.min(self.stats.cached);
        count
    }

    /// Moves up to `most` items to `batch`, which has room for them.
    fn withdraw_into<P: Platform>(
        &mut self,
        extents: &Extents,
        most: usize,
        batch: &mut Batch,
    ) -> usize {
        self.withdraw::<P>(extents, |items| {
            let taken = &items[items.len().saturating_sub(most)..];
            batch.extend(taken);
            taken.len()
        })
    }

    /// Takes `items`, at most a batch, if that is within `bounds` and there is a bucket for them.
    /// If not, they leave the zone.
    fn deposit<P: Platform>(
        &mut self,
        extents: &Extents,
        items: &[Item],
        (capacity, limits): Bounds,
    ) -> bool {
        let count = items.len();
        let allowed = self.stats.cached + count <= capacity
            && limits.is_none_or(|limits| limits.spare_places(&self.stats) >= count);
        let Some(mut bucket) = allowed
            .then(|| self.bucket_for::<P>(extents, count, capacity))
            .flatten()
        else {
            self.stats.items = self.stats.items.saturating_sub(count);
            return false;
        };
        self.stats.cached += bucket.append(items);
        self.full.push(bucket);
        true
    }

    /// A bucket, in no list, with room for `count` more items, for a depot that holds `capacity`.
    fn bucket_for<P: Platform>(
        &mut self,
        extents: &Extents,
        count: usize,
        capacity: usize,
    ) -> Option<Bucket> {
        let has_room = |bucket: &Bucket| bucket.depth() - bucket.len() >= count;
        match self.full.pop() {
            Some(bucket) if has_room(&bucket) => return Some(bucket),
            Some(full) => self.full.push(full),
            None => {}
        }
        match self.empty.pop() {
            Some(bucket) if has_room(&bucket) => return Some(bucket),
            Some(shallow) => shallow.free::<P>(extents),
            None => {}
        }
        Bucket::new::<P>(extents, capacity.min(BATCH), Label::DEPOT)
    }
}

/// One zone's shared cache. A size class's may move, so nothing points at it.
pub(crate) struct Depot(Lock<State>);

impl Depot {
    /// An empty depot, all zeroes.
    pub(crate) const fn new() -> Self {
        Self(Lock::new(State {
            full: BucketList::new(),
            empty: BucketList::new(),
            stats: DepotStats {
                items: 0,
                cached: 0,
                lent: 0,
                surplus: 0,
                trips: 0,
                failures: 0,
                requests: 0,
            },
        }))
    }

    /// Runs `work` on the figures, under the lock.
    #[inline]
    pub(crate) fn with_stats<P: Platform, R>(&self, work: impl FnOnce(&mut DepotStats) -> R) -> R {
        work(&mut self.0.lock::<P>().stats)
    }

    /// Moves up to `most` items into a CPU's `bucket`.
    pub(super) fn refill<P: Platform>(&self, extents: &Extents, most: usize, bucket: &mut Bucket) {
        let mut state = self.0.lock::<P>();
        state.stats.trips = state.stats.trips.wrapping_add(1);
        state.withdraw::<P>(extents, |items| {
            bucket.append(&items[items.len().saturating_sub(most)..])
        });
    }

    /// Takes one item, for a caller without a bucket.
    pub(crate) fn take_one<P: Platform>(&self, extents: &Extents) -> Option<Item> {
        let mut item = None;
        self.0.lock::<P>().withdraw::<P>(extents, |items| {
            item = items.last().copied();
            1
        });
        item
    }

    /// Takes `item` from a caller without a bucket, if that is within `bounds`.
    /// If not, the item leaves the zone.
    pub(super) fn put_one<P: Platform>(
        &self,
        extents: &Extents,
        item: Item,
        bounds: Bounds,
    ) -> bool {
        self.0.lock::<P>().deposit::<P>(extents, &[item], bounds)
    }

    /// Moves `count` items, at most a batch, out of a CPU's full `bucket`: into the depot if that
    /// is within `bounds`, else out of the zone and into the empty `excess`.
    pub(super) fn spill<P: Platform>(
        &self,
        extents: &Extents,
        bucket: &mut Bucket,
        count: usize,
        bounds: Bounds,
        excess: &mut Batch,
    ) {
        // The oldest are coldest, but in a deep bucket closing their gap would cost more.
        let oldest = bucket.len() <= 2 * BATCH;
        let first = if oldest { 0 } else { bucket.len() - count };
        {
            let mut state = self.0.lock::<P>();
            let stats = &mut state.stats;
            stats.trips = stats.trips.wrapping_add(1);
            let items = &bucket.items()[first..first + count];
            if !state.deposit::<P>(extents, items, bounds) {
                excess.extend(items);
            }
        }
        if oldest {
            bucket.drop_oldest(count)
        } else {
            bucket.drop_newest(count)
        }
    }

    /// Takes over a CPU's whole `bucket`, which served `requests`. This needs no memory.
    pub(super) fn receive<P: Platform>(&self, extents: &Extents, bucket: Bucket, requests: usize) {
        let mut state = self.0.lock::<P>();
        state.stats.lent -= bucket.depth();
        state.stats.cached += bucket.len();
        state.stats.requests = state.stats.requests.wrapping_add(requests);
        if bucket.len() == 0 {
            bucket.free::<P>(extents)
        } else {
            state.full.push(bucket)
        }
    }

    /// Moves up to `most` items, at most a batch, out of the zone and into the empty `batch`.
    pub(crate) fn evict<P: Platform>(&self, extents: &Extents, most: usize, batch: &mut Batch) {
        let mut state = self.0.lock::<P>();
        let count = state.withdraw_into::<P>(extents, most.min(BATCH), batch);
        state.stats.items = state.stats.items.saturating_sub(count);
    }

    /// The items that have not been needed since the last call.
    pub(crate) fn take_surplus<P: Platform>(&self) -> usize {
        self.with_stats::<P, _>(|stats| core::mem::replace(&mut stats.surplus, stats.cached))
    }

    /// Shows `work` the full buckets, the empty ones and the figures, under the lock.
    pub(super) fn with_lists<P: Platform, R>(
        &self,
        work: impl FnOnce(&BucketList, &BucketList, &DepotStats) -> R,
    ) -> R {
        let state = self.0.lock::<P>();
        work(&state.full, &state.empty, &state.stats)
    }

    /// Frees the empty buckets.
    pub(crate) fn free_empty_buckets<P: Platform>(&self, extents: &Extents) {
        let mut empty = core::mem::replace(&mut self.0.lock::<P>().empty, BucketList::new());
        while let Some(bucket) = empty.pop() {
            bucket.free::<P>(extents);
        }
    }
}
