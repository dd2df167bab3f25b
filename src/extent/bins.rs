//! Free ranges, listed by size: eight bins for each doubling, and a bit for each bin in use.
//!
//! A free range keeps its links and its length in its own memory. The length is also in its last
//! word, for the block that follows it. A range of one quantum has room only for the links, so
//! the low bit of its last word says that it is one.
//!
//! Whether a range has a neighbour in its list cannot be predicted. So the list operations do not
//! branch on it: a write to a missing neighbour goes to a dummy word.

mod check;

use core::hint::select_unpredictable as select;
use core::ptr;

use super::QUANTUM;
use crate::platform::asan;

/// The number of bins. The last takes every range from about 2 GiB up.
pub(super) const BINS: usize = 200;
/// The first two bins hold the ranges that are set aside for a very large block, where no search
/// looks. One is for ranges of one quantum, and the other for longer ones.
const ASIDE: usize = 2;
/// Bits in a word.
const BITS: usize = usize::BITS as usize;
/// Bytes in a word.
const WORD: usize = size_of::<usize>();

/// Where a range keeps the address of the next one in its bin, or 0.
const NEXT: usize = 0;
/// Where it keeps its back link: the address of the previous one, or else its bin times the
/// quantum with the [`FIRST`] bit. This is its first quantum's last word.
const BACK: usize = QUANTUM - WORD;
/// The bit of a back link that marks a range of one quantum. All ranges in a bin agree on it.
const TINY: usize = 1;
/// The bit of a back link that marks the first range of a bin.
const FIRST: usize = 2;

/// Reads the word at `address`.
///
/// # Safety
///
/// It is one of the links or lengths that a listed free range keeps in its own memory, and the lock
/// is held.
#[inline(always)]
unsafe fn peek(address: usize) -> usize {
    // SAFETY: the caller promises an initialised word in a region, which the lock makes ours.
    unsafe { asan::with_word(super::pointer(address).cast(), |word| word.read()) }
}

/// Writes the word at `address`.
///
/// # Safety
///
/// It is an aligned word of a free range, and the lock is held.
#[inline(always)]
unsafe fn poke(address: usize, value: usize) {
    // SAFETY: the caller promises a word in a region, which the lock makes ours.
    unsafe { asan::with_word(super::pointer(address).cast(), |word| word.write(value)) }
}

/// Writes the word at `address` if it `exists`, and otherwise `instead`.
///
/// # Safety
///
/// If it exists, it is an aligned word of a free range, and the lock is held.
#[inline(always)]
unsafe fn poke_or(exists: bool, address: usize, instead: &mut usize, value: usize) {
    // SAFETY: the write goes to `instead`, which is a reference, or else to the word of a free
    // range that the caller promises.
    unsafe {
        if asan::ON && exists {
            poke(address, value);
        } else {
            select(exists, ptr::with_exposed_provenance_mut(address), instead).write(value);
        }
    }
}

/// A free range.
///
/// # Invariants
///
/// It is in a bin of the [`Bins`] whose lock is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Range {
    /// The first address.
    start: usize,
    /// The length in bytes.
    len: usize,
}

impl Range {
    /// Bytes at a range's start that may have been written to list it.
    pub(super) const HEAD: usize = 2 * QUANTUM;

    /// The free range that starts at `start`.
    ///
    /// # Safety
    ///
    /// There is one, and the lock is held.
    #[inline(always)]
    pub(super) unsafe fn starting_at(start: usize) -> Self {
        // SAFETY: the caller promises a free range and the lock. Such a range has a back link, and
        // unless it is of one quantum, its length after that.
        let len = unsafe {
            let tiny = peek(start + BACK) & TINY != 0;
            select(tiny, QUANTUM, peek(start + select(tiny, BACK, QUANTUM)))
        };
        Self { start, len }
    }

    /// The free range that ends at `end`.
    ///
    /// # Safety
    ///
    /// There is one, and the lock is held.
    #[inline(always)]
    pub(super) unsafe fn ending_at(end: usize) -> Self {
        // SAFETY: the caller promises a free range and the lock. Its last word is its length, or a
        // link with the `TINY` bit.
        let last = unsafe { peek(end - WORD) };
        let len = select(last & TINY == 0, last, QUANTUM);
        Self {
            start: end - len,
            len,
        }
    }

    /// The first address.
    #[inline(always)]
    pub(super) fn start(self) -> usize {
        self.start
    }

    /// The length in bytes.
    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.len
    }

    /// The address after the last.
    #[inline(always)]
    pub(super) fn end(self) -> usize {
        self.start + self.len
    }

    /// The next range in the bin.
    pub(super) fn next(self) -> Option<Self> {
        // SAFETY: a listed range has links, which lead to listed ranges.
        unsafe {
            let next = peek(self.start + NEXT);
            (next != 0).then(|| Self::starting_at(next))
        }
    }

    /// The lowest address in the range at which `len` bytes fit with alignment `align`.
    #[inline(always)]
    pub(super) fn fit(self, len: usize, align: usize) -> Option<usize> {
        // The sum cannot overflow: `len` is at most `isize::MAX + 1`, and the gap is less than
        // that.
        let gap = self.start.wrapping_neg() & (align - 1);
        (gap + len <= self.len).then(|| self.start + gap)
    }
}

/// The bin of a range of `len` bytes.
#[inline(always)]
pub(super) fn bin_of(len: usize) -> usize {
    let quanta = len / QUANTUM;
    let shift = (quanta | 8).ilog2() as usize - 3;
    ((quanta >> shift) + 8 * shift + (ASIDE - 1)).min(BINS - 1)
}

/// All free ranges.
pub(super) struct Bins {
    /// A set bit for each bin that has a range.
    used: [usize; (BINS + 1).div_ceil(BITS)],
    /// The address of each bin's newest range, or 0.
    heads: [usize; BINS],
    /// Bytes in all ranges.
    bytes: usize,
    /// The longest range listed since a thorough search last reset this.
    pub(super) longest_new: usize,
    /// The dummy word that takes the writes to a missing neighbour.
    nowhere: usize,
}

impl Bins {
    /// No ranges, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            used: [0; (BINS + 1).div_ceil(BITS)],
            heads: [0; BINS],
            bytes: 0,
            longest_new: 0,
            nowhere: 0,
        }
    }

    /// Bytes in all ranges.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Lists `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// They are whole quanta of a region that nobody uses.
    #[inline(never)]
    pub(super) unsafe fn insert(&mut self, start: usize, len: usize) {
        // SAFETY: the caller promises whole quanta of a region that nobody uses.
        unsafe { self.insert_inline(start, len) }
    }

    /// [`Bins::insert`], without a call.
    ///
    /// # Safety
    ///
    /// As for [`Bins::insert`].
    #[inline(always)]
    pub(super) unsafe fn insert_inline(&mut self, start: usize, len: usize) {
        self.longest_new = self.longest_new.max(len);
        // SAFETY: the caller promises whole quanta of a region that nobody uses. `bin_of` gives
        // ranges of one quantum a bin of their own.
        unsafe { self.insert_in(bin_of(len), start, len) }
    }

    /// [`Bins::insert`], in `bin`.
    ///
    /// # Safety
    ///
    /// As for [`Bins::insert`]. Either this range and all others in `bin` are of one quantum, or
    /// none is.
    #[inline(always)]
    unsafe fn insert_in(&mut self, bin: usize, start: usize, len: usize) {
        let tiny = usize::from(len == QUANTUM) * TINY;
        let next = core::mem::replace(&mut self.heads[bin], start);
        // SAFETY: the caller gives us the memory, and `next` is listed. In a range of one quantum
        // both lengths land on the back link, which is written after them.
        unsafe {
            poke(start + (len - WORD).min(QUANTUM), len);
            poke(start + len - WORD, len);
            poke(start + NEXT, next);
            poke(start + BACK, (bin * QUANTUM) | FIRST | tiny);
            poke_or(next != 0, next + BACK, &mut self.nowhere, start | tiny);
        }
        self.used[bin / BITS] |= 1 << (bin % BITS);
        self.bytes += len;
    }

    /// Unlists `range`, which must not be used again.
    #[inline(never)]
    pub(super) fn remove(&mut self, range: Range) {
        self.remove_inline(range);
    }

    /// [`Bins::remove`], without a call.
    #[inline(always)]
    pub(super) fn remove_inline(&mut self, range: Range) {
        // SAFETY: a listed range has links, and its neighbours in its bin are listed too. The first
        // has its bin's number in place of a link back.
        unsafe {
            let (next, back) = (peek(range.start + NEXT), peek(range.start + BACK));
            let is_first = back & FIRST != 0;
            let bin = select(is_first, back / QUANTUM, 0);
            core::hint::assert_unchecked(bin < BINS);
            poke_or(next != 0, next + BACK, &mut self.nowhere, back);
            poke_or(!is_first, (back & !TINY) + NEXT, &mut self.heads[bin], next);
            self.used[bin / BITS] ^= usize::from(is_first & (next == 0)) << (bin % BITS);
        }
        self.bytes -= range.len;
    }

    /// [`Bins::remove`], for the first `range` of `bin`.
    #[inline(always)]
    pub(super) fn remove_first(&mut self, bin: usize, range: Range) {
        // SAFETY: a listed range has links, and the next in its bin is listed too.
        unsafe {
            let (next, back) = (peek(range.start + NEXT), peek(range.start + BACK));
            poke_or(next != 0, next + BACK, &mut self.nowhere, back);
            self.heads[bin] = next;
            self.used[bin / BITS] ^= usize::from(next == 0) << (bin % BITS);
        }
        self.bytes -= range.len;
    }

    /// Makes `range` the first of its bin, where [`Bins::find`] looks.
    pub(super) fn bring_forward(&mut self, range: Range) {
        self.remove(range);
        // SAFETY: the range was free, and has just been unlisted.
        unsafe { self.insert(range.start, range.len) };
    }

    /// Hides `range` from searches, until it merges or is brought forward.
    pub(super) fn set_aside(&mut self, range: Range) {
        self.remove(range);
        // SAFETY: the range was free, and has just been unlisted. Those of one quantum go to bin 0,
        // and all others to bin 1.
        unsafe { self.insert_in(usize::from(range.len > QUANTUM), range.start, range.len) };
    }

    /// A range that has been set aside.
    pub(super) fn any_aside(&self) -> Option<Range> {
        self.first_from(0)
            .filter(|&(bin, _)| bin < ASIDE)
            .map(|(_, range)| range)
    }

    /// All ranges that have been set aside: at most two for each very large block.
    pub(super) fn aside(&self) -> impl Iterator<Item = Range> {
        (0..ASIDE).flat_map(|bin| {
            let first = self.first_from(bin).filter(|first| first.0 == bin);
            core::iter::successors(first.map(|first| first.1), |range| range.next())
        })
    }

    /// The first bin from `bin` up that has a range, and its first range. `bin` is at most [`BINS`].
    #[inline(never)]
    pub(super) fn first_from(&self, bin: usize) -> Option<(usize, Range)> {
        self.first_from_inline(bin)
    }

    /// [`Bins::first_from`], without a call.
    #[inline(always)]
    fn first_from_inline(&self, bin: usize) -> Option<(usize, Range)> {
        let mut index = bin / BITS;
        let mut bits = *self.used.get(index)? & usize::MAX << (bin % BITS);
        while bits == 0 {
            index += 1;
            bits = *self.used.get(index)?;
        }
        let bin = index * BITS + bits.trailing_zeros() as usize;
        // SAFETY: the bin's bit is set, so its head is a listed range.
        Some((bin, unsafe { Range::starting_at(*self.heads.get(bin)?) }))
    }

    /// The highest bin that has a range, or else the lowest that a search looks in.
    pub(super) fn highest(&self) -> usize {
        let word = self.used.iter().rposition(|&word| word != 0);
        word.map_or(0, |word| {
            word * BITS + (self.used[word] | 1).ilog2() as usize
        })
        .max(ASIDE)
    }

    /// The quick search: a small range in which `len` bytes fit with alignment `align`, and where.
    ///
    /// It returns the bin, the range and the block's address. It tries only the first range of each
    /// bin, so its work is bounded, and it may miss a range that barely fits.
    #[inline(never)]
    pub(super) fn find(&self, len: usize, align: usize) -> Option<(usize, Range, usize)> {
        self.find_inline(len, align)
    }

    /// [`Bins::find`], without a call.
    #[inline(always)]
    pub(super) fn find_inline(&self, len: usize, align: usize) -> Option<(usize, Range, usize)> {
        let mut from = bin_of(len);
        loop {
            let (bin, range) = self.first_from_inline(from)?;
            if let Some(start) = range.fit(len, align) {
                return Some((bin, range, start));
            }
            from = bin + 1;
        }
    }

    /// The range after `range` in its bin, or else the first in a higher one.
    pub(super) fn after(&self, range: Range) -> Option<Range> {
        let higher = || Some(self.first_from(bin_of(range.len) + 1)?.1);
        range.next().or_else(higher)
    }
}
