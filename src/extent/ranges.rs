//! The range allocator: carves blocks from free ranges, and merges them back.

use core::cell::Cell;
use core::hint::select_unpredictable as select;
use core::ptr::NonNull;

use super::bins::{Bins, Range};
use super::directory::Directory;
use super::discard::Piece;
use super::map::Mark;
use super::marks::Marks;
use super::region::Region;
use super::search::Searches;
use super::{Block, QUANTUM, padded};
use crate::platform::{FaultKind, asan};
use crate::policy::{self, BULKY, HANDFUL};

/// Everything under the extent lock.
///
/// # Invariants
///
/// Each region's blocks and free ranges tile it, and no two free ranges touch. A block's first
/// quantum is marked as a block, a free range's first and last as free edges, and all others as
/// inside. Every free range is in the bins.
pub(crate) struct Ranges {
    /// The free ranges.
    pub(super) bins: Bins,
    /// The regions' first areas.
    pub(super) directory: Directory,
    /// The region that was last looked up. Cleared whenever one goes.
    pub(super) recent: Cell<Option<NonNull<Region>>>,
    /// The end and the length of the latest [`BULKY`] block. Only a hint: it may be gone.
    pub(super) bulky: (usize, usize),
    /// That block has just grown, and so is likely to grow again.
    pub(super) growing: bool,
    /// Some region may be wholly free.
    pub(super) emptied: bool,
    /// What thorough searches have learnt.
    pub(super) searches: Searches,
    /// The newest piece that a discard under way has finished with.
    pub(super) discarded: Option<NonNull<Piece>>,
    /// Bytes in all regions.
    pub(super) total: usize,
    /// Bytes in the regions that a source lent.
    pub(super) lent: usize,
    /// Bytes in those that one very large block has to itself.
    pub(super) lone: usize,
    /// The address after the last chunk from a [`contiguous`](super::Policy::contiguous) source.
    pub(super) joint: usize,
}

// SAFETY: the pointers are to memory that the heap owns, used only through this value.
unsafe impl Send for Ranges {}

impl Ranges {
    /// No memory, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            bins: Bins::new(),
            directory: Directory::new(),
            recent: Cell::new(None),
            bulky: (0, 0),
            growing: false,
            emptied: false,
            searches: Searches::new(),
            discarded: None,
            total: 0,
            lent: 0,
            lone: 0,
            joint: 0,
        }
    }

    /// Bytes in all regions.
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// Bytes in free ranges.
    #[inline]
    pub(crate) fn free_bytes(&self) -> usize {
        self.bins.bytes()
    }

    /// Whether the quick search would find `size` bytes. A size larger than the whole heap also
    /// gives `true`: fragmentation is not why that fails, so it must not strain the heap.
    #[cold]
    pub(super) fn has_room_for(&self, size: usize) -> bool {
        size > self.total || self.bins.find(padded(size), QUANTUM).is_some()
    }

    /// Whether a block of `size` bytes aligned to `align` [should](policy::fills_holes) fill a hole,
    /// or else must, since no range could hold a slab.
    pub(crate) fn has_only_holes_for(&self, size: usize, align: usize) -> bool {
        let longest = self.bins.first_from(self.bins.highest());
        let longest = longest.map_or(0, |(_, range)| range.len());
        let fills = |(_, best, _): (_, Range, _)| {
            policy::fills_holes(best.len(), longest, self.free_bytes())
        };
        longest < policy::PAGE || self.bins.find(padded(size), align).is_some_and(fills)
    }

    /// The region whose blocks include `address`. The reference is good while the lock is held and
    /// the region is not removed; it is unbounded so that the bins can change meanwhile.
    #[inline(never)]
    pub(super) fn region<'a>(&self, address: usize) -> Option<&'a Region> {
        // SAFETY: `recent` is cleared before its region goes, and a header does not move.
        match self.recent.get().map(|region| unsafe { region.as_ref() }) {
            Some(region) if region.holds(address) => Some(region),
            _ => self.look_up(address),
        }
    }

    /// [`Ranges::region`], by way of the directory.
    #[cold]
    fn look_up<'a>(&self, address: usize) -> Option<&'a Region> {
        let region = self.region_at_or_below(address)?;
        self.recent.set(Some(region.area.region));
        region.holds(address).then_some(region)
    }

    /// The last region that starts at or below `address`, as good as that of [`Ranges::region`].
    pub(super) fn region_at_or_below<'a>(&self, address: usize) -> Option<&'a Region> {
        // SAFETY: a listed region is alive, and its header does not move.
        Some(unsafe { self.directory.at_or_below(address)?.region.as_ref() })
    }

    /// Allocates `size` bytes, a multiple of 8 and not 0, aligned to `align`.
    #[inline(always)]
    pub(crate) fn alloc(&mut self, size: usize, align: usize) -> Option<Block> {
        match self.alloc_near(size, align) {
            Some(start) => Some(Block::dirty(start)),
            None => self.place(size, align),
        }
    }

    /// [`Ranges::alloc`] in the usual case: the best fit is in the region that was last looked up,
    /// has been used before, and has [`Near`](super::marks::Near) marks. Otherwise it does nothing.
    #[inline(never)]
    fn alloc_near(&mut self, size: usize, align: usize) -> Option<NonNull<u8>> {
        let len = padded(size);
        let (bin, range, start) = self.bins.find_inline(len, align)?;
        // SAFETY: `recent` is cleared before its region goes. The block fits the range at `start`,
        // and nothing after its end is marked.
        unsafe {
            if let Some(region) = self.recent.get().map(|region| region.as_ref())
                && region.holds(start)
                && start + len <= region.untouched.get()
                && let Some(near) = region.near(start + len)
                && range.start() != self.bulky.0
            {
                self.bins.remove_first(bin, range);
                if len >= BULKY {
                    (self.bulky, self.growing) = ((start + len, len), false);
                }
                self.cut(near, range, start, size);
                return Some(super::pointer(start));
            }
        }
        None
    }

    /// [`Ranges::alloc`] in every case. It passes over the best fit if that would touch fresh pages
    /// needlessly, or would put a small block right behind a bulky one.
    #[inline(never)]
    pub(crate) fn place(&mut self, size: usize, align: usize) -> Option<Block> {
        let len = padded(size);
        let (_, mut range, mut start) = self.bins.find(len, align)?;
        let mut region = self.region(start)?;
        if start + len > region.untouched.get()
            && let Some(used) = self.used_before(region, range, len, align)
        {
            (region, range, start) = used;
        }
        // A small block right behind a much larger one stops that from growing in place, and splits
        // the free range once the larger is freed. If the larger has just grown, the small one
        // takes another range. Otherwise it takes the far end of this one, unless that end is
        // untouched: memory that is known to be zero must be used from the bottom up.
        if range.start() == self.bulky.0 && policy::is_shy(len, self.bulky.1) {
            if self.growing
                && let Some(other) = self.bins.after(range)
                && let Some(fit) = other.fit(len, align)
            {
                (region, range, start) = (self.region(fit)?, other, fit);
            } else if range.end() <= region.untouched.get() {
                start = (range.end() - len) & !(align - 1);
            }
        } else if len >= BULKY {
            (self.bulky, self.growing) = ((start + len, len), false);
        }
        // SAFETY: the block fits the range at `start`, and the range is in the region.
        Some(unsafe { self.carve(region, range, start, size) })
    }

    /// Allocates a run of up to `most` blocks of `size` bytes, as many as there is room for in the
    /// range that best fits one, and returns the first and how many.
    #[inline(always)]
    pub(crate) fn alloc_run(
        &mut self,
        size: usize,
        align: usize,
        most: usize,
    ) -> Option<(NonNull<u8>, usize)> {
        let count = if most > 1 {
            self.run_length(padded(size), align).min(most)
        } else {
            1
        };
        let run = self
            .alloc(
                if count > 1 {
                    count * padded(size)
                } else {
                    size
                },
                align,
            )?
            .start;
        if count > 1 {
            self.split(run.addr().get(), size, count)?;
        }
        Some((run, count.max(1)))
    }

    /// How many blocks of `len` bytes, each aligned to `align`, could follow each other in the range
    /// that best fits one.
    #[inline(never)]
    fn run_length(&self, len: usize, align: usize) -> usize {
        match self.bins.find(len, align) {
            Some((_, range, start)) if len & (align - 1) == 0 => {
                (range.end() - start).checked_div(len).unwrap_or(1)
            }
            _ => 1,
        }
    }

    /// Cuts the new block at `start` into `count` of `size` bytes.
    #[inline(never)]
    fn split(&mut self, start: usize, size: usize, count: usize) -> Option<()> {
        let (region, len) = (self.region(start)?, padded(size));
        for index in 0..count {
            region.set_mark(start + index * len, Mark::of_block(size));
            region.set_len(start + index * len, len);
        }
        Some(())
    }

    /// Makes a block of `size` bytes at `start`, and lists what it leaves of `range`.
    ///
    /// # Safety
    ///
    /// The block lies within `range`, on a quantum, and `range` is in `region`.
    #[inline(never)]
    pub(super) unsafe fn carve(
        &mut self,
        region: &Region,
        range: Range,
        start: usize,
        size: usize,
    ) -> Block {
        self.bins.remove(range);
        // SAFETY: the caller promises that the block lies within `range`, which is in `region`. The
        // range has just been unlisted.
        unsafe { self.cut(region, range, start, size) };
        let untouched = region.untouched.get();
        region.untouched.set(untouched.max(start + padded(size)));
        Block {
            // SAFETY: no region includes address 0.
            start: unsafe { super::pointer(start) },
            untouched: start >= untouched,
        }
    }

    /// [`Ranges::carve`], once the range is unlisted. No mark after the block's end is touched.
    ///
    /// # Safety
    ///
    /// The block lies within `range`, on a quantum, and `marks` are those of that range's region.
    #[inline(always)]
    unsafe fn cut<M: Marks>(&mut self, marks: M, range: Range, start: usize, size: usize) {
        let (mark, len) = (Mark::of_block(size), padded(size));
        let end = start + len;
        // SAFETY: the range was free, and these are the parts that the block leaves.
        unsafe {
            if start > range.start() {
                marks.set_mark(start - QUANTUM, Mark::FreeEdge);
                self.bins.insert(range.start(), start - range.start());
            }
            if end < range.end() {
                marks.set_mark(end, Mark::FreeEdge);
                M::list(&mut self.bins, end, range.end() - end);
            } else {
                // The range's end edge goes. If that is also `start`, it becomes the block's mark
                // without being cleared first, since the owner of the block before it may be
                // reading it without the lock.
                marks.set_mark(end - QUANTUM, select(len == QUANTUM, mark, Mark::Inside));
            }
        }
        marks.set_mark(start, mark);
        marks.set_len(start, len);
        asan::unpoison(start, len);
    }

    /// Room for a block in memory that has been used before, if the best fit, `range` of `region`,
    /// would have the source map new pages.
    ///
    /// The untouched end of the newest chunk is often the best fit, and taking it would add to the
    /// resident size while freed memory lay idle. A chunk has only one such end, so the search is
    /// short.
    #[cold]
    fn used_before<'a>(
        &self,
        region: &Region,
        mut range: Range,
        len: usize,
        align: usize,
    ) -> Option<(&'a Region, Range, usize)> {
        if !region.on_demand {
            return None;
        }
        for _ in 0..HANDFUL {
            range = self.bins.after(range)?;
            let region = self.region(range.start())?;
            if let Some(start) = range.fit(len, align)
                && !(region.on_demand && start + len > region.untouched.get())
            {
                return Some((region, range, start));
            }
        }
        None
    }

    /// The region of the block of `size` bytes at `start`, if there is such a block.
    #[inline(never)]
    pub(super) fn verify<'a>(&self, start: usize, size: usize) -> Option<&'a Region> {
        let region = self.region(start)?;
        (region.spans(start, padded(size)) && region.is_block(start, size)).then_some(region)
    }

    /// Frees the block of `size` bytes at `start`. If there is no such block, nothing changes, and
    /// the answer is `false`.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and is not used again.
    #[must_use]
    pub(crate) unsafe fn free(&mut self, start: usize, size: usize) -> bool {
        let len = padded(size);
        // SAFETY: `recent` is cleared before its region goes. The block is the caller's to give up,
        // and nothing after its end is marked.
        unsafe {
            if let Some(region) = self.recent.get().map(|region| region.as_ref())
                && region.spans(start, len)
                && let Some(near) = region.near(start + len)
            {
                let is_block = near.is_block(start, size);
                if is_block {
                    self.join(region, near, start, start + len);
                }
                return is_block;
            }
            self.free_anywhere(start, size)
        }
    }

    /// [`Ranges::free`], in any part of any region.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and is not used again.
    #[inline(never)]
    pub(crate) unsafe fn free_anywhere(&mut self, start: usize, size: usize) -> bool {
        let Some(region) = self.verify(start, size) else {
            return false;
        };
        // SAFETY: the block is the caller's to give up.
        unsafe { self.join(region, region, start, start + padded(size)) };
        true
    }

    /// Why a free at `address` was refused, where there are no slabs.
    pub(crate) fn fault_of_free(&self, address: usize) -> FaultKind {
        match self.region(address) {
            None => FaultKind::ForeignPointer,
            Some(_) if !address.is_multiple_of(QUANTUM) => FaultKind::InteriorPointer,
            Some(region) => match region.mark(address) {
                Mark::Inside => FaultKind::InteriorPointer,
                Mark::FreeEdge => FaultKind::DoubleFree,
                Mark::Block | Mark::ShortBlock => FaultKind::WrongSize,
            },
        }
    }

    /// Makes `start..end` free, together with the free ranges that it touches.
    ///
    /// # Safety
    ///
    /// It is unused memory of `region`, unmarked but for its start.
    #[inline(never)]
    pub(super) unsafe fn merge(&mut self, region: &Region, start: usize, end: usize) {
        // SAFETY: the caller promises unused memory of `region`, unmarked but for its start.
        unsafe { self.join(region, region, start, end) }
    }

    /// [`Ranges::merge`], with the region's `marks`. No mark after `end` is touched.
    ///
    /// # Safety
    ///
    /// `start..end` is unused memory of `region`, unmarked but for its start.
    #[inline(always)]
    unsafe fn join<M: Marks>(&mut self, region: &Region, marks: M, start: usize, end: usize) {
        asan::poison(start, end - start);
        let (mut low, mut high) = (start, end);
        // The owner of the block before `low` may be reading the mark there without the lock, to
        // find its block's end. So that mark is never cleared, even for a moment.
        if marks.mark(start - QUANTUM) == Mark::FreeEdge {
            // SAFETY: the quantum before this address is a free edge, and the one at it is in no
            // free range. So a free range ends here, by the invariant of `Ranges`.
            let before = unsafe { Range::ending_at(start) };
            M::unlist(&mut self.bins, before);
            low = before.start();
            marks.set_mark(
                start - QUANTUM,
                select(before.len() == QUANTUM, Mark::FreeEdge, Mark::Inside),
            );
            marks.set_mark(start, Mark::Inside);
        } else {
            marks.set_mark(start, Mark::FreeEdge);
        }
        if marks.mark(end) == Mark::FreeEdge {
            // SAFETY: the quantum at this address is a free edge, and the one before it is in no
            // free range. So a free range starts here, by the invariant of `Ranges`.
            let after = unsafe { Range::starting_at(end) };
            M::unlist(&mut self.bins, after);
            high = after.end();
            marks.set_mark(
                end,
                select(after.len() == QUANTUM, Mark::FreeEdge, Mark::Inside),
            );
        } else {
            marks.set_mark(end - QUANTUM, Mark::FreeEdge);
        }
        // SAFETY: the caller's memory and its free neighbours are unused, and now unlisted.
        unsafe { M::list(&mut self.bins, low, high - low) };
        if low == region.first {
            self.note_free_start(region);
        }
    }

    /// Notes that a free has reached the start of `region`, which may now be wholly free.
    #[cold]
    fn note_free_start(&mut self, region: &Region) {
        self.emptied = true;
        region.idle.set(false);
        self.end_lone(region);
    }

    /// Lets any block use `region`, if one very large block had it to itself.
    #[inline(never)]
    pub(super) fn end_lone(&mut self, region: &Region) {
        if region.lone.replace(false) {
            self.lone -= region.len();
            if let Some(range) = region.range_after(region.first) {
                self.bins.bring_forward(range);
            }
            if let Some(range) = region.range_before(region.limit.get()) {
                self.bins.bring_forward(range);
            }
        }
    }
}

impl Region {
    /// The free range that starts at `address`, where a block ends or the blocks begin. The extent
    /// lock is held.
    #[inline(never)]
    pub(super) fn range_after(&self, address: usize) -> Option<Range> {
        // SAFETY: the quantum at this address is a free edge, and the one before it is in no free
        // range. So a free range starts here, by the invariant of `Ranges`.
        (self.mark(address) == Mark::FreeEdge).then(|| unsafe { Range::starting_at(address) })
    }

    /// The free range that ends at `address`, where a block starts or the blocks end. The extent
    /// lock is held.
    #[inline(never)]
    pub(super) fn range_before(&self, address: usize) -> Option<Range> {
        let is_free = self.mark(address - QUANTUM) == Mark::FreeEdge;
        // SAFETY: the quantum before this address is a free edge, and the one at it is in no free
        // range. So a free range ends here, by the invariant of `Ranges`.
        is_free.then(|| unsafe { Range::ending_at(address) })
    }

    /// The one free range of a region that has no block. The extent lock is held.
    pub(super) fn whole_range(&self) -> Option<Range> {
        let first = self.range_after(self.first)?;
        (first.end() == self.limit.get()).then_some(first)
    }
}
