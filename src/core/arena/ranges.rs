//! Free ranges: segregated fit, with merging in constant time.
//!
//! A free range starts with three words: the next range in its bin, the previous one, and its
//! length. Its last word is its length again. A range of one quantum may have room only for the
//! links, so its second word has [`SHORT`] set, and stands in for both lengths.
//!
//! Mispredicted branches are most of such an allocator's time, so the lists are changed without any.

use core::hint::select_unpredictable as select;

use crate::core::region::map::{EDGE, Map, Mark, START, WORD};
use crate::core::region::{Region, Regions, pointer};
use crate::core::size_class::{BINS, QUANTUM, bin_of};
use crate::platform::{FaultKind, asan};

/// The offset of a free range's link to the previous one in its bin.
pub(super) const PREVIOUS: usize = WORD;
/// Set in that link if the range is one quantum long.
pub(super) const SHORT: usize = 1;
/// The offset of a longer range's length.
const LEN: usize = QUANTUM;
/// The bits in a word.
const BITS: usize = usize::BITS as usize;

/// A free range.
#[derive(Clone, Copy)]
pub(crate) struct Free {
    /// Its first byte.
    pub(crate) start: usize,
    /// Its length.
    pub(crate) len: usize,
}

impl Free {
    /// The address after it.
    #[inline(always)]
    pub(crate) fn end(self) -> usize {
        self.start + self.len
    }

    /// Where in it a block of `len` bytes aligned to `align` can lie.
    #[inline(always)]
    pub(crate) fn place(self, len: usize, align: usize) -> Option<usize> {
        // Both terms are at most `isize::MAX + 1`, and the gap is less.
        let gap = self.start.wrapping_neg() & (align - 1);
        (gap + len <= self.len).then(|| self.start + gap)
    }
}

/// Reads the word at `at`.
///
/// # Safety
///
/// It is in a free range, whose arena's lock the caller holds.
#[inline(always)]
pub(super) unsafe fn peek(at: usize) -> usize {
    // SAFETY: the caller promises a word of a region that nobody else is using.
    unsafe { asan::read(pointer(at).as_ptr()) }
}

/// A pointer to the word at `at`, which need not be valid.
#[inline(always)]
fn word(at: usize) -> *mut usize {
    core::ptr::with_exposed_provenance_mut(at)
}

/// The free range that starts at `at`.
///
/// # Safety
///
/// There is one, and the caller holds the lock.
#[inline(always)]
pub(super) unsafe fn range_from(at: usize) -> Free {
    // SAFETY: a range has a word for its length unless it is short, and then another is read.
    let len = unsafe {
        let is_short = peek(at + PREVIOUS) & SHORT != 0;
        select(is_short, QUANTUM, peek(at + select(is_short, 0, LEN)))
    };
    Free { start: at, len }
}

/// The free range that ends at `end`.
///
/// # Safety
///
/// There is one, and the caller holds the lock.
#[inline(always)]
pub(super) unsafe fn range_to(end: usize) -> Free {
    // SAFETY: the caller promises that this is a free range's last word.
    let last = unsafe { peek(end - WORD) };
    let len = select(last & SHORT != 0, QUANTUM, last);
    Free {
        start: end.wrapping_sub(len),
        len,
    }
}

/// An arena's regions and free ranges. All zeroes is empty.
///
/// # Invariants
///
/// Every free range is in its bin, and has [`EDGE`] at both ends. No two touch.
#[repr(C)]
pub(crate) struct Ranges {
    /// The bytes in free ranges.
    pub(crate) free: usize,
    /// The bytes of free items in slabs.
    pub(super) vacant: usize,
    /// The address of a free range whose links were found overwritten, or 0. The arena reports it
    /// once the lock is open.
    pub(super) damaged: usize,
    /// The first block and the length of the region that was used last.
    recent: (usize, usize),
    /// That region's map.
    recent_map: Map,
    /// The addresses in the newest chunk that are still as zero as the source made them, but for a
    /// free range's words.
    pub(super) zeroed: (usize, usize),
    /// Stands in for the link of a missing successor.
    sink: usize,
    /// A bit for each bin that is not empty.
    filled: [usize; BINS.div_ceil(BITS)],
    /// The first range of each bin, or 0.
    pub(super) bins: [usize; BINS],
    /// The regions.
    pub(crate) regions: Regions,
}

// SAFETY: the regions' headers and free ranges are reached only through this value.
unsafe impl Send for Ranges {}

impl Ranges {
    /// No memory.
    pub(super) const fn new() -> Self {
        Self {
            free: 0,
            vacant: 0,
            damaged: 0,
            recent: (0, 0),
            recent_map: Map::new(0, 0),
            zeroed: (0, 0),
            sink: 0,
            filled: [0; BINS.div_ceil(BITS)],
            bins: [0; BINS],
            regions: Regions::new(),
        }
    }

    /// The map of the region that has the `len` bytes at `at`, where `len` is not 0.
    #[inline(always)]
    pub(crate) fn map_of(&mut self, at: usize, len: usize) -> Option<Map> {
        if at.wrapping_sub(self.recent.0) >= self.recent.1 {
            self.visit_region_of(at)?;
        }
        (len <= self.recent.1 - (at - self.recent.0)).then_some(self.recent_map)
    }

    /// Makes the region that has `at` the recent one.
    #[cold]
    fn visit_region_of(&mut self, at: usize) -> Option<()> {
        self.regions.holding(at).map(|region| self.visit(region))
    }

    /// Makes `region` the recent one. Whoever changes its bounds or its map calls this again.
    pub(super) fn visit(&mut self, region: &Region) {
        region.idle.set(false);
        self.recent = (region.first, region.top.get() - region.first);
        self.recent_map = region.map();
    }

    /// Has the next request look its region up.
    pub(super) fn forget_recent(&mut self) {
        self.recent = (0, 0);
    }

    /// The map for `at`.
    ///
    /// # Safety
    ///
    /// It is in one of these blocks or free ranges.
    #[inline(always)]
    pub(super) unsafe fn own_map(&mut self, at: usize) -> Map {
        if at.wrapping_sub(self.recent.0) >= self.recent.1 {
            self.visit_region_of(at);
        }
        self.recent_map
    }

    /// The first bin from `bin` on that is not empty.
    #[inline(always)]
    pub(super) fn filled_from(&self, bin: usize) -> Option<usize> {
        let (mut index, mut base) = (bin / BITS, bin);
        let mut bits = self.filled.get(index)? >> (bin % BITS);
        while bits == 0 {
            index += 1;
            (bits, base) = (*self.filled.get(index)?, index * BITS);
        }
        let found = base + bits.trailing_zeros() as usize;
        // SAFETY: only bins have their bits set.
        unsafe { core::hint::assert_unchecked(found < BINS) };
        Some(found)
    }

    /// The last bin that is not empty.
    pub(super) fn last_filled(&self) -> Option<usize> {
        let index = self.filled.iter().rposition(|&bits| bits != 0)?;
        Some(index * BITS + self.filled[index].ilog2() as usize)
    }

    /// A free range from the lowest bin that can hold `len` bytes aligned to `align`, that bin, and
    /// the block's address. It looks only at each bin's first, so it may miss one that barely fits.
    #[inline(always)]
    pub(super) fn find(&self, len: usize, align: usize) -> Option<(Free, usize, usize)> {
        let mut bin = bin_of(len);
        loop {
            bin = self.filled_from(bin)?;
            // SAFETY: a bin that is not empty starts with a free range.
            let range = unsafe { range_from(self.bins[bin]) };
            if let Some(at) = range.place(len, align) {
                return Some((range, bin, at));
            }
            bin += 1;
        }
    }

    /// Allocates a block of `len` bytes, in whole quanta and not 0, if [`Ranges::find`] has a place.
    #[inline(always)]
    pub(crate) fn alloc(&mut self, len: usize, align: usize) -> Option<usize> {
        let (range, bin, at) = self.find(len, align)?;
        // SAFETY: `find` has just placed the block in that range, which is the first of its bin.
        unsafe {
            self.unlist_from(range, bin, true);
            self.cut(range, at, len);
        }
        Some(at)
    }

    /// Allocates from one to `most` blocks of `len` bytes in a row, from the best range for one.
    /// Returns the first's address and their number.
    #[inline(never)]
    pub(crate) fn alloc_row(
        &mut self,
        len: usize,
        align: usize,
        most: usize,
    ) -> Option<(usize, usize)> {
        let (range, _, at) = self.find(len, align)?;
        let count = most.min((range.end() - at) / len);
        // SAFETY: `find` has placed the first block in that range, which has room for `count`.
        unsafe {
            let map = self.take(range, at, count * len);
            (1..count).for_each(|nth| map.flip(at + nth * len, START));
        }
        Some((at, count))
    }

    /// Makes a block of the `len` bytes at `at`, lists what is left of `range`, and returns the map.
    ///
    /// # Safety
    ///
    /// They are whole quanta, and lie in `range`, which has just been taken out of its bin.
    #[inline(always)]
    unsafe fn cut(&mut self, range: Free, at: usize, len: usize) -> Map {
        let end = at + len;
        self.free -= len;
        if end > self.zeroed.0 && end <= self.zeroed.1 {
            self.zeroed.0 = end;
        }
        // SAFETY: the caller promises the range, so its region's map covers both ends of the block,
        // and what is left on either side is free.
        unsafe {
            let map = self.own_map(at);
            if range.start < at {
                self.list(range.start, at - range.start);
            }
            if end < range.end() {
                self.list(end, range.end() - end);
            }
            // The end comes first. In the other order, a block of one quantum would for a moment
            // look like a slab to a reader without the lock.
            map.flip(end, EDGE);
            map.flip(at, START | EDGE);
            asan::unpoison(at, len);
            map
        }
    }

    /// Makes a block of the `len` bytes at `at`, and returns its map.
    ///
    /// # Safety
    ///
    /// They are whole quanta, and lie in `range`, which is one of these free ranges.
    #[inline(never)]
    pub(super) unsafe fn take(&mut self, range: Free, at: usize, len: usize) -> Map {
        // SAFETY: the caller promises the range, and the block within it.
        unsafe {
            self.unlist(range);
            self.cut(range, at, len)
        }
    }

    /// The marks at both ends of the block of `len` bytes at `at`, with their bits, if the map shows
    /// one there. Of the marks that would lie within a wrong `len`, it sees those in the first word.
    #[inline(always)]
    pub(super) fn block_at<'a>(&mut self, at: usize, len: usize) -> Option<[(Mark<'a>, usize); 2]> {
        let map = self.map_of(at, len)?;
        // SAFETY: the map covers both ends.
        let (low, high) = unsafe { (map.mark(at)?, map.mark(at + len)?) };
        let (below, above) = (low.onwards(), high.onwards() & (START | EDGE));
        // The bits after the start's, up to the end's or else the word's, must be clear.
        let inside = (below & !(START | EDGE)) << (BITS - (len / (QUANTUM / 2)).min(BITS));
        let is_block =
            below & START != 0 && (above == START || above == EDGE) && inside | (at % QUANTUM) == 0;
        is_block.then_some([(low, below), (high, above)])
    }

    /// Frees the block of `len` bytes at `at`, if the map has one there, and says whether it did.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free(&mut self, at: usize, len: usize) -> bool {
        let Some([(start, below), (end, above)]) = self.block_at(at, len) else {
            return false;
        };
        let (mut low, mut high) = (at, at + len);
        // SAFETY: the map shows a block there, which the caller gives up. A neighbour is read only if
        // `EDGE` says that it is free.
        unsafe {
            start.flip(START | EDGE);
            end.flip(EDGE);
            asan::poison(at, len);
            if above == EDGE {
                let after = range_from(high);
                self.unlist(after);
                high += after.len;
            }
            if below & EDGE != 0 {
                let before = range_to(low);
                self.unlist(before);
                low = before.start;
            }
            // A damaged neighbour's length cannot be trusted.
            if self.damaged == 0 {
                self.list(low, high - low);
            }
        }
        self.free += len;
        true
    }

    /// [`Ranges::free`] without a copy of its code, for the paths where speed matters less.
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(never)]
    pub(crate) unsafe fn try_release(&mut self, at: usize, len: usize) -> bool {
        // SAFETY: the caller makes the same promise.
        unsafe { self.free(at, len) }
    }

    /// Frees the `len` bytes at `at`, which may be only a part of a block.
    ///
    /// # Safety
    ///
    /// They are whole quanta of one block, are the caller's, and are not used again.
    #[inline(never)]
    pub(crate) unsafe fn release(&mut self, at: usize, len: usize) {
        // SAFETY: the caller promises that the bytes are in a block, and gives them up.
        let freed = unsafe {
            let map = self.own_map(at);
            split(map, at);
            split(map, at + len);
            self.try_release(at, len)
        };
        debug_assert!(freed);
    }

    /// Why the free of a block at `at` was refused.
    #[cold]
    pub(crate) fn blame(&mut self, at: usize) -> FaultKind {
        let Some(region) = self.regions.owning(at) else {
            return FaultKind::ForeignPointer;
        };
        let (map, quantum) = (region.map(), at & !(QUANTUM - 1));
        // SAFETY: the map covers the region up to its top. The first mark at or after `at` says
        // whether the memory there is free.
        let (here, next) = unsafe {
            let next = map.next_mark(quantum + QUANTUM, region.top.get());
            (map.get(quantum), next.map(|mark| map.get(mark)))
        };
        if at == quantum && here & START != 0 {
            FaultKind::WrongSize
        } else if at == quantum && next == Some(START | EDGE) {
            FaultKind::DoubleFree
        } else {
            FaultKind::InteriorPointer
        }
    }

    /// Puts the `len` bytes at `at` in their bin.
    ///
    /// # Safety
    ///
    /// They are free, and in no bin.
    #[inline(always)]
    unsafe fn list(&mut self, at: usize, len: usize) {
        let (bin, short) = (bin_of(len), usize::from(len == QUANTUM) * SHORT);
        // SAFETY: every length has a bin. The words are the range's own, but for the link of the
        // bin's first range. In a short range the links are written over the lengths.
        unsafe {
            let next = core::mem::replace(self.bins.get_unchecked_mut(bin), at);
            asan::write(word(at + select(short != 0, 0, LEN)), len);
            asan::write(word(at + len - WORD), len);
            asan::write(word(at), next);
            asan::write(word(at + PREVIOUS), short);
            let back = select(next == 0, &raw mut self.sink, word(next + PREVIOUS));
            asan::write(back, at | short);
            *self.filled.get_unchecked_mut(bin / BITS) |= 1 << (bin % BITS);
        }
    }

    /// Takes `range` out of its bin.
    ///
    /// # Safety
    ///
    /// It is one of these free ranges.
    #[inline(always)]
    unsafe fn unlist(&mut self, range: Free) {
        // SAFETY: the caller promises the range, and that is its bin.
        unsafe { self.unlist_from(range, bin_of(range.len), false) }
    }

    /// Takes `range` out of `bin`. `is_first` is true if the caller knows that it heads the list.
    /// If its neighbours do not link back to it, its words have been overwritten: it then writes
    /// nothing, and notes the damage.
    ///
    /// # Safety
    ///
    /// It is one of the free ranges in that bin.
    #[inline(always)]
    unsafe fn unlist_from(&mut self, Free { start: at, len }: Free, bin: usize, is_first: bool) {
        let short = usize::from(len == QUANTUM) * SHORT;
        // SAFETY: every length has a bin, and by the invariant the links lead to free ranges.
        unsafe {
            let (next, link) = (peek(at), peek(at + PREVIOUS));
            let previous = link ^ short;
            self.sink = at | short;
            let head: *mut usize = self.bins.get_unchecked_mut(bin);
            let forward = select(is_first || previous == 0, head, word(previous));
            let back = select(
                next == 0,
                &raw mut self.sink,
                word(next.wrapping_add(PREVIOUS)),
            );
            let is_sound = (next | previous).is_multiple_of(QUANTUM)
                && asan::read(back) == at | short
                && if is_first {
                    previous == 0
                } else {
                    asan::read(forward) == at
                };
            if !is_sound {
                self.damaged = at;
                return;
            }
            asan::write(forward, next);
            asan::write(back, link);
            let emptied = usize::from(next | previous == 0);
            *self.filled.get_unchecked_mut(bin / BITS) ^= emptied << (bin % BITS);
        }
    }
}

/// Makes sure that a block starts or ends at `at`.
///
/// # Safety
///
/// `at` is in a block of `map` or at its end, and the caller holds the lock.
#[inline]
pub(super) unsafe fn split(map: Map, at: usize) {
    // SAFETY: the caller promises that the map covers `at`, and holds the lock.
    unsafe {
        if map.get(at) == 0 {
            map.flip(at, START);
        }
    }
}
