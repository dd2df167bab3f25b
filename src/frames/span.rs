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

/// The bit of `frame` in its word.
#[inline(always)]
pub(super) fn bit(frame: u64) -> usize {
    1 << (frame % WORD)
}

/// The frames that `a` and `b` have in common, which may be an empty or reversed range.
#[inline]
pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The frames of the set `bits`, of which bit 0 stands for `base`, from the lowest.
#[inline]
pub(super) fn frames_of(base: u64, mut bits: usize) -> impl Iterator<Item = u64> {
    iter::from_fn(move || {
        let lowest = base + u64::from(bits.trailing_zeros());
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

impl State {
    /// A bit for each frame of `word` that is in this state.
    #[inline]
    pub(super) fn read(self, word: &AtomicUsize) -> usize {
        // Relaxed: this only says where to try, and taking a frame checks its bit again.
        let free = word.load(Ordering::Relaxed);
        if self == Self::Free { free } else { !free }
    }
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

    /// The words of `frames`, each with the frame of its bit 0 and a mask of its bits among them.
    #[inline(always)]
    pub(super) fn words(
        &self,
        frames: Range<u64>,
    ) -> impl Iterator<Item = (&AtomicUsize, u64, usize)> {
        let (mut base, mut mask) = (
            frames.start & !(WORD - 1),
            usize::MAX << (frames.start % WORD),
        );
        let last_mask = usize::MAX >> (frames.end.wrapping_neg() % WORD);
        let words = self.bits.get(((base - self.origin) / WORD) as usize..);
        words.unwrap_or_default().iter().map_while(move |word| {
            if base + WORD >= frames.end {
                mask &= last_mask;
            }
            let item = (base < frames.end).then_some((word, base, mask));
            (base, mask) = (base + WORD, usize::MAX);
            item
        })
    }

    /// Whether `frame` is free.
    #[inline]
    pub(super) fn is_free(&self, frame: u64) -> bool {
        State::Free.read(self.word(frame)) & bit(frame) != 0
    }

    /// The lowest of `frames` that is in `state`.
    #[inline]
    pub(super) fn lowest(&self, state: State, frames: Range<u64>) -> Option<u64> {
        let mut at = frames.start;
        while at < frames.end {
            let bits = state.read(self.word(at)) >> (at % WORD);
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
            let bits = state.read(self.word(at)) << (!at % WORD);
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

    /// Visits the runs of free frames among `frames`, from the lowest.
    #[inline(always)]
    pub(super) fn for_each_run(&self, frames: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        // The start of the run that has not ended yet.
        let mut start = None;
        for (word, base, mask) in self.words(frames.clone()) {
            let free = State::Free.read(word) & mask;
            for edge in frames_of(base, free ^ (free << 1 | usize::from(start.is_some()))) {
                match start.take() {
                    Some(start) => visit(start..edge),
                    None => start = Some(edge),
                }
            }
        }
        if let Some(start) = start {
            visit(start..frames.end);
        }
    }

    /// The lowest of `frames` that has several owners.
    #[inline]
    pub(super) fn first_shared(&self, mut frames: Range<u64>) -> Option<u64> {
        let counts = self.counts.as_ref()?;
        frames.find(|&frame| counts.others(frame) > 0)
    }

    /// Takes `frames` from the bottom up. It stops before the first word in which one is not free,
    /// and returns where the frames that it has taken end.
    ///
    /// Every caller works upwards. So if two CPUs want the same frames, the one that gets the first
    /// word gets them all, and they do not each take a part and fail.
    pub(super) fn take<P: Platform>(&self, frames: Range<u64>) -> u64 {
        for (word, base, mask) in self.words(frames.clone()) {
            let take = |word| (word & mask == mask).then_some(word & !mask);
            // Acquire: pairs with `set_bits`, so the new owner sees what the last one wrote.
            if update::<P>(word, Ordering::Acquire, take) & mask != mask {
                return base.max(frames.start);
            }
        }
        frames.end
    }

    /// Frees `frames`, and returns how many of them were free already.
    pub(super) fn free<P: Platform>(&self, frames: Range<u64>) -> u64 {
        let mut already = 0;
        for (word, _, mask) in self.words(frames) {
            let were_free = set_bits::<P>(word, mask) & mask;
            if were_free != 0 {
                already += u64::from(were_free.count_ones());
            }
        }
        already
    }
}
