//! The consistency check of one zone's buckets, on every CPU and in its depot.

use super::bucket::{Bucket, BucketList};
use super::slot::Slot;
use super::{Caches, Line};
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};
use crate::policy::HANDFUL;

/// Cached items that are compared with all the others in one pass. They are on the stack.
const WINDOW: usize = 2 * HANDFUL;

/// Looks at the address of one cached item, with a port's or a depot's lock held.
pub(crate) type Visitor<'a> = dyn FnMut(usize) -> Result<(), Inconsistency> + 'a;

impl<P: Platform> Caches<P> {
    /// Checks that `slot`, whose port's lock is held, spans a bucket, and returns that bucket's
    /// cost. Hits may be running.
    fn check_slot(&self, slot: &Slot) -> Result<usize, Inconsistency> {
        let [base, top, end] = slot.cursors();
        if [base, top, end].iter().all(|cursor| cursor.is_null()) {
            return Ok(0);
        }
        // SAFETY: the port's lock keeps its buckets alive, and hits touch no header.
        match unsafe { Bucket::inspect::<P>(&self.extents, base) } {
            Some((depth, weight))
                if (base..=end).contains(&top) && end == base.wrapping_add(depth) =>
            {
                Ok(depth.saturating_mul(weight))
            }
            _ => Err(Inconsistency::new("a CPU's bucket is damaged", base.addr())),
        }
    }

    /// Checks every CPU's table, and the bounds and cost of its buckets.
    pub(crate) fn check_tables(&self) -> Result<(), Inconsistency> {
        for port in self.ports_in_use() {
            let (table, mut charged) = (self.lock(port), 0_usize);
            for slot in (0..).map_while(|index| table.slot(index)) {
                charged = charged.saturating_add(self.check_slot(slot)?);
            }
            ensure(
                charged == table.charged(),
                "a CPU's budget is miscounted",
                0,
            )?;
        }
        Ok(())
    }

    /// Checks the buckets of `list`, and shows `visit` their items. Returns how many there are.
    fn visit_list(
        &self,
        list: &BucketList,
        full: bool,
        visit: &mut Visitor,
    ) -> Result<usize, Inconsistency> {
        // Brent's cycle detection: a list with a cycle comes back to the bucket that was remembered
        // at the last power of two.
        let (mut items, mut milestone) = (0, None);
        for (index, bucket) in list.iter().enumerate() {
            let places = bucket.unchecked_places();
            // SAFETY: the depot's lock is held.
            let sound = unsafe { Bucket::inspect::<P>(&self.extents, places) }.is_some()
                && milestone != Some(places)
                && bucket.len() <= bucket.depth()
                && (bucket.len() > 0) == full;
            ensure(sound, "a depot's bucket is damaged", places.addr())?;
            if index.is_power_of_two() {
                milestone = Some(places);
            }
            bucket
                .items()
                .iter()
                .try_for_each(|item| visit(item.addr().get()))?;
            items += bucket.len();
        }
        Ok(items)
    }

    /// Shows `visit` every cached item of `line`. While hits run, some may be stale.
    fn visit(&self, line: &Line, visit: &mut Visitor) -> Result<(), Inconsistency> {
        let depot = line.depot.lock::<P>(&self.extents);
        let items = self.visit_list(&depot.state.full, true, visit)?
            + self.visit_list(&depot.state.empty, false, visit)?;
        ensure(
            items == line.depot.len(),
            "a depot's count of items is wrong",
            0,
        )?;
        drop(depot);
        for port in self.ports_in_use() {
            if let Some(slot) = self.lock(port).slot(line.slot) {
                slot.addresses().try_for_each(&mut *visit)?;
            }
        }
        Ok(())
    }

    /// Checks that none of the [`WINDOW`] cached items from position `first` on appears again later
    /// in the caches.
    #[inline(never)]
    fn check_distinct(&self, line: &Line, first: usize) -> Result<(), Inconsistency> {
        let (mut sorted, mut position) = ([0; WINDOW], 0_usize);
        self.visit(line, &mut |address| {
            position += 1;
            let Some(earlier) = (position - 1).checked_sub(first) else {
                return Ok(());
            };
            let found = sorted[..earlier.min(WINDOW)].binary_search(&address);
            let at = found
                .err()
                .ok_or(Inconsistency::new("an item is cached twice", address))?;
            if earlier < WINDOW {
                sorted.copy_within(at..earlier, at + 1);
                sorted[at] = address;
            }
            Ok(())
        })
    }

    /// Checks the buckets of `line`, after [`Caches::check_tables`], and each item in them with
    /// `check_item`. Returns how many items they hold.
    pub(crate) fn check(
        &self,
        line: &Line,
        check_item: &mut Visitor,
    ) -> Result<usize, Inconsistency> {
        let mut cached = 0;
        self.visit(line, &mut |address| {
            cached += 1;
            check_item(address)
        })?;
        (0..cached)
            .step_by(WINDOW)
            .try_for_each(|first| self.check_distinct(line, first))?;
        let places: usize = self
            .ports_in_use()
            .map(|port| self.lock(port).depth(line.slot))
            .sum();
        let lent = line.depot.lock::<P>(&self.extents).lent();
        ensure(
            lent == places,
            "a zone's count of places in buckets is wrong",
            0,
        )?;
        Ok(cached)
    }
}
