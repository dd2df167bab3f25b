//! Moving a region's end: out, to extend it, or in, to take memory back.
//!
//! The [row] moves with the end, one area for each hold of the lock. The work is at most
//! proportional to the bytes added or removed, however large the region is.

use core::ops::Range;

use super::map::Mark;
use super::marks::Marks;
use super::ranges::Ranges;
use super::region::{Area, Origin, Region, aligned_end, last_address};
use super::{Extents, Hinting, PAGE, QUANTUM, RegionError, ShrinkError, row};
use crate::platform::{Platform, asan};

impl Region {
    /// Where the row would lie if the region's last byte were at `last`.
    fn window_for(&self, last: usize) -> Range<usize> {
        row::window(self.area.map.end(), aligned_end(last))
    }
}

impl Ranges {
    /// The region whose last byte is just below `end`.
    pub(super) fn region_ending_at<'a>(&self, end: usize) -> Option<&'a Region> {
        let last = end.wrapping_sub(1);
        self.region_at_or_below(last)
            .filter(|region| region.last.get() == last)
    }
}

impl<H: Hinting> Extents<H> {
    /// Adds the `len` bytes at `end` to the region that ends there, if it has the same `origin`.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is the heap's alone from now on, and the region's
    /// pointer or `end` is valid for it.
    pub(super) unsafe fn extend_as<P: Platform>(
        &self,
        origin: Origin,
        end: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        let (end, mut ranges) = (end.expose_provenance(), self.lock::<P>());
        let last = last_address(end, len)?;
        let same_origin = |region: &&Region| {
            core::mem::discriminant(&region.origin) == core::mem::discriminant(&origin)
        };
        let region = ranges
            .region_ending_at(end)
            .filter(same_origin)
            .ok_or(RegionError::NotAnEnd)?;
        if !ranges
            .region_at_or_below(last)
            .is_some_and(|other| core::ptr::eq(other, region))
        {
            return Err(RegionError::Overlaps);
        }
        if last - region.area.start >= isize::MAX as usize {
            return Err(RegionError::TooLarge);
        }
        if region.busy.replace(true) {
            return Err(RegionError::Busy);
        }
        region.last.set(last);
        region.untouched.set(usize::MAX);
        ranges.recount(region, 0, len);
        self.publish(&ranges);
        asan::unpoison(end, len);
        let (old, window) = (region.limit.get(), region.window_for(last));
        drop(ranges);

        let limit = window.start;
        // SAFETY: the window is in the old row or the new memory, and `busy` keeps the region.
        unsafe { self.move_row::<P>(region, window) };
        let mut ranges = self.lock::<P>();
        if limit > old {
            region.set_limit(limit);
            // SAFETY: no area is left in this memory, and at most its start has a mark.
            unsafe { ranges.merge(region, old, limit) };
            // An area that held nothing but the old end's marks is now blank. It is dropped, or
            // such areas would pile up, and all be moved at every later extension.
            let is_blank = |area: &Area| {
                area.map.first_mark(area.start, area.map.end()).is_none()
                    && region
                        .range_before(limit)
                        .is_some_and(|free| free.start() < area.start)
            };
            region.row.forget(old - QUANTUM, is_blank);
        }
        region.busy.set(false);
        Ok(())
    }

    /// Adds the `len` bytes at `end` to the added region that ends there.
    ///
    /// # Safety
    ///
    /// As for [`Extents::extend_as`].
    pub(crate) unsafe fn extend<P: Platform>(
        &self,
        end: *mut u8,
        len: usize,
    ) -> Result<(), RegionError> {
        // SAFETY: the caller gives the heap this memory, and the region's pointer or `end` is valid
        // for it.
        unsafe { self.extend_as::<P>(Origin::Added, end, len) }
    }

    /// Moves the row of `region` to `window`.
    ///
    /// # Safety
    ///
    /// The caller has made the region busy, and the window is as [`row::Row::move_window`] needs.
    unsafe fn move_row<P: Platform>(&self, region: &Region, window: Range<usize>) {
        let locked = self.lock::<P>();
        // SAFETY: the caller promises an unused window with a place for every area, and frees the
        // old window only after this returns.
        let left_behind = unsafe { region.row.move_window(window) };
        drop(locked);
        for place in left_behind {
            let _locked = self.lock::<P>();
            // SAFETY: each place comes up once, and `busy` keeps others from moving the window.
            unsafe { region.row.bring_in(place) };
        }
    }

    /// Gives up the last `len` bytes of the added region that ends at `end`.
    pub(crate) fn shrink<P: Platform>(&self, end: usize, len: usize) -> Result<(), ShrinkError> {
        let mut ranges = self.lock::<P>();
        let region = ranges
            .region_ending_at(end)
            .filter(|region| matches!(region.origin, Origin::Added))
            .ok_or(ShrinkError::NoSuchRegion)?;
        if region.busy.get() {
            return Err(ShrinkError::Busy);
        }
        let last = region.last.get().saturating_sub(len);
        let (old, window) = (region.limit.get(), region.window_for(last));
        let limit = window.start;
        if limit <= region.first {
            return Err(ShrinkError::TooLong);
        }
        if limit < old {
            let Some(tail) = region
                .range_before(old)
                .filter(|tail| tail.start() <= limit)
            else {
                drop(ranges);
                return Err(self.in_use::<P>(limit..old));
            };
            // SAFETY: the free range includes these bytes, and then nothing leads to them.
            unsafe { ranges.carve(region, tail, limit, old - limit) };
            region.set_mark(old, Mark::Inside);
            if limit.is_multiple_of(PAGE) {
                region.set_mark(limit, Mark::Inside);
            }
            region.limit.set(limit);
            if let Some(hints) = self.hints.get() {
                hints.withdraw(region);
                hints.offer(region);
            }
        }
        region.busy.set(true);
        while region.row.forget(usize::MAX, |area| area.start >= limit) {
            drop(ranges);
            ranges = self.lock::<P>();
        }
        drop(ranges);

        // SAFETY: the window starts at the new limit, and the areas beyond that are forgotten.
        unsafe { self.move_row::<P>(region, window) };
        let mut ranges = self.lock::<P>();
        region.last.set(last);
        region.busy.set(false);
        ranges.recount(region, len, 0);
        self.publish(&ranges);
        Ok(())
    }

    /// The error that counts the bytes of blocks in `part` of a region.
    pub(super) fn in_use<P: Platform>(&self, part: Range<usize>) -> ShrinkError {
        let mut bytes = part.len();
        self.for_each_range::<P>(&mut |free| {
            let shared = free.start.max(part.start)..free.end.min(part.end);
            // A range may be seen twice while other CPUs use the heap.
            bytes = bytes.saturating_sub(shared.len());
        });
        ShrinkError::InUse { bytes }
    }
}
