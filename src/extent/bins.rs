//! Free ranges, listed by size: eight bins for each doubling, and a bit for each bin in use.
//!
//! A free range keeps its links and its length in its own memory. The length is also in its last
//! word, for the block that follows it. A range of one quantum has room only for the links, so
//! the low bit of its last word says that it is one.

mod check;

use core::ptr::{self, NonNull};

use super::QUANTUM;
use crate::platform::asan;

/// The number of bins. The last takes every range from about 4 GiB up.
const BINS: usize = 208;
/// Bits in a word.
const BITS: usize = usize::BITS as usize;
/// Ranges tried in each bin whose ranges may or may not fit.
pub(super) const PROBES: usize = 8;
/// The bit that marks a range of one quantum.
const TINY: usize = 1;

/// Bytes in a word.
const WORD: usize = size_of::<usize>();
/// Where a range keeps the next one in its bin, as an `Option<Range>`.
const NEXT: usize = 0;
/// Where it keeps a pointer to the previous one, or null, with the [`TINY`] bit: in its first
/// quantum's last word.
const PREVIOUS: usize = QUANTUM - WORD;

/// The first quantum of a free range: [`NEXT`] and [`PREVIOUS`].
struct Links;

/// Reads the word `offset` bytes from `start`.
///
/// # Safety
///
/// It is a `T` in a free range, and the lock is held.
#[inline(always)]
unsafe fn peek<T, U>(start: NonNull<U>, offset: usize) -> T {
    // SAFETY: by the caller's promise.
    unsafe { asan::with_word(start.byte_add(offset).cast(), |word| word.read()) }
}

/// Writes the word `offset` bytes from `start`.
///
/// # Safety
///
/// It is an aligned place in a free range, and the lock is held.
#[inline(always)]
unsafe fn poke<T, U>(start: NonNull<U>, offset: usize, value: T) {
    // SAFETY: by the caller's promise.
    unsafe { asan::with_word(start.byte_add(offset).cast(), |word| word.write(value)) }
}

/// A free range.
///
/// # Invariants
///
/// It is in a bin of the [`Bins`] whose lock is held, and the pointer has its region's provenance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Range(NonNull<Links>);

impl Range {
    /// Bytes at a range's start that may have been written to list it.
    pub(super) const HEAD: usize = 2 * QUANTUM;

    /// The free range that starts at `start`.
    ///
    /// # Safety
    ///
    /// There is one, `start` has its region's provenance, and the lock is held.
    #[inline]
    pub(super) unsafe fn starting_at(start: NonNull<u8>) -> Self {
        Self(start.cast())
    }

    /// The free range that ends at `end`.
    ///
    /// # Safety
    ///
    /// As for [`Range::starting_at`].
    #[inline]
    pub(super) unsafe fn ending_at(end: NonNull<u8>) -> Self {
        // SAFETY: a free range's last word is its length, or a pointer with the `TINY` bit.
        unsafe {
            let last = peek::<*mut Links, _>(end.sub(WORD), 0).addr();
            Self(
                end.sub(if last & TINY == 0 { last } else { QUANTUM })
                    .cast(),
            )
        }
    }

    /// The first address.
    #[inline]
    pub(super) fn start(self) -> usize {
        self.0.addr().get()
    }

    /// The length in bytes.
    #[inline]
    pub(super) fn len(self) -> usize {
        if self.back_link().addr() & TINY == 0 {
            // SAFETY: a listed range that is not tiny has its length after its links.
            unsafe { peek(self.0, QUANTUM) }
        } else {
            QUANTUM
        }
    }

    /// The next range in the bin.
    #[inline]
    fn next(self) -> Option<Self> {
        // SAFETY: a listed range has links.
        unsafe { peek(self.0, NEXT) }
    }

    /// The link to the previous range in the bin, with the [`TINY`] bit.
    #[inline]
    fn back_link(self) -> *mut Links {
        // SAFETY: a listed range has links.
        unsafe { peek(self.0, PREVIOUS) }
    }

    /// Points the range back at `previous`.
    #[inline]
    fn set_previous(self, previous: *mut Links) {
        let link = previous.map_addr(|address| address | self.back_link().addr() & TINY);
        // SAFETY: a listed range has links, which the lock makes ours.
        unsafe { poke(self.0, PREVIOUS, link) };
    }

    /// The lowest address in the range at which `len` bytes fit with alignment `align`.
    #[inline]
    pub(super) fn fit(self, len: usize, align: usize) -> Option<usize> {
        let gap = self.start().wrapping_neg() & (align - 1);
        (self.len().checked_sub(gap)? >= len).then(|| self.start() + gap)
    }
}

/// The bin of a range of `len` bytes.
#[inline]
fn bin_of(len: usize) -> usize {
    let quanta = len / QUANTUM;
    let shift = (quanta | 8).ilog2() as usize - 3;
    ((quanta >> shift) + 8 * shift).min(BINS - 1)
}

/// All free ranges.
pub(super) struct Bins {
    /// A set bit for each bin that has a range.
    used: [usize; BINS.div_ceil(BITS)],
    /// Each bin's newest range.
    heads: [Option<Range>; BINS],
    /// Bytes in all ranges.
    bytes: usize,
}

impl Bins {
    /// No ranges, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            used: [0; BINS.div_ceil(BITS)],
            heads: [None; BINS],
            bytes: 0,
        }
    }

    /// Bytes in all ranges.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Lists `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// They are whole quanta that nobody uses, and `start` has its region's provenance.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(super) unsafe fn insert(&mut self, start: NonNull<u8>, len: usize) {
        let (range, bin) = (Range(start.cast()), bin_of(len));
        let next = self.heads[bin].replace(range);
        // SAFETY: the memory is ours. A range that is not tiny has a second quantum.
        unsafe {
            let tiny = if len == QUANTUM { TINY } else { 0 };
            poke(start, NEXT, next);
            poke(start, PREVIOUS, ptr::without_provenance_mut::<Links>(tiny));
            if len > QUANTUM {
                poke(start, QUANTUM, len);
                poke(start, len - WORD, len);
            }
        }
        if let Some(next) = next {
            next.set_previous(range.0.as_ptr());
        }
        self.used[bin / BITS] |= 1 << (bin % BITS);
        self.bytes += len;
    }

    /// Unlists `range`, which must not be used again, and returns its length.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(super) fn remove(&mut self, range: Range) -> usize {
        let (len, next) = (range.len(), range.next());
        let previous = range.back_link().map_addr(|address| address & !TINY);
        if let Some(next) = next {
            next.set_previous(previous);
        }
        if let Some(previous) = NonNull::new(previous) {
            // SAFETY: a range's neighbours in its bin are listed too.
            unsafe { poke(previous, NEXT, next) };
        } else {
            let bin = bin_of(len);
            self.heads[bin] = next;
            if next.is_none() {
                self.used[bin / BITS] &= !(1 << (bin % BITS));
            }
        }
        self.bytes -= len;
        len
    }

    /// The first bin from `bin` up that has a range.
    #[inline]
    fn first_used(&self, bin: usize) -> Option<usize> {
        let mut mask = usize::MAX << (bin % BITS);
        for index in bin / BITS..self.used.len() {
            let bits = self.used[index] & core::mem::replace(&mut mask, usize::MAX);
            if bits != 0 {
                return Some(index * BITS + bits.trailing_zeros() as usize);
            }
        }
        None
    }

    /// The ranges in `bin`, newest first.
    fn ranges(&self, bin: usize) -> impl Iterator<Item = Range> {
        core::iter::successors(self.heads.get(bin).copied().flatten(), |range| range.next())
    }

    /// One of the smallest ranges in which `len` bytes fit with alignment `align`, and where.
    ///
    /// The work is bounded: a few ranges are tried in the bins that may or may not fit, and then
    /// the first of a bin that must.
    #[inline]
    pub(super) fn find(&self, len: usize, align: usize) -> Option<(Range, usize)> {
        let sure = bin_of(len.saturating_add(align.max(QUANTUM) - QUANTUM) - QUANTUM) + 1;
        let fallback = self.first_used(sure);
        let fits = |range: Range| Some((range, range.fit(len, align)?));
        let (mut next, mut probes) = (bin_of(len), 0);
        while let Some(bin) = self.first_used(next).filter(|&bin| bin < sure) {
            let mut tried = self.ranges(bin).take(PROBES).inspect(|_| probes += 1);
            if let Some(found) = tried.find_map(fits) {
                return Some(found);
            }
            if fallback.is_some() && probes >= PROBES {
                break;
            }
            next = bin + 1;
        }
        self.ranges(fallback?).next().and_then(fits)
    }

    /// The range after `range` in its bin, or else the first in a higher one.
    pub(super) fn after(&self, range: Range) -> Option<Range> {
        let higher = || *self.heads.get(self.first_used(bin_of(range.len()) + 1)?)?;
        range.next().or_else(higher)
    }

    /// The largest ranges that [`Bins::find`] would try.
    pub(super) fn largest(&self) -> impl Iterator<Item = Range> {
        let bin = self.heads.iter().rposition(Option::is_some);
        self.ranges(bin.unwrap_or(0)).take(PROBES)
    }
}
