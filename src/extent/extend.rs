//! Extending a region at its end.
//!
//! The first area's tables cannot grow, so new memory is described by small areas of equal size.
//! They lie in a row after the last block, where they split no free range. When the end moves,
//! the lowest of them are copied to the top, which costs in proportion to the step and not to the
//! region.

use core::cell::Cell;
use core::ptr::NonNull;

use super::map::Map;
use super::ranges::Ranges;
use super::region::{Area, Region, aligned_end, last_address};
use super::{Extents, PAGE, QUANTUM, RegionError};
use crate::platform::{Platform, asan};

/// Pages that one added area describes.
const AREA_PAGES: usize = 16;
/// The size of an added area with its tables.
const AREA_BYTES: usize = (size_of::<Area>() + Map::bytes(AREA_PAGES)).next_multiple_of(QUANTUM);

/// An extension under way. Places in the row of areas are counted from the old limit.
struct Extension {
    /// The region.
    region: NonNull<Region>,
    /// The limit before.
    old_limit: usize,
    /// Added areas before, in the places from 0.
    old_areas: usize,
    /// The first place of the new row.
    first_place: usize,
    /// Added areas after.
    areas: usize,
}

impl Extension {
    /// Claims `len` bytes at `end` for the region that ends there.
    fn begin(ranges: &mut Ranges, end: usize, len: usize) -> Result<Self, RegionError> {
        let last = last_address(end, len)?;
        let region_at = |address| ranges.directory.at_or_below(address).map(Area::region);
        let region = region_at(end - 1)
            .filter(|region| region.last.get() == end - 1 && region.loan.is_none())
            .ok_or(RegionError::NotAnEnd)?;
        if !region_at(last).is_some_and(|other| core::ptr::eq(other, region)) {
            return Err(RegionError::Overlaps);
        }
        if last - region.area.start >= isize::MAX as usize {
            return Err(RegionError::TooLarge);
        }
        if region.extending.replace(true) {
            return Err(RegionError::Busy);
        }
        region.last.set(last);
        asan::unpoison(end, len);

        let old_limit = region.limit.get();
        let places = (aligned_end(last) - old_limit) / AREA_BYTES;
        // The fewest areas that describe all the blocks that they leave room for.
        let undescribed = (old_limit + places * AREA_BYTES)
            .saturating_sub(region.area.map.end_page().saturating_mul(PAGE));
        let areas = undescribed.div_ceil(AREA_PAGES * PAGE + AREA_BYTES);
        let extension = Self {
            region: region.area.region,
            old_limit,
            old_areas: region.extra_areas.get(),
            first_place: places - areas,
            areas,
        };
        ranges.total += len;
        Ok(extension)
    }

    /// The region.
    fn region(&self) -> &Region {
        // SAFETY: only lent regions are ever removed.
        unsafe { self.region.as_ref() }
    }

    /// The area at `place` in the row.
    fn area_at(&self, place: usize) -> NonNull<Area> {
        self.region()
            .pointer(self.old_limit + place * AREA_BYTES)
            .cast()
    }

    /// Fills the `nth` vacant place of the new row: with an area that is in the blocks' way, or
    /// else with a new one.
    ///
    /// # Safety
    ///
    /// The claimed memory is the heap's, and each place is filled once.
    unsafe fn fill(&self, ranges: &mut Ranges, nth: usize) {
        let mut target = self.area_at(self.first_place.max(self.old_areas) + nth);
        let in_the_way = self.old_areas.min(self.first_place);
        // SAFETY: the place is vacant, aligned and in the region. Added areas are used only under
        // the lock, which is held, so nobody sees one move.
        unsafe {
            let tables = target.add(1).cast::<u8>();
            if nth < in_the_way {
                let source = self.area_at(nth);
                ranges.recent.set(None);
                ranges.directory.remove(source.as_ref().start);
                source
                    .cast::<u8>()
                    .copy_to_nonoverlapping(target.cast(), AREA_BYTES);
                target.as_mut().map = source.as_ref().map.moved_to(tables);
            } else {
                let index = self.old_areas + nth - in_the_way;
                let first_page = self.region().area.map.end_page() + index * AREA_PAGES;
                target.write(Area {
                    children: [const { Cell::new(None) }; 2],
                    start: first_page * PAGE,
                    map: Map::new(tables, first_page, AREA_PAGES),
                    region: self.region,
                });
            }
            ranges.directory.insert(target.as_ref());
        }
    }

    /// Frees the memory up to the new row.
    ///
    /// # Safety
    ///
    /// Every vacant place has been filled.
    unsafe fn finish(&self, ranges: &mut Ranges) {
        let (region, limit) = (self.region(), self.area_at(self.first_place).addr().get());
        region.limit.set(limit);
        region.extra_areas.set(self.areas);
        region.extending.set(false);
        if limit > self.old_limit {
            // SAFETY: no area is left in this memory, which is described and has no marks.
            unsafe { ranges.merge(region, self.old_limit, limit) };
        }
    }
}

impl Extents {
    /// Adds the `len` bytes at `end` to the region that ends there.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is the heap's alone from now on, and the region's
    /// pointer is valid for it.
    pub(crate) unsafe fn extend<P: Platform>(
        &self,
        end: usize,
        len: usize,
    ) -> Result<(), RegionError> {
        let extension = Extension::begin(&mut self.lock::<P>(), end, len)?;
        let staying = extension.old_areas.saturating_sub(extension.first_place);
        for nth in 0..extension.areas - staying {
            // SAFETY: by the caller's promise. The lock is taken anew to keep each hold short.
            unsafe { extension.fill(&mut self.lock::<P>(), nth) };
        }
        // SAFETY: the loop filled every place.
        unsafe { extension.finish(&mut self.lock::<P>()) };
        Ok(())
    }
}
