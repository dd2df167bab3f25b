//! Blocks that change their size, and large blocks, which are placed with that in mind.

use super::bins::Range;
use super::map::Mark;
use super::marks::Marks;
use super::ranges::Ranges;
use super::region::Origin;
use super::{Block, QUANTUM, padded};
use crate::platform::asan;
use crate::policy::{self, BULKY};

impl Ranges {
    /// Allocates a large block of `size` bytes aligned to `align`. If it is `growing`, it is placed
    /// with room to grow further, if some range is long enough for that.
    #[inline]
    pub(crate) fn alloc_large(
        &mut self,
        size: usize,
        align: usize,
        growing: bool,
    ) -> Option<Block> {
        let roomy = if growing {
            self.alloc_with_headroom(size, align)
        } else {
            None
        };
        let block = roomy.or_else(|| self.alloc(size, align))?;
        self.note_bulky(block.start.addr().get(), size, growing);
        Some(block)
    }

    /// Allocates a block within a range that leaves it [`policy::headroom`].
    #[inline(never)]
    fn alloc_with_headroom(&mut self, size: usize, align: usize) -> Option<Block> {
        let (len, offset) = policy::headroom(size);
        let (_, range, lowest) = self
            .bins
            .find(padded(len.min(isize::MAX as usize)), align)?;
        let region = self.region(lowest)?;
        // The start of a region has no block before it to leave room for.
        let offset = if range.start() == region.first {
            0
        } else {
            offset
        };
        let start = lowest + (offset.min(range.end() - lowest - size) & !(align.max(QUANTUM) - 1));
        // SAFETY: the block fits `range` at `lowest`. The offset is a multiple of the alignment,
        // and no more than the range has to spare.
        Some(unsafe { self.carve(region, range, start, size) })
    }

    /// Notes the block of `len` bytes at `start`, just placed or resized, if it is bulky.
    fn note_bulky(&mut self, start: usize, len: usize, growing: bool) {
        if len >= BULKY {
            (self.bulky, self.growing) = ((start + len, len), growing);
        }
    }

    /// Keeps small blocks out of the chunk of the block of `size` bytes at `start`, just placed or
    /// resized, if it is very large and alone there.
    #[inline(never)]
    pub(super) fn keep_alone(&mut self, start: usize, size: usize) {
        let (len, end) = (padded(size), start + padded(size));
        let Some(region) = self.region(start) else {
            return;
        };
        if !matches!(region.origin, Origin::Loan(_)) {
            return;
        }
        let (before, after) = (region.range_before(start), region.range_after(end));
        let lone = policy::wants_chunk_alone(len, region.len())
            && before.map_or(start, Range::start) == region.first
            && after.map_or(end, Range::end) == region.limit.get();
        self.end_lone(region);
        if lone {
            if let Some(range) = before {
                self.bins.set_aside(range);
            }
            if let Some(range) = after {
                self.bins.set_aside(range);
            }
            region.lone.set(true);
            self.lone += region.len();
        }
    }

    /// Resizes the block at `start` from `old` to `new` bytes in place, if there is such a block
    /// and it has room. Says whether it did.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and what is cut off is not used again.
    pub(crate) unsafe fn resize(&mut self, start: usize, old: usize, new: usize) -> bool {
        let Some(region) = self.verify(start, old) else {
            return false;
        };
        let (old_end, len, marks) = (start + padded(old), padded(new), region);
        if let Some(more @ 1..) = len.checked_sub(padded(old)) {
            let Some(after) = region
                .range_after(old_end)
                .filter(|range| range.len() >= more)
            else {
                return false;
            };
            // SAFETY: the range has `more` bytes at its start. They then join the block.
            unsafe { self.carve(region, after, old_end, more) };
            marks.set_mark(old_end, Mark::Inside);
        } else if start + len < old_end {
            // SAFETY: the caller gives up the tail, which is inside the block and so unmarked.
            unsafe { self.merge(region, start + len, old_end) };
        }
        marks.set_mark(start, Mark::of_block(new));
        marks.set_len(start, len);
        self.note_bulky(start, len, new > old);
        // The free ranges beside the block have changed, and are no longer both set aside. The
        // caller decides anew whether it has its chunk to itself.
        self.end_lone(region);
        true
    }

    /// Grows the block of `old` bytes at `start` down into the free range before it, and up into
    /// the one after it, if they make room for `new` bytes aligned to `align`.
    ///
    /// Returns the block's new start and its size, which covers `new` bytes and also the old block.
    /// The caller moves the contents with no lock held, and then resizes it to `new`.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's.
    pub(crate) unsafe fn grow_downwards(
        &mut self,
        (start, old): (usize, usize),
        new: usize,
        align: usize,
    ) -> Option<(usize, usize)> {
        let region = self.verify(start, old)?;
        let before = region.range_before(start)?;
        let low = before.fit(QUANTUM, align)?;
        let end = low.checked_add(padded(new))?.max(start + padded(old));
        // SAFETY: the block is the caller's and only grows, and `low..start` is in `before`.
        unsafe {
            if !self.resize(start, old, end - start) {
                return None;
            }
            self.carve(region, before, low, start - low);
        }
        region.set_mark(start, Mark::Inside);
        region.set_len(low, end - low);
        asan::unpoison(low, end - low);
        Some((low, end - low))
    }
}
