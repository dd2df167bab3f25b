//! Adding regions.

use super::ranges::Ranges;
use super::region::{Fresh, Loan, Plan};
use super::{Extents, RegionError};
use crate::platform::{Platform, asan};
use crate::size_class;

impl Ranges {
    /// Whether any region has a byte from `start` to `last`.
    fn overlaps(&self, start: usize, last: usize) -> bool {
        let below = self.directory.at_or_below(last);
        below.is_some_and(|area| area.region().last.get() >= start)
    }
}

impl Extents {
    /// Adds `len` bytes at `start`. If that is refused, nothing was written.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is the heap's alone from now on, and is as `fresh` says.
    pub(crate) unsafe fn add<P: Platform>(
        &self,
        start: *mut u8,
        len: usize,
        loan: Option<Loan>,
        fresh: Fresh,
    ) -> Result<(), RegionError> {
        size_class::check_cpu::<P>();
        // SAFETY: by the caller's promise.
        unsafe { self.add_locked(&mut self.lock::<P>(), start, len, loan, fresh) }
    }

    /// [`Extents::add`], with the lock held from the check for overlap to the first write.
    ///
    /// # Safety
    ///
    /// As for [`Extents::add`].
    pub(super) unsafe fn add_locked(
        &self,
        ranges: &mut Ranges,
        start: *mut u8,
        len: usize,
        loan: Option<Loan>,
        fresh: Fresh,
    ) -> Result<(), RegionError> {
        let plan = Plan::new(start, len)?;
        if ranges.overlaps(plan.start(), plan.last) {
            return Err(RegionError::Overlaps);
        }
        // An earlier heap may have had this memory.
        asan::unpoison(start.addr(), len);
        // SAFETY: the memory is ours, and in no other region. All of its blocks are unmarked.
        unsafe {
            let region = plan.build(loan, fresh).as_ref();
            ranges.directory.insert(&region.area);
            ranges.merge(region, region.first, region.limit.get());
            self.hints.offer(region);
        }
        ranges.total += len;
        ranges.lent += loan.map_or(0, |_| len);
        Ok(())
    }
}
