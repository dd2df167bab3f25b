//! Misses: moving items between this CPU's bucket and the depot.

use super::cpu::Cache;
use super::{Caches, Line};
use crate::keg::{BATCH, Batch, Item};
use crate::platform::Platform;

/// How many items move at once for a bucket of `depth` places. Half leaves it as far from empty
/// as from full, so a workload that swings around either edge does not come back at once.
fn transfer(depth: usize) -> usize {
    (depth / 2).clamp(1, BATCH)
}

impl<P: Platform> Caches<'_, P> {
    /// Finds an item after a miss. If neither bucket nor depot has one, says how many to import.
    ///
    /// `settle` brings the depots back within their capacity.
    pub(crate) fn refill(&self, line: &Line, settle: &dyn Fn()) -> Result<Item, usize> {
        let (budget, extents) = (self.budget(), self.memory.extents);
        let from_bucket = self.enter_for(line, budget, settle, &mut |cache| {
            // The hit may have missed only because the port was closed or busy, or the slot parked.
            if let Some(item) = cache.slot(line.slot).and_then(|slot| slot.unpark().pop()) {
                return Some(Ok(item));
            }
            cache.adapt(line, false, budget);
            let slot = cache.slot(line.slot)?;
            let count = transfer(slot.depth());
            slot.with_bucket(|bucket| line.depot.refill::<P>(extents, count, bucket))?;
            Some(slot.pop().ok_or(count))
        });
        from_bucket.unwrap_or_else(|| line.depot.take_one::<P>(extents).ok_or(1))
    }

    /// Moves the imported `batch` into this CPU's bucket, leaving what does not fit.
    pub(crate) fn stock(&self, line: &Line, batch: &mut Batch) {
        self.enter_own(&mut |cache| {
            cache.slot(line.slot)?.with_bucket(|bucket| {
                let taken = bucket.append(batch);
                batch.truncate(batch.len() - taken);
            })
        });
    }

    /// Caches `item` after a miss, if it can. Items that leave the zone instead, perhaps `item`
    /// itself, go to the empty `excess`, and are no longer counted.
    ///
    /// `settle` is as for [`Caches::refill`].
    pub(crate) fn stash(&self, line: &Line, item: Item, settle: &dyn Fn(), excess: &mut Batch) {
        let (budget, extents) = (self.budget(), self.memory.extents);
        let capacity = self.depot_capacity(line);
        let cached = self.enter_for(line, budget, settle, &mut |cache| {
            let push = |cache: &Cache<P>| {
                cache
                    .slot(line.slot)
                    .is_some_and(|slot| slot.unpark().push(item))
            };
            if !push(cache) {
                cache.adapt(line, true, budget);
                if !push(cache) {
                    cache.slot(line.slot)?.with_bucket(|bucket| {
                        let count = transfer(bucket.depth());
                        line.depot.spill::<P>(
                            extents,
                            bucket,
                            count,
                            (capacity, line.limits),
                            excess,
                        );
                        bucket.append(&[item]);
                    })?;
                }
            }
            Some(())
        });
        // A heap too small for CPUs' buckets has none in its depots either.
        let capacity = if budget == 0 { 0 } else { capacity };
        if cached.is_none()
            && !line
                .depot
                .put_one::<P>(extents, item, (capacity, line.limits))
        {
            excess.push(item);
        }
    }

    /// Runs `work` on this CPU's cache, unless `line` could have no bucket there. If that evicts
    /// other buckets, `settle` is called afterwards, with no lock held.
    fn enter_for<R>(
        &self,
        line: &Line,
        budget: usize,
        settle: &dyn Fn(),
        work: &mut dyn FnMut(&mut Cache<P>) -> Option<R>,
    ) -> Option<R> {
        let unbucketed = line.limits.is_some_and(|limits| limits.max_depth() == 0);
        if unbucketed || (budget == 0 && self.active() == 0) {
            return None;
        }
        let (mut result, mut evicted) = (None, false);
        self.enter_own(&mut |cache| {
            result = work(cache);
            evicted = cache.evicted;
            Some(())
        });
        if evicted {
            settle();
        }
        result
    }
}
