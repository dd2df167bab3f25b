//! The consistency check of one zone's buckets, on every CPU and in its depot.

use core::ptr::NonNull;

use super::bucket::{Bucket, BucketList};
use super::cpu::Cache;
use super::slot::Slot;
use super::{Caches, Line};
use crate::keg::Item;
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::inconsistency::{Inconsistency, ensure};

/// Cached items that are compared with all the others in one pass. They are on the stack.
const WINDOW: usize = 128;

/// Looks at the items of one bucket, with locks held: at most a port's or a depot's.
type Visitor<'a> = dyn FnMut(&[Item]) -> Result<(), Inconsistency> + 'a;

impl<P: Platform> Cache<'_, P> {
    /// Checks that `slot` spans a bucket, and returns that bucket's cost. Hits may be running.
    fn check_slot(&self, slot: &Slot) -> Result<usize, Inconsistency> {
        let [base, top, end] = slot.cursors();
        if [base, top, end].iter().all(|cursor| cursor.is_null()) {
            return Ok(0);
        }
        // SAFETY: the port's lock keeps its buckets alive, and hits touch no header.
        let shape = unsafe { Bucket::inspect::<P>(self.caches.memory.extents, base) };
        let spanned = shape.filter(|&(depth, _)| {
            (base..=end).contains(&top)
                && (end == base.wrapping_add(depth) || slot.is_parked())
                && slot.len() <= depth
        });
        let cost = spanned.map(|(depth, weight)| depth.saturating_mul(weight));
        cost.ok_or(Inconsistency::new("a CPU's bucket is damaged", base.addr()))
    }

    /// Shows `visit` the items in the slot at `index`, which has been checked.
    fn show(&self, index: usize, visit: &mut Visitor) -> Result<(), Inconsistency> {
        let Some(slot) = self.slot(index) else {
            return Ok(());
        };
        NonNull::new(slot.cursors()[0]).map_or(Ok(()), |base| {
            // SAFETY: the places below the top hold items, and no hit is using the cache.
            visit(unsafe { NonNull::slice_from_raw_parts(base, slot.len()).as_ref() })
        })
    }
}

impl<P: Platform> Caches<'_, P> {
    /// Checks every CPU's table, and the bounds and cost of its buckets.
    pub(crate) fn check_tables(&self) -> Result<(), Inconsistency> {
        self.ports_in_use().try_for_each(|port| {
            self.lock(port, |cache| {
                let mut charged = 0_usize;
                for slot in (0..).map_while(|index| cache.slot(index)) {
                    charged = charged.saturating_add(cache.check_slot(slot)?);
                }
                ensure(
                    charged == cache.state.charged,
                    "a CPU's budget is miscounted",
                    0,
                )
            })
        })
    }

    /// Checks the buckets of `list`, and shows `visit` their items. Returns how many there are.
    fn visit_list(
        &self,
        list: &BucketList,
        full: bool,
        visit: &mut Visitor,
    ) -> Result<usize, Inconsistency> {
        // A list with a cycle comes back to the bucket that was last seen at a power of two.
        let (mut items, mut milestone) = (0, None);
        for (index, bucket) in list.iter().enumerate() {
            let places = bucket.unchecked_places();
            // SAFETY: the depot's lock is held.
            let sound = unsafe { Bucket::inspect::<P>(self.memory.extents, places) }.is_some()
                && milestone != Some(places)
                && bucket.len() <= bucket.depth()
                && (bucket.len() > 0) == full;
            ensure(sound, "a depot's bucket is damaged", places.addr())?;
            milestone = Some(places)
                .filter(|_| index.is_power_of_two())
                .or(milestone);
            visit(bucket.items())?;
            items += bucket.len();
        }
        Ok(items)
    }

    /// Shows `visit` the cached items of `line`, but for those of CPUs that cannot be stopped.
    fn visit(&self, line: &Line, visit: &mut Visitor) -> Result<(), Inconsistency> {
        line.depot.with_lists::<P, _>(|full, empty, stats| {
            let items =
                self.visit_list(full, true, visit)? + self.visit_list(empty, false, visit)?;
            ensure(
                items == stats.cached,
                "a depot's count of items is wrong",
                0,
            )
        })?;
        let mut out_of_reach = false;
        for port in self.ports_in_use() {
            self.lock(port, |cache| {
                if cache.slot(line.slot).is_none_or(|slot| slot.len() == 0) {
                    return Ok(());
                }
                if !P::Guard::try_seize::<P>(port, cache.state) {
                    out_of_reach = true;
                    return Ok(());
                }
                let result = cache.show(line.slot, visit);
                // SAFETY: it was seized above.
                unsafe { P::Guard::unseize(port) };
                result
            })?;
        }
        let mut result = Ok(());
        if out_of_reach && self.must_ask() {
            self.guard_own(&mut |cache| {
                result = cache.show(line.slot, visit);
                true
            });
        }
        result
    }

    /// Checks that no item of `line` is cached twice, a window of them at a time.
    fn check_distinct(&self, line: &Line, count: usize) -> Result<(), Inconsistency> {
        let twice = "an item is cached twice";
        for first in (0..count).step_by(WINDOW) {
            let (mut window, mut position) = ([0; WINDOW], 0_usize);
            self.visit(line, &mut |items| {
                for address in items.iter().map(|item| item.addr().get()) {
                    match position.checked_sub(first) {
                        Some(place @ ..WINDOW) => {
                            // Unfilled places are zero, and sort before every item.
                            let at = window.partition_point(|&other| other < address);
                            ensure(window.get(at) != Some(&address), twice, address)?;
                            window.copy_within(WINDOW - place..at, WINDOW - place - 1);
                            window[at - 1] = address;
                        }
                        Some(_) => ensure(window.binary_search(&address).is_err(), twice, address)?,
                        None => {}
                    }
                    position += 1;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Checks the buckets of `line`, after [`Caches::check_tables`], and each item in them with
    /// `check_item`. Returns the items that the zone has from its keg or store.
    pub(crate) fn check(
        &self,
        line: &Line,
        check_item: &dyn Fn(usize) -> Result<(), Inconsistency>,
    ) -> Result<usize, Inconsistency> {
        let mut seen = 0;
        self.visit(line, &mut |items| {
            seen += items.len();
            items
                .iter()
                .try_for_each(|item| check_item(item.addr().get()))
        })?;
        self.check_distinct(line, seen)?;
        let depth = |port| self.lock(port, |cache| cache.slot(line.slot).map_or(0, Slot::depth));
        let (places, (in_buckets, _)) = (self.ports_in_use().map(depth).sum(), self.census(line));
        let stats = line.depot.with_stats::<P, _>(|stats| *stats);
        ensure(
            stats.lent == places,
            "a zone's count of places in buckets is wrong",
            0,
        )?;
        let possible = stats.cached + in_buckets <= stats.items;
        ensure(possible, "a zone caches more items than it has", 0)?;
        Ok(stats.items)
    }
}
