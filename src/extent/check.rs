//! The consistency check of regions: blocks and free ranges tile each one, as its map says.

use super::bins::Range;
use super::map::Mark;
use super::ranges::Ranges;
use super::region::{Area, Region};
use super::{PAGE, QUANTUM};
use crate::platform::inconsistency::{Inconsistency, ensure};

/// What a walk over the regions has counted.
#[derive(Default)]
pub(crate) struct Survey {
    /// Slabs.
    pub(crate) slabs: usize,
    /// Bytes in blocks, slabs among them.
    pub(crate) taken: usize,
    /// Free ranges.
    ranges: usize,
    /// Bytes in them.
    free: usize,
}

impl Ranges {
    /// The mark at `address`, if that is among the blocks of `region`.
    fn mark_in(&self, region: &Region, address: usize) -> Option<Mark> {
        let area = self.area(address).filter(|_| region.holds(address))?;
        Some(area.map.mark(address))
    }

    /// The first marked address of `region` after `address`, or else its limit.
    fn next_mark(&self, region: &Region, address: usize) -> usize {
        let (mut from, limit) = (address + QUANTUM, region.limit.get());
        while let Some(Area { map, .. }) = self.area(from).filter(|_| from < limit) {
            let end = map.end_page().saturating_mul(PAGE).min(limit);
            match map.first_mark(from, end) {
                Some(found) => return found,
                None => from = end,
            }
        }
        limit
    }

    /// The length of the free range at `start`, if its marks and its own memory agree on one.
    fn free_len(&self, region: &Region, start: usize) -> Option<usize> {
        let next = self.next_mark(region, start);
        let len = match self.mark_in(region, next) {
            Some(Mark::FreeEdge) => next + QUANTUM - start,
            _ => Some(QUANTUM).filter(|_| next == start + QUANTUM)?,
        };
        // SAFETY: the map says that these bytes are free, and `self` is borrowed from the lock.
        unsafe { Range::is_intact(region.pointer(start), len) }.then_some(len)
    }

    /// Whether an intact free range starts at `address`, which may be any number.
    fn is_range(&self, address: usize) -> bool {
        self.area(address).is_some_and(|area| {
            address.is_multiple_of(QUANTUM)
                && area.map.mark(address) == Mark::FreeEdge
                && self.free_len(area.region(), address).is_some()
        })
    }

    /// Checks the block or free range at `start`, counts it, and returns its length.
    fn check_tile(
        &self,
        region: &Region,
        start: usize,
        survey: &mut Survey,
    ) -> Result<usize, Inconsistency> {
        let wrong = |what| Inconsistency::new(what, start);
        let Area { map, .. } = self.area(start).ok_or(wrong("no map describes a block"))?;
        let slab = map.entry(start).as_slab();
        match map.mark(start) {
            Mark::Inside => Err(wrong("a block has no mark")),
            Mark::FreeEdge => {
                let len = self.free_len(region, start);
                let len = len.ok_or(wrong("a free range's length is damaged"))?;
                let merged = self.mark_in(region, start + len) != Some(Mark::FreeEdge);
                ensure(merged, "two free ranges touch", start)?;
                ensure(slab.is_none(), "a free range is mapped as a slab", start)?;
                survey.ranges += 1;
                survey.free += len;
                Ok(len)
            }
            Mark::Block | Mark::ShortBlock => {
                let len = self.next_mark(region, start) - start;
                let agrees = match slab {
                    Some((_, index)) => index == 0 && (start | len).is_multiple_of(PAGE),
                    None => map.block_len(start) == len,
                };
                ensure(
                    agrees,
                    "a block's marks and its page's entry disagree",
                    start,
                )?;
                survey.slabs += usize::from(slab.is_some());
                survey.taken += len;
                Ok(len)
            }
        }
    }

    /// Checks every region, block and free range, and the totals.
    pub(crate) fn check(&self) -> Result<Survey, Inconsistency> {
        let (mut survey, mut total, mut lent) = (Survey::default(), 0, 0);
        let mut below = usize::MAX;
        while let Some(region) = self.directory.at_or_below(below).map(Area::region) {
            let start = region.area.start;
            ensure(region.last.get() <= below, "two regions overlap", start)?;
            let mut address = region.first;
            while address < region.limit.get() {
                address += self.check_tile(region, address, &mut survey)?;
            }
            total += region.len();
            lent += region.loan.map_or(0, |_| region.len());
            below = start - 1;
        }
        let adds_up = (total, lent) == (self.total, self.lent);
        ensure(adds_up, "the regions do not add up to the total", 0)?;
        let is_range = |address| self.is_range(address);
        self.bins.check(survey.ranges, survey.free, &is_range)?;
        Ok(survey)
    }
}
