//! Reads a firmware's memory map in place. There is no memory yet in which to sort its ranges.

use core::iter;
use core::ops::Range;

use super::FrameSize;
use super::span::overlap;

/// A list of address ranges, as a function that calls its argument with each of them.
pub(crate) type Ranges<'a> = &'a dyn Fn(&mut dyn FnMut(Range<u64>));

/// The usable addresses that are not reserved. Reading it takes quadratic time in its entries.
pub(super) struct Map<'a> {
    /// The usable ranges.
    pub(super) usable: Ranges<'a>,
    /// The ranges to leave out.
    pub(super) reserved: Ranges<'a>,
    /// One more to leave out, for the tables.
    pub(super) tables: Range<u64>,
    /// The size of a frame.
    pub(super) size: FrameSize,
}

/// The lowest address from `from` on that any of `ranges` has.
fn first_inside(ranges: Ranges, from: u64) -> Option<u64> {
    let mut first = None;
    ranges(&mut |range| {
        let start = range.start.max(from);
        if start < range.end && first.is_none_or(|first| start < first) {
            first = Some(start);
        }
    });
    first
}

/// The lowest address from `from` on that none of `ranges` has.
fn first_outside(ranges: Ranges, mut from: u64) -> u64 {
    loop {
        let before = from;
        ranges(&mut |range| {
            if range.contains(&from) {
                from = range.end;
            }
        });
        if from == before {
            return from;
        }
    }
}

impl Map<'_> {
    /// The start of a range that ends before it starts, if there is one.
    pub(super) fn reversed(&self) -> Option<u64> {
        let mut reversed = None;
        for ranges in [self.usable, self.reserved] {
            ranges(&mut |range| {
                if range.start > range.end {
                    reversed.get_or_insert(range.start);
                }
            });
        }
        reversed
    }

    /// Leaves out the highest `count` frames in a row among `mapped`, and returns their address.
    #[inline(never)] // Its stack and that of a search then do not add up.
    pub(super) fn set_tables_aside(&mut self, count: u64, mapped: Range<u64>) -> Option<u64> {
        // At least one frame must be left beneath the tables, so that there is a span in which to
        // record where they are.
        let parts = self.stretches().map(|frames| overlap(&frames, &mapped));
        let end = parts.filter(|it| it.end > it.start + count).last()?.end;
        self.tables = (end - count) << self.size.shift()..end << self.size.shift();
        Some(self.tables.start)
    }

    /// The numbers of the whole frames, in ascending stretches that are not empty and do not touch.
    pub(super) fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        let reserved = |visit: &mut dyn FnMut(Range<u64>)| {
            (self.reserved)(visit);
            visit(self.tables.clone());
        };
        // What is left of the current stretch of usable addresses, before reserved ranges are cut
        // out of it.
        let mut usable = 0..0;
        iter::from_fn(move || {
            loop {
                if usable.is_empty() {
                    let start = first_inside(self.usable, usable.start)?;
                    usable = start..first_outside(self.usable, start);
                }
                let start = first_outside(&reserved, usable.start);
                let end =
                    first_inside(&reserved, start).map_or(usable.end, |at| at.min(usable.end));
                usable.start = start.max(end);
                let frames = start.div_ceil(self.size.bytes())..end >> self.size.shift();
                if !frames.is_empty() {
                    return Some(frames);
                }
            }
        })
    }
}
