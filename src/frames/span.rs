//! A span: an unbroken stretch of managed frames, with a bit for each.
//!
//! These bits alone decide who has a frame: it is free if its bit is set, and otherwise belongs to
//! whoever cleared the bit. They change atomically, with or without the allocator's lock. Plain
//! loads are relaxed, since they only say where to try.

use core::ops::Range;

use super::atomic::{clear_bits, set_bits, update};
use super::counts::Counts;
use super::index::Index;
use crate::platform::Platform;
use crate::platform::sync::{AtomicPtr, AtomicUsize, Ordering};

/// Frames in a word of bits.
pub(super) const WORD: u64 = usize::BITS as u64;

/// The frames that `a` and `b` have in common, which may be an empty or reversed range.
#[inline]
pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// A stretch of frames. Every field names frames by number, which is the address over the frame
/// size. A span lies in the tables, and is never freed.
pub(super) struct Span {
    /// The frames; not empty.
    pub(super) frames: Range<u64>,
    /// The frame that bit 0 stands for: `frames.start`, rounded down to a block.
    pub(super) origin: u64,
    /// A bit for each frame of every block that overlaps `frames`. The bits of frames outside the
    /// span stay clear.
    pub(super) bits: &'static [AtomicUsize],
    /// The frames' reference counts, if they have any.
    pub(super) counts: Option<Counts>,
    /// The next span down: see [`Spans`](super::spans::Spans).
    pub(super) lower: AtomicPtr<Span>,
    /// The subtrees of lower and of higher spans, in the search tree of
    /// [`Spans`](super::spans::Spans).
    pub(super) children: [AtomicPtr<Span>; 2],
    /// Where to look for free frames.
    pub(super) index: Index,
    /// The frames that hold this span's tables, if they were taken from its own memory map. They
    /// are recorded so that they cannot be added again.
    pub(super) tables: Range<u64>,
}

/// Some of the bits of one word.
pub(super) struct Bits<'a> {
    /// The word.
    word: &'a AtomicUsize,
    /// The frame of its lowest bit.
    pub(super) base: u64,
    /// Which bits of the word are selected.
    mask: usize,
}

impl Bits<'_> {
    /// The selected bits whose frames are free.
    #[inline]
    pub(super) fn free(&self) -> usize {
        self.word.load(Ordering::Relaxed) & self.mask
    }

    /// The lowest frame among `bits`.
    #[inline]
    fn lowest(&self, bits: usize) -> Option<u64> {
        (bits != 0).then(|| self.base + u64::from(bits.trailing_zeros()))
    }
}

impl Span {
    /// The word with the bit of `frame`.
    #[inline(always)]
    pub(super) fn word(&self, frame: u64) -> &AtomicUsize {
        &self.bits[((frame - self.origin) / WORD) as usize]
    }

    /// The bits of `frames`, which are in the span's blocks, a word at a time.
    #[inline]
    pub(super) fn words(&self, frames: Range<u64>) -> impl DoubleEndedIterator<Item = Bits<'_>> {
        let words = if frames.is_empty() {
            0..0
        } else {
            frames.start / WORD..frames.end.div_ceil(WORD)
        };
        words.map(move |word| {
            let base = word * WORD;
            let below = frames.start.saturating_sub(base);
            let above = (base + WORD).saturating_sub(frames.end);
            Bits {
                word: self.word(base),
                base,
                mask: usize::MAX << below & usize::MAX >> above,
            }
        })
    }

    /// The lowest of `frames` that is free.
    #[inline]
    pub(super) fn lowest_free(&self, frames: Range<u64>) -> Option<u64> {
        self.words(frames).find_map(|bits| bits.lowest(bits.free()))
    }

    /// The lowest of `frames` that is not free.
    #[inline]
    pub(super) fn lowest_taken(&self, frames: Range<u64>) -> Option<u64> {
        (self.words(frames)).find_map(|bits| bits.lowest(bits.free() ^ bits.mask))
    }

    /// Takes `frame`, if it is free.
    #[inline(always)]
    pub(super) fn take_one<P: Platform>(&self, frame: u64) -> bool {
        let bit = 1 << (frame % WORD);
        clear_bits::<P>(self.word(frame), bit) & bit != 0
    }

    /// Frees `frame`, and returns false if it was free already.
    #[inline(always)]
    pub(super) fn free_one<P: Platform>(&self, frame: u64) -> bool {
        let bit = 1 << (frame % WORD);
        set_bits::<P>(self.word(frame), bit) & bit == 0
    }

    /// Takes `frames` from the bottom up. It stops before the first word in which one is not free,
    /// and returns where the frames that it has taken end.
    ///
    /// Every caller works upwards. So if two CPUs want the same frames, the one that gets the first
    /// word gets them all, and they do not each take a part and fail.
    pub(super) fn take<P: Platform>(&self, frames: Range<u64>) -> u64 {
        let refused = self.words(frames.clone()).find(|bits| {
            let all_free = |word| word & bits.mask == bits.mask;
            let take = |word| all_free(word).then_some(word & !bits.mask);
            // Acquire: pairs with `set_bits`, so the new owner sees what the last one wrote.
            !all_free(update::<P>(bits.word, Ordering::Acquire, take))
        });
        refused.map_or(frames.end, |bits| bits.base.max(frames.start))
    }

    /// Frees `frames`, and returns how many of them were not free already.
    pub(super) fn free<P: Platform>(&self, frames: Range<u64>) -> u64 {
        let freed = |bits: Bits| !set_bits::<P>(bits.word, bits.mask) & bits.mask;
        (self.words(frames).map(freed))
            .map(|bits| u64::from(bits.count_ones()))
            .sum()
    }

    /// Frees every frame of a span that has not been published yet.
    pub(super) fn free_all(&self) {
        for bits in self.words(self.frames.clone()) {
            // Relaxed: the span is published afterwards.
            bits.word.store(bits.mask, Ordering::Relaxed);
        }
    }
}
