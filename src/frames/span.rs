//! A span: an unbroken stretch of managed frames, with a bit for each.
//!
//! These bits alone decide who has a frame: it is free if its bit is set, and otherwise belongs to
//! whoever cleared the bit. They change atomically, with or without the allocator's lock.

use core::cell::Cell;
use core::iter;
use core::ops::Range;

use super::atomic::{set_bits, update};
use super::counts::Counts;
use super::spans::Links;
use super::summary::Summary;
use crate::platform::Platform;
use crate::platform::sync::{AtomicUsize, Ordering};

/// Frames in a word of bits.
pub(super) const WORD: u64 = usize::BITS as u64;

/// The frames that `a` and `b` have in common, which may be an empty or reversed range.
#[inline]
pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Splits `frames` into words: a frame of each word, and a mask of the word's bits among `frames`.
#[inline]
pub(super) fn words(mut frames: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    iter::from_fn(move || {
        let first = frames.clone().next()?;
        frames.start = frames.end.min((first | (WORD - 1)) + 1);
        let mask = usize::MAX >> (WORD - (frames.start - first)) << (first % WORD);
        Some((first, mask))
    })
}

/// The frames of the set `bits`, which are of the word that has `frame`, from the lowest.
#[inline]
pub(super) fn frames_of(frame: u64, mut bits: usize) -> impl Iterator<Item = u64> {
    iter::from_fn(move || {
        let lowest = frame & !(WORD - 1) | u64::from(bits.trailing_zeros());
        bits &= bits.checked_sub(1)?;
        Some(lowest)
    })
}

/// What a scan of the bits looks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// A set bit.
    Free,
    /// A clear bit.
    Taken,
}

/// A stretch of frames. Every field names frames by number, which is the address over the frame
/// size. A span lies in the tables, and is never freed.
pub(super) struct Span {
    /// The frames; not empty.
    pub(super) frames: Range<u64>,
    /// The frame that bit 0 stands for: `frames.start`, rounded down to a block.
    pub(super) origin: u64,
    /// Invariant: a bit for each frame of every block that overlaps `frames`. The bits of frames outside the
    /// span stay clear.
    pub(super) bits: &'static [AtomicUsize],
    /// The frames' reference counts, if they have any.
    pub(super) counts: Option<Counts>,
    /// Its place among the other spans.
    pub(super) links: Links,
    /// Where its free runs are: two nodes for each block.
    pub(super) nodes: &'static [Cell<Summary>],
    /// For each block, whether a CPU fills a bucket from it.
    pub(super) is_held: &'static [Cell<bool>],
    /// The frames from `frames.end` up to this one hold tables, and so cannot be added again.
    pub(super) tables_end: u64,
}

impl Span {
    /// The word with the bit of `frame`.
    #[inline(always)]
    pub(super) fn word(&self, frame: u64) -> &AtomicUsize {
        &self.bits[((frame - self.origin) / WORD) as usize]
    }

    /// A bit for each frame that is in `state`, in the word that has `frame`.
    #[inline]
    pub(super) fn read(&self, state: State, frame: u64) -> usize {
        // Relaxed: this only says where to try, and taking a frame checks its bit again.
        let free = self.word(frame).load(Ordering::Relaxed);
        if state == State::Free { free } else { !free }
    }

    /// Whether `frame` is free.
    #[inline]
    pub(super) fn is_free(&self, frame: u64) -> bool {
        self.read(State::Free, frame) >> (frame % WORD) & 1 != 0
    }

    /// The lowest of `frames` that is in `state`.
    #[inline]
    pub(super) fn lowest(&self, state: State, frames: Range<u64>) -> Option<u64> {
        let mut at = frames.start;
        while at < frames.end {
            let bits = self.read(state, at) >> (at % WORD);
            if bits != 0 {
                return Some(at + u64::from(bits.trailing_zeros())).filter(|&at| at < frames.end);
            }
            at = (at | (WORD - 1)) + 1;
        }
        None
    }

    /// The highest of `frames` that is in `state`.
    #[inline]
    fn highest(&self, state: State, frames: Range<u64>) -> Option<u64> {
        let mut end = frames.end;
        while end > frames.start {
            let at = end - 1;
            let bits = self.read(state, at) << (!at % WORD);
            if bits != 0 {
                return Some(at - u64::from(bits.leading_zeros())).filter(|&at| at >= frames.start);
            }
            end = at & !(WORD - 1);
        }
        None
    }

    /// Widens `run` over the free frames on both sides of it, as far as `bounds`.
    #[inline]
    pub(super) fn widen(&self, run: Range<u64>, bounds: Range<u64>) -> Range<u64> {
        let below = self.highest(State::Taken, bounds.start..run.start);
        let above = self.lowest(State::Taken, run.end..bounds.end);
        below.map_or(bounds.start, |taken| taken + 1)..above.unwrap_or(bounds.end)
    }

    /// The runs of free frames among `frames`.
    #[inline]
    pub(super) fn free_runs(&self, frames: Range<u64>) -> FreeRuns<'_> {
        FreeRuns(self, frames)
    }

    /// Takes `frames` from the bottom up. It stops before the first word in which one is not free,
    /// and returns where the frames that it has taken end.
    ///
    /// Every caller works upwards. So if two CPUs want the same frames, the one that gets the first
    /// word gets them all, and they do not each take a part and fail.
    pub(super) fn take<P: Platform>(&self, frames: Range<u64>) -> u64 {
        for (first, mask) in words(frames.clone()) {
            let take = |word| (word & mask == mask).then_some(word & !mask);
            // Acquire: pairs with `set_bits`, so the new owner sees what the last one wrote.
            if update::<P>(self.word(first), Ordering::Acquire, take) & mask != mask {
                return first;
            }
        }
        frames.end
    }

    /// Frees `frames`, and returns how many of them were free already.
    pub(super) fn free<P: Platform>(&self, frames: Range<u64>) -> u64 {
        let mut already = 0;
        for (first, mask) in words(frames) {
            let were_free = set_bits::<P>(self.word(first), mask) & mask;
            if were_free != 0 {
                already += u64::from(were_free.count_ones());
            }
        }
        already
    }
}

/// The runs of a span's free frames that lie among the given frames, which shrink as it goes.
pub(super) struct FreeRuns<'a>(&'a Span, Range<u64>);

impl Iterator for FreeRuns<'_> {
    type Item = Range<u64>;

    #[inline]
    fn next(&mut self) -> Option<Range<u64>> {
        let Self(span, rest) = self;
        let first = span.lowest(State::Free, rest.clone())?;
        rest.start = (span.lowest(State::Taken, first + 1..rest.end)).unwrap_or(rest.end);
        Some(first..rest.start)
    }
}

impl DoubleEndedIterator for FreeRuns<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Range<u64>> {
        let Self(span, rest) = self;
        let end = span.highest(State::Free, rest.clone())? + 1;
        rest.end = span.widen(end - 1..end, rest.start..end).start;
        Some(rest.end..end)
    }
}
