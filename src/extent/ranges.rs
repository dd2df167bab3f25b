//! The range allocator: carves blocks from free ranges, and merges them back.

use core::cell::Cell;
use core::ptr::NonNull;

use super::bins::{Bins, PROBES, Range};
use super::directory::Directory;
use super::discard::Parked;
use super::map::{Entry, Map, Mark};
use super::region::{Area, Region};
use super::{Block, PAGE, QUANTUM, padded};
use crate::platform::{Fault, FaultKind, asan};

/// A block this long may be a short-lived buffer, which smaller blocks should not settle behind.
const BULKY: usize = 2 * PAGE;
/// Blocks this many times shorter than a bulky one keep away from it.
const SHY: usize = 8;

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
    /// The regions.
    pub(super) directory: Directory,
    /// The area that was last looked up. Cleared whenever an area moves or goes.
    pub(super) recent: Cell<Option<NonNull<Area>>>,
    /// The newest piece that a discard under way has finished with.
    pub(super) parked: Option<NonNull<Parked>>,
    /// Bytes in all regions.
    pub(super) total: usize,
    /// Bytes in the regions that a source lent.
    pub(super) lent: usize,
    /// Bytes in blocks too large for a size class, as tallied by their allocator.
    pub(crate) large: usize,
    /// The end and the length of the latest [`BULKY`] block. Only a hint: it may be gone.
    bulky: (usize, usize),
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
            parked: None,
            total: 0,
            lent: 0,
            large: 0,
            bulky: (0, 0),
        }
    }

    /// Bytes in all regions.
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// Bytes in free ranges.
    pub(crate) fn free_bytes(&self) -> usize {
        self.bins.bytes()
    }

    /// The start and length of a few of the largest free ranges, in each of which a block that
    /// fits is sure to be found room.
    pub(crate) fn largest(&self) -> impl Iterator<Item = (usize, usize)> {
        self.bins
            .largest()
            .map(|range| (range.start(), range.len()))
    }

    /// The area that describes `address`, if that is among some region's blocks.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(super) fn area(&self, address: usize) -> Option<&Area> {
        let describes = |area: &&Area| area.map.covers(address) && area.region().holds(address);
        // SAFETY: `recent` is cleared before its area moves or goes.
        let recent = self.recent.get().map(|area| unsafe { area.as_ref() });
        recent.filter(describes).or_else(|| {
            let area = self.directory.at_or_below(address).filter(describes)?;
            self.recent.set(Some(area.into()));
            Some(area)
        })
    }

    /// The region that holds `address`. The reference is good while the lock is held and the
    /// region is not removed; it is unbounded so that the bins can change meanwhile.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn region<'a>(&self, address: usize) -> Option<&'a Region> {
        // SAFETY: a region's header does not move, and no caller removes the region.
        self.area(address)
            .map(|area| unsafe { area.region.as_ref() })
    }

    /// The map that describes `address` in `region`.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn map<'a>(&'a self, region: &'a Region, address: usize) -> &'a Map {
        if region.area.map.covers(address) {
            return &region.area.map;
        }
        self.extra_map(address).unwrap_or(&region.area.map)
    }

    /// The map that describes `address`, which `extend` added.
    #[cold]
    fn extra_map(&self, address: usize) -> Option<&Map> {
        self.area(address).map(|area| &area.map)
    }

    /// Marks `address` in `region`.
    fn set_mark(&self, region: &Region, address: usize, mark: Mark) {
        self.map(region, address).set_mark(address, mark);
    }

    /// Whether `address` is in `region`, at the edge of a free range.
    fn is_free_edge(&self, region: &Region, address: usize) -> bool {
        region.holds(address) && self.map(region, address).mark(address) == Mark::FreeEdge
    }

    /// The free range of `region` that starts at `address`, where a block ends or the blocks begin.
    pub(super) fn range_at(&self, region: &Region, address: usize) -> Option<Range> {
        self.is_free_edge(region, address).then(|| {
            // SAFETY: an edge with no free range before it is a start.
            unsafe { Range::starting_at(region.pointer(address)) }
        })
    }

    /// Makes `start..end` a free range, if it is not empty.
    ///
    /// # Safety
    ///
    /// It is unused memory of `region`, unmarked but for its edges, and touches no free range.
    unsafe fn list(&mut self, region: &Region, start: usize, end: usize) {
        if start < end {
            self.set_mark(region, start, Mark::FreeEdge);
            self.set_mark(region, end - QUANTUM, Mark::FreeEdge);
            // SAFETY: by the caller's promise.
            unsafe { self.bins.insert(region.pointer(start), end - start) };
        }
    }

    /// Records a block of `size` bytes at `start`.
    fn record(&self, region: &Region, start: usize, size: usize) {
        let (map, len) = (self.map(region, start), padded(size));
        map.set_mark(
            start,
            if len == size {
                Mark::Block
            } else {
                Mark::ShortBlock
            },
        );
        let end = start + len;
        asan::unpoison(start, len);
        if start % PAGE + len >= PAGE || end == region.limit.get() {
            map.set_entry(start, Entry::length(len));
        }
        region.untouched.set(region.untouched.get().max(end));
        region.idle.set(false);
    }

    /// Allocates `size` bytes, a multiple of 8 and not 0, aligned to `align`.
    pub(crate) fn alloc(&mut self, size: usize, align: usize) -> Option<Block> {
        self.alloc_within(size, align, usize::MAX)
    }

    /// As [`Ranges::alloc`], but only from a free range of at most `most` bytes.
    pub(crate) fn alloc_within(&mut self, size: usize, align: usize, most: usize) -> Option<Block> {
        let len = size.checked_next_multiple_of(QUANTUM)?;
        let (mut range, mut start) = self
            .bins
            .find(len, align)
            .filter(|found| found.0.len() <= most)?;
        let mut region = self.region(start)?;
        if region.would_map(start + len)
            && let Some(used) = self.used_before(range, len, align, most)
        {
            (region, range, start) = used;
        }
        let low = range.start();
        let high = low + self.bins.remove(range);
        // Right behind a much larger block, this one would split the range when that is freed, so
        // it takes the far end. Not in memory known to be zero, which is used from the bottom up.
        if low == self.bulky.0 && len <= self.bulky.1 / SHY && high <= region.untouched.get() {
            start = (high - len) & !(align - 1);
        } else if len >= BULKY {
            self.bulky = (start + len, len);
        }
        let end = start + len;
        // SAFETY: the range was free, and these are the parts that the block leaves.
        unsafe {
            self.list(region, low, start);
            self.list(region, end, high);
        }
        if end == high && len > QUANTUM {
            self.set_mark(region, end - QUANTUM, Mark::Inside);
        }
        let untouched = start >= region.untouched.get();
        self.record(region, start, size);
        Some(Block {
            start: region.pointer(start),
            untouched,
        })
    }

    /// Room for a block in memory that has been used before, in a range of at most `most` bytes
    /// that is a worse fit than `range`.
    ///
    /// The untouched end of the newest chunk is often the best fit, and taking it would add to the
    /// resident size while freed memory lay idle. A chunk has only one such end, so the search is
    /// short.
    #[cold]
    fn used_before<'a>(
        &self,
        mut range: Range,
        len: usize,
        align: usize,
        most: usize,
    ) -> Option<(&'a Region, Range, usize)> {
        for _ in 0..PROBES {
            range = self.bins.after(range).filter(|next| next.len() <= most)?;
            let region = self.region(range.start())?;
            if let Some(start) = range.fit(len, align)
                && !region.would_map(start + len)
            {
                return Some((region, range, start));
            }
        }
        None
    }

    /// The region of the block of `size` bytes at `start`, or the reason why there is none.
    fn verify<'a>(&self, start: usize, size: usize) -> Result<&'a Region, Fault> {
        let fault = |kind| Fault::new(kind, start);
        let region = self.region(start).ok_or(fault(FaultKind::ForeignPointer))?;
        let found = super::owner::block_size(self.map(region, start), start).map_err(fault)?;
        if found == size {
            Ok(region)
        } else {
            Err(fault(FaultKind::WrongSize))
        }
    }

    /// Frees the block of `size` bytes at `start`. If there is no such block, nothing changes.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and is not used again.
    pub(crate) unsafe fn free(&mut self, start: usize, size: usize) -> Result<(), Fault> {
        let region = self.verify(start, size)?;
        // SAFETY: the block is the caller's to give up.
        unsafe { self.merge(region, start, start + padded(size)) };
        Ok(())
    }

    /// Makes `start..end` free, together with the free ranges that it touches.
    ///
    /// # Safety
    ///
    /// It is unused memory of `region`, unmarked but for its start.
    pub(super) unsafe fn merge(&mut self, region: &Region, start: usize, end: usize) {
        asan::poison(start, end - start);
        let (mut low, mut high) = (start, end);
        if let Some(range) = self.range_at(region, end) {
            high += self.bins.remove(range);
            self.set_mark(region, end, Mark::Inside);
        }
        if self.is_free_edge(region, start - QUANTUM) {
            // SAFETY: an edge with no free range after it is an end.
            low -= self
                .bins
                .remove(unsafe { Range::ending_at(region.pointer(start)) });
            self.set_mark(region, start, Mark::Inside);
            // The mark at `low` ends a live block, so it is never cleared, even for a moment.
            if start - QUANTUM > low {
                self.set_mark(region, start - QUANTUM, Mark::Inside);
            }
        }
        // SAFETY: the neighbours were taken in, and their inner edges cleared.
        unsafe { self.list(region, low, high) };
    }

    /// Resizes the block at `start` from `old` to `new` bytes in place, if there is room.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and what is cut off is not used again.
    pub(crate) unsafe fn resize(
        &mut self,
        start: usize,
        old: usize,
        new: usize,
    ) -> Result<Option<NonNull<u8>>, Fault> {
        let region = self.verify(start, old)?;
        let old_end = start + padded(old);
        let Some(end) = start.checked_add(padded(new)) else {
            return Ok(None);
        };
        if end < old_end {
            // SAFETY: the caller gives up the tail.
            unsafe { self.merge(region, end, old_end) };
        } else if end > old_end {
            let after = self.range_at(region, old_end);
            let Some(range) = after.filter(|range| range.len() >= end - old_end) else {
                return Ok(None);
            };
            let high = old_end + self.bins.remove(range);
            self.set_mark(region, old_end, Mark::Inside);
            self.set_mark(region, high - QUANTUM, Mark::Inside);
            // SAFETY: this is what the block leaves of a free range.
            unsafe { self.list(region, end, high) };
        }
        self.record(region, start, new);
        Ok(Some(region.pointer(start)))
    }

    /// Allocates a slab of `len` bytes, whole pages aligned to `align`, and gives `tag` to the
    /// first `tagged` of them, in which its items start.
    pub(crate) fn alloc_slab(
        &mut self,
        len: usize,
        align: usize,
        tag: u8,
        tagged: usize,
    ) -> Option<NonNull<u8>> {
        let slab = self.alloc(len, align)?.start;
        self.set_entries(slab.addr().get(), tagged, &|index| Entry::slab(tag, index));
        Some(slab)
    }

    /// Frees a slab.
    ///
    /// # Safety
    ///
    /// It came from [`Ranges::alloc_slab`] with these values, and is not used again.
    pub(crate) unsafe fn free_slab(&mut self, start: usize, len: usize, tagged: usize) {
        if let Some(region) = self.region(start) {
            self.set_entries(start, tagged, &|_| Entry::length(0));
            // SAFETY: the slab is the caller's to give up.
            unsafe { self.merge(region, start, start + len) };
        }
    }

    /// Sets the entries of `pages` pages from `start`.
    fn set_entries(&self, start: usize, pages: usize, entry: &dyn Fn(usize) -> Entry) {
        let Some(region) = self.region(start) else {
            return;
        };
        for index in 0..pages {
            let page = start + index * PAGE;
            self.map(region, page).set_entry(page, entry(index));
        }
    }
}
