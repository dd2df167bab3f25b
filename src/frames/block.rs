//! Blocks: aligned groups of 512 frames, each of which is one entry in its span's index.
//!
//! A run of *order* `n` is 2^`n` frames, aligned to its length.

use core::ops::Range;

use super::index::{BLOCK, BLOCK_ORDER, Kinds};
use super::span::{Span, WORD, overlap};
use crate::platform::sync::Ordering;

/// Words of bits in a block.
pub(super) const WORDS: usize = (BLOCK / WORD) as usize;

/// For each order from 0, the bits at which an aligned run of that order starts.
const STARTS: [u64; 7] = [
    u64::MAX,
    0x5555_5555_5555_5555,
    0x1111_1111_1111_1111,
    0x0101_0101_0101_0101,
    0x0001_0001_0001_0001,
    0x0000_0001_0000_0001,
    1,
];

/// Given the `bits` at which free runs of `order` start, returns the bits at which free runs of
/// `order + 1` start.
#[inline(always)]
fn pair_up(bits: usize, order: u32) -> usize {
    bits & bits >> (1 << order) & STARTS[order as usize + 1] as usize
}

/// A block of a span. At either end of the span, some of a block's frames may lie outside it.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// The span.
    pub(super) span: &'static Span,
    /// The first frame; a multiple of [`BLOCK`].
    pub(super) start: u64,
}

impl Block {
    /// The block of `span` that has `frame`.
    #[inline]
    pub(super) fn of(span: &'static Span, frame: u64) -> Self {
        let start = frame & !(BLOCK - 1);
        Self { span, start }
    }

    /// The blocks that contain any of `frames`, which must lie in `span`.
    pub(super) fn all(span: &'static Span, frames: Range<u64>) -> impl Iterator<Item = Self> {
        (frames.start / BLOCK..frames.end.div_ceil(BLOCK)).map(move |n| Self::of(span, n * BLOCK))
    }

    /// The highest block of `span` that has any of `frames` and is listed as any of `kinds`. The caller
    /// holds the allocator's lock.
    #[inline]
    pub(super) fn highest(span: &'static Span, kinds: Kinds, frames: &Range<u64>) -> Option<Self> {
        let frames = overlap(frames, &span.frames);
        let last = Self::of(span, frames.clone().next_back()?);
        let start = span.origin + span.index.highest(kinds, last.number())? as u64 * BLOCK;
        (start + BLOCK > frames.start).then_some(Self { span, start })
    }

    /// The block's entry number in the span's index.
    #[inline]
    pub(super) fn number(self) -> usize {
        ((self.start - self.span.origin) / BLOCK) as usize
    }

    /// The block's frames that lie in the span.
    #[inline]
    pub(super) fn frames(self) -> Range<u64> {
        overlap(&(self.start..self.start + BLOCK), &self.span.frames)
    }

    /// Whether the index lists the block as any of `kinds`. The caller holds the allocator's lock.
    #[inline]
    pub(super) fn is(self, kinds: Kinds) -> bool {
        self.span.index.kinds(self.number()).has(kinds)
    }

    /// The first frame of the block's highest free run of `order` that ends at or below `end`. The
    /// caller ensures that such a run fits in one word of bits, and that `end` is above the block's
    /// start.
    #[inline]
    pub(super) fn highest_run(self, order: u32, end: u64) -> Option<u64> {
        let below = (end - self.start).min(BLOCK);
        let words = &self.span.bits[self.number() * WORDS..][..below.div_ceil(WORD) as usize];
        let mut mask = usize::MAX >> (below.wrapping_neg() % WORD);
        words.iter().enumerate().rev().find_map(|(at, word)| {
            // Relaxed: the bits only say where to try, and taking a frame checks its bit again.
            let free = word.load(Ordering::Relaxed) & core::mem::replace(&mut mask, usize::MAX);
            if free == 0 {
                return None;
            }
            let starts = (0..order).fold(free, pair_up);
            Some(self.start + at as u64 * WORD + u64::from(starts.checked_ilog2()?))
        })
    }

    /// A copy of the block's bits. Other CPUs may change them at any moment.
    #[inline]
    pub(super) fn read(self) -> Snapshot {
        let words = &self.span.bits[self.number() * WORDS..][..WORDS];
        // Relaxed: the bits only say where to try, and taking a frame checks its bit again.
        Snapshot(core::array::from_fn(|at| words[at].load(Ordering::Relaxed)))
    }
}

/// A copy of a block's bits.
#[derive(Clone, Copy)]
pub(super) struct Snapshot(pub(super) [usize; WORDS]);

impl Snapshot {
    /// Whether no frame is free.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    /// How many frames are free.
    pub(super) fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    /// The order of the longest aligned run of free frames, if any is free.
    #[inline]
    fn order(mut self) -> Option<u32> {
        // A bit for each word that is all free.
        let mut full = (self.0.iter().rev())
            .fold(0, |full, &word| full << 1 | usize::from(word == usize::MAX));
        if full != 0 {
            let mut order = WORD.ilog2();
            for step in 0..WORDS.ilog2() {
                full = pair_up(full, step);
                order += u32::from(full != 0);
            }
            return Some(order);
        }
        for order in 0..WORD.ilog2() {
            if self.is_empty() {
                return order.checked_sub(1);
            }
            self.0 = self.0.map(|word| pair_up(word, order));
        }
        Some(WORD.ilog2() - 1)
    }

    /// The free frames that are not part of a free huge page of `huge` frames: 32, 128 or 512.
    pub(super) fn loose(mut self, huge: u64) -> Self {
        if huge < WORD {
            let low = usize::MAX >> (WORD / 2);
            for word in &mut self.0 {
                let whole = [low, !low].into_iter().filter(|half| *word & half == *half);
                *word ^= whole.sum::<usize>();
            }
        } else {
            for page in self.0.chunks_mut((huge / WORD) as usize) {
                if page.iter().all(|&word| word == usize::MAX) {
                    page.fill(0);
                }
            }
        }
        self
    }

    /// The kinds under which the index should list a block with these bits. `held` says whether a
    /// CPU refills from it, and a huge page has `huge` frames.
    #[inline]
    pub(super) fn kinds(self, held: bool, huge: u64) -> Kinds {
        let kinds = self.order().map_or(Kinds::NONE, |order| {
            let run = Kinds::longest_run(order);
            if held || order == BLOCK_ORDER {
                run
            } else if 1 << order < huge || !self.loose(huge).is_empty() {
                run.with(Kinds::LOOSE, true)
            } else {
                run.with(Kinds::PAGES, true)
            }
        });
        kinds.with(Kinds::HELD, held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A block in which exactly `frames` are free.
    fn with_free(frames: Range<u64>) -> Snapshot {
        let mut bits = Snapshot([0; WORDS]);
        frames.for_each(|frame| bits.0[(frame / WORD) as usize] |= 1 << (frame % WORD));
        bits
    }

    #[test]
    fn orders_and_loose_frames_agree_with_arithmetic() {
        let ends = || (0..=BLOCK).filter(|frame| frame % 32 < 2 || frame % 29 == 0);
        for (start, end) in ends().flat_map(|start| ends().map(move |end| (start, end))) {
            let runs = |len: u64| (end / len).saturating_sub(start.div_ceil(len));
            let bits = with_free(start..end);
            assert_eq!(bits.order(), (0..10).rfind(|order| runs(1 << order) > 0));
            for huge in [32, 128, 512] {
                assert_eq!(bits.loose(huge).count(), runs(1) - runs(huge) * huge);
            }
        }
    }
}
