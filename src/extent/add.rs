//! Adding regions, and removing them.

use super::ranges::Ranges;
use super::region::{Fresh, Origin, Plan, Region};
use super::{Extents, Hinting, RegionError, ShrinkError};
use crate::platform::{Platform, asan};
use crate::size_class;

impl Ranges {
    /// Counts a change in the length of `region`, from `old` to `new` bytes.
    pub(super) fn recount(&mut self, region: &Region, old: usize, new: usize) {
        self.total = self.total - old + new;
        if !matches!(region.origin, Origin::Added) {
            self.lent = self.lent - old + new;
        }
    }
}

impl<H: Hinting> Extents<H> {
    /// Adds the owner's `len` bytes at `start`. If that is refused, nothing was written.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is the heap's alone from now on.
    pub(crate) unsafe fn add<P: Platform>(
        &self,
        start: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        size_class::check_cpu::<P>();
        // SAFETY: the caller promises that the memory is the heap's alone. `Dirty` assumes nothing
        // of its contents.
        unsafe {
            self.add_locked(
                &mut self.lock::<P>(),
                start,
                len,
                Origin::Added,
                Fresh::Dirty,
            )
        }
    }

    /// Adds a region, with the lock held from the check for overlap to the first write.
    ///
    /// # Safety
    ///
    /// As for [`Extents::add`], and the memory is as `fresh` says.
    pub(super) unsafe fn add_locked(
        &self,
        ranges: &mut Ranges,
        start: *mut u8,
        len: usize,
        origin: Origin,
        fresh: Fresh,
    ) -> Result<(), RegionError> {
        let plan = Plan::new(start, len)?;
        let below = ranges.region_at_or_below(plan.last);
        if below.is_some_and(|region| region.last.get() >= plan.start()) {
            return Err(RegionError::Overlaps);
        }
        // An earlier heap may have had this memory.
        asan::unpoison(start.addr(), len);
        // SAFETY: the caller gives us the memory, which is in no other region and has no marks.
        unsafe {
            let region = plan.build(origin, fresh).as_ref();
            ranges.directory.insert(&region.area);
            region.set_limit(region.limit.get());
            ranges.merge(region, region.first, region.limit.get());
            ranges.recount(region, 0, len);
            if let Some(hints) = self.hints.get() {
                hints.offer(region);
            }
        }
        self.publish(ranges);
        Ok(())
    }

    /// Forgets `region` if it has no block, and says whether it did. Its header stays readable
    /// until its memory is given back.
    pub(super) fn unlink(&self, ranges: &mut Ranges, region: &Region) -> bool {
        let Some(whole) = region.whole_range() else {
            return false;
        };
        ranges.bins.remove(whole);
        ranges.recent.set(None);
        ranges.directory.remove(region.area.start);
        ranges.recount(region, region.len(), 0);
        if let Some(hints) = self.hints.get() {
            hints.withdraw(region);
        }
        self.publish(ranges);
        asan::unpoison(region.area.start, region.len());
        true
    }

    /// Gives up the added region that starts at `start`, and returns its length.
    pub(crate) fn remove<P: Platform>(&self, start: usize) -> Result<usize, ShrinkError> {
        let mut ranges = self.lock::<P>();
        let region = ranges
            .region_at_or_below(start)
            .filter(|region| region.area.start == start && matches!(region.origin, Origin::Added))
            .ok_or(ShrinkError::NoSuchRegion)?;
        if region.busy.get() {
            return Err(ShrinkError::Busy);
        }
        if self.unlink(&mut ranges, region) {
            return Ok(region.len());
        }
        let blocks = region.first..region.limit.get();
        drop(ranges);
        Err(self.in_use::<P>(blocks))
    }
}
