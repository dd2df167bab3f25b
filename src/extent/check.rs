//! The consistency check of regions: blocks and free ranges tile each one, as its map says.

use super::bins::Range;
use super::map::{Entry, Mark};
use super::marks::Marks;
use super::ranges::Ranges;
use super::region::{Origin, Region};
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

impl Region {
    /// The mark at `address`, if that is among the blocks.
    fn mark_at(&self, address: usize) -> Option<Mark> {
        self.holds(address).then(|| self.mark(address))
    }

    /// The first marked address after `address`, or else the limit.
    fn next_mark(&self, address: usize) -> usize {
        let (mut from, limit) = (address + QUANTUM, self.limit.get());
        while from < limit {
            let map = self.map(from);
            let end = map
                .map_or((from | (PAGE - 1)).saturating_add(1), |map| map.end())
                .min(limit);
            match map.and_then(|map| map.first_mark(from, end)) {
                Some(found) => return found,
                None => from = end,
            }
        }
        limit
    }

    /// The free range at `start`, if its marks and its own memory agree on one.
    fn intact_range(&self, start: usize) -> Option<Range> {
        if !start.is_multiple_of(QUANTUM) || self.mark_at(start) != Some(Mark::FreeEdge) {
            return None;
        }
        let next = self.next_mark(start);
        let len = match self.mark_at(next) {
            Some(Mark::FreeEdge) => next + QUANTUM - start,
            _ if next == start + QUANTUM => QUANTUM,
            _ => return None,
        };
        // SAFETY: the map says that these bytes are free, and a region is used under the lock.
        unsafe { Range::is_intact(start, len).then(|| Range::starting_at(start)) }
    }

    /// Checks the block or free range at `start`, counts it, and returns its length.
    fn check_tile(&self, start: usize, survey: &mut Survey) -> Result<usize, Inconsistency> {
        let wrong = |what| Inconsistency::new(what, start);
        let slab = self.entry(start).as_slab();
        match self.mark(start) {
            Mark::Inside => Err(wrong("a block has no mark")),
            Mark::FreeEdge => {
                let range = self.intact_range(start);
                let range = range.ok_or(wrong("a free range's length is damaged"))?;
                let merged = self.mark_at(range.end()) != Some(Mark::FreeEdge);
                ensure(merged, "two free ranges touch", start)?;
                ensure(slab.is_none(), "a free range is mapped as a slab", start)?;
                survey.ranges += 1;
                survey.free += range.len();
                Ok(range.len())
            }
            mark @ (Mark::Block | Mark::ShortBlock) => {
                let len = self.next_mark(start) - start;
                let padding = usize::from(mark == Mark::ShortBlock) * QUANTUM / 2;
                let agrees = match slab {
                    Some((_, index)) => index == 0 && (start | len).is_multiple_of(PAGE),
                    None => {
                        self.is_block(start, len - padding) || self.entry(start) == Entry::kept(len)
                    }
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
}

impl Ranges {
    /// Checks every region, block and free range, and the totals.
    pub(crate) fn check(&self) -> Result<Survey, Inconsistency> {
        let (mut survey, mut total, mut lent) = (Survey::default(), 0, 0);
        let mut below = usize::MAX;
        while let Some(region) = self.region_at_or_below(below) {
            let start = region.area.start;
            ensure(region.last.get() <= below, "two regions overlap", start)?;
            let mut address = region.first;
            while address < region.limit.get() {
                address += region.check_tile(address, &mut survey)?;
            }
            total += region.len();
            if !matches!(region.origin, Origin::Added) {
                lent += region.len();
            }
            below = start - 1;
        }
        let adds_up = (total, lent) == (self.total, self.lent);
        ensure(adds_up, "the regions do not add up to the total", 0)?;
        let range_at = |address| self.region(address)?.intact_range(address);
        self.bins.check(survey.ranges, survey.free, &range_at)?;
        Ok(survey)
    }
}
