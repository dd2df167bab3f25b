//! The thorough search, which looks at every free range that might fit, a batch at a time.

use core::ops::DerefMut;

use super::bins::{Range, bin_of};
use super::map::Mark;
use super::marks::Marks;
use super::ranges::Ranges;
use super::{Extents, Hinting, QUANTUM, padded};
use crate::platform::Platform;
use crate::policy::{BATCH, HANDFUL};

/// What thorough searches have learnt, which makes the next one cheap.
pub(super) struct Searches {
    /// How many have begun, wrapping.
    begun: usize,
    /// A length and an alignment that the latest found no room for, or zeroes. That stays true
    /// until a range of that length is listed.
    failed: (usize, usize),
    /// The range after the one that the latest successful search found.
    resume: Cursor,
}

impl Searches {
    /// None yet, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            begun: 0,
            failed: (0, 0),
            resume: Cursor::at_bin(0),
        }
    }
}

/// A place in the bins that outlasts a hold of the lock.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The bin.
    bin: usize,
    /// The address of a range that was in it. If that has gone, the bin is walked from its start.
    start: usize,
}

impl Cursor {
    /// The start of `bin`.
    pub(super) const fn at_bin(bin: usize) -> Self {
        Self { bin, start: 0 }
    }

    /// The place of `range`.
    fn at(range: Range) -> Self {
        Self {
            bin: bin_of(range.len()),
            start: range.start(),
        }
    }
}

impl Ranges {
    /// The range at `cursor`, or the first after it.
    fn range_at(&self, cursor: Cursor) -> Option<Range> {
        match self.range_starting_at(cursor.start) {
            Some(range) if bin_of(range.len()) == cursor.bin => Some(range),
            _ => Some(self.bins.first_from(cursor.bin)?.1),
        }
    }

    /// The free range that starts at `address`, which may be any quantum, unless it is set aside.
    fn range_starting_at(&self, address: usize) -> Option<Range> {
        let region = self.region(address)?;
        if region.lone.get() || region.mark(address) != Mark::FreeEdge {
            return None;
        }
        // A free edge is a range's last quantum if a block or the region's limit comes next.
        // Otherwise it is the first.
        let end = address + QUANTUM;
        if end == region.limit.get() || region.mark(end).starts_block() {
            region
                .range_before(end)
                .filter(|range| range.start() == address)
        } else {
            region.range_after(address)
        }
    }

    /// Lets any block use the chunk of `range`, which was set aside.
    fn share(&mut self, range: Range) {
        match self.region(range.start()) {
            Some(region) if region.lone.get() => self.end_lone(region),
            _ => self.bins.bring_forward(range),
        }
    }

    /// Whether the latest search shows that no range has room for `len` bytes aligned to `align`.
    fn is_hopeless(&self, len: usize, align: usize) -> bool {
        let failed = self.searches.failed;
        self.bins.longest_new < failed.0 && len >= failed.0 && align >= failed.1
    }
}

/// Looks at one free range under the lock, and says whether the walk is done.
type Visitor<'a> = dyn FnMut(&mut Ranges, Range) -> bool + 'a;

/// [`Extents::walk`], which also ends if `lock` does not get the lock.
#[inline(always)]
pub(super) fn walk<L: DerefMut<Target = Ranges>>(
    lock: impl Fn() -> Option<L>,
    mut cursor: Cursor,
    visit: &mut Visitor,
) -> bool {
    while let Some(mut ranges) = lock() {
        let mut next = ranges.range_at(cursor);
        for _ in 0..BATCH {
            let Some(range) = next else { return false };
            if visit(&mut ranges, range) {
                return true;
            }
            next = ranges.bins.after(range);
        }
        let Some(range) = next else { return false };
        cursor = Cursor::at(range);
    }
    false
}

impl<H: Hinting> Extents<H> {
    /// Shows `visit` each range from `cursor` up, under the lock, until it says that it is done.
    /// A range that stays as it is meanwhile is not missed.
    fn walk<P: Platform>(&self, cursor: Cursor, visit: &mut Visitor) -> bool {
        walk(|| Some(self.lock::<P>()), cursor, visit)
    }

    /// Looks everywhere for a free range that holds `size` bytes aligned to `align`, and says whether
    /// there is one. It is left where the quick search finds it.
    #[inline(never)]
    pub(crate) fn search<P: Platform>(&self, size: usize, align: usize) -> bool {
        let (len, align) = (padded(size), align.max(QUANTUM));
        if len > self.size().1 {
            return false;
        }
        let mut bring_forward = |ranges: &mut Ranges, range: Range| {
            let fits = range.fit(len, align).is_some();
            if fits {
                ranges.searches.resume = range.next().map_or(Cursor::at_bin(0), Cursor::at);
                ranges.bins.bring_forward(range);
            }
            fits
        };
        // Another CPU may list a range behind the walk, which then starts again.
        for _ in 0..HANDFUL {
            let mut ranges = self.lock::<P>();
            if ranges.bins.find(len, align).is_some() {
                return true;
            }
            if ranges.is_hopeless(len, align) || ranges.bins.highest() < bin_of(len) {
                return false;
            }
            let (ticket, resume) = (
                ranges.searches.begun.wrapping_add(1),
                ranges.searches.resume,
            );
            (ranges.searches.begun, ranges.searches.failed) = (ticket, (0, 0));
            ranges.bins.longest_new = 0;
            drop(ranges);

            // Ranges that fit often follow each other in a bin, behind many that are a little too
            // short. So the walk starts where the last one succeeded.
            let found = (resume.bin >= bin_of(len) && self.walk::<P>(resume, &mut bring_forward))
                || self.walk::<P>(Cursor::at_bin(bin_of(len)), &mut bring_forward);
            if found {
                return true;
            }
            let mut ranges = self.lock::<P>();
            if ranges.searches.begun == ticket && ranges.bins.longest_new < len {
                ranges.searches.failed = (len, align);
                return false;
            }
        }
        false
    }

    /// Lets any block use the rest of every very large block's chunk.
    pub(crate) fn share_chunks<P: Platform>(&self) {
        while self.aside.get() > 0 {
            let mut ranges = self.lock::<P>();
            match ranges.bins.any_aside() {
                Some(range) => ranges.share(range),
                None => self.aside.set(0),
            }
        }
    }

    /// Shows `visit` every free range that is not set aside, under the lock.
    pub(super) fn for_each_range<P: Platform>(
        &self,
        visit: &mut dyn FnMut(core::ops::Range<usize>),
    ) {
        self.walk::<P>(Cursor::at_bin(bin_of(QUANTUM)), &mut |_, range| {
            visit(range.start()..range.end());
            false
        });
    }

    /// The length of the longest free range.
    pub(crate) fn longest_range<P: Platform>(&self) -> usize {
        let (mut longest, highest) = (0, self.lock::<P>().bins.highest());
        self.walk::<P>(Cursor::at_bin(highest), &mut |_, range| {
            longest = longest.max(range.len());
            false
        });
        longest
    }
}
