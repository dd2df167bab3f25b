//! Laying out the tables in memory: each CPU's buckets, and then each span's.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::slice;

use super::FrameConfig;
use super::buckets::Buckets;
use super::counts::Counts;
use super::span::{Span, WORD};
use super::spans::Links;
use super::summary::Summary;
use super::tree::BLOCK;
use crate::platform::CACHE_LINE;
use crate::platform::sync::{AtomicUsize, Ordering};

/// The bytes of tables for a block: its bits, its leaf, one node above the leaves, and its flag.
const BLOCK_TABLES: u64 =
    BLOCK / WORD * size_of::<AtomicUsize>() as u64 + 2 * size_of::<Summary>() as u64 + 1;

/// The most bytes of tables that a range needs beyond those for its frames: its record, two
/// part-used blocks, and padding.
const RANGE_TABLES: u64 = 640;

/// How many blocks have any of `frames`.
fn blocks_of(frames: &Range<u64>) -> u64 {
    frames.end.div_ceil(BLOCK) - frames.start / BLOCK
}

impl FrameConfig {
    /// Bytes of tables that are enough for one call of [`Frames::add`](super::Frames::add), with
    /// `bytes` of usable memory in a map of `ranges` entries, usable and reserved together. Holes
    /// cost nothing. `cpus` is the allocator's `CPUS` for its first call, and 0 for later ones.
    ///
    /// That is 2.02 bits for each frame, 640 bytes for each range and at most 2,112 for each CPU. A
    /// result that does not fit a `usize` is returned as `usize::MAX`.
    #[must_use]
    pub const fn table_size(self, bytes: u64, ranges: usize, cpus: usize) -> usize {
        let frames = (bytes >> self.size.shift()) as u128;
        let counts = if self.counted { 4 * frames } else { 0 };
        let size = (frames * BLOCK_TABLES as u128).div_ceil(BLOCK as u128)
            + counts
            + ranges as u128 * RANGE_TABLES as u128
            + cpus as u128 * size_of::<Buckets>() as u128;
        if size > usize::MAX as u128 {
            usize::MAX
        } else {
            size as usize
        }
    }

    /// The bytes that [`Room`] needs for the spans of `stretches` and the buckets of `cpus` CPUs,
    /// however it is aligned. It saturates at `usize::MAX`.
    pub(super) fn room_for(
        self,
        stretches: impl Iterator<Item = Range<u64>>,
        cpus: usize,
    ) -> usize {
        let mut bytes = (cpus * size_of::<Buckets>()) as u64;
        for frames in stretches {
            bytes += blocks_of(&frames) * BLOCK_TABLES
                + self.count_words(&frames) * size_of::<AtomicUsize>() as u64
                + (size_of::<Span>() + 2 * CACHE_LINE) as u64;
        }
        bytes.try_into().unwrap_or(usize::MAX)
    }

    /// The words of reference counts for `frames`.
    fn count_words(self, frames: &Range<u64>) -> u64 {
        Counts::words_for(frames.end - frames.start) * u64::from(self.counted)
    }
}

/// Unused memory for tables. Pieces are cut from its start, and never come back. Cutting more than
/// it has panics, so callers check its length against [`FrameConfig::room_for`] first.
pub(super) struct Room(pub(super) &'static mut [MaybeUninit<u8>]);

impl Room {
    /// Places for `count` values, at a multiple of `align` and of their own alignment.
    fn cut<T>(&mut self, count: usize, align: usize) -> &'static mut [MaybeUninit<T>] {
        let padding = self.0.as_ptr().addr().wrapping_neg() % align.max(align_of::<T>());
        let bytes = self.0.split_off_mut(..padding + count * size_of::<T>());
        let bytes = &mut bytes.expect("the room was measured")[padding..];
        // SAFETY: `bytes` is a unique `'static` slice, which was just aligned for `T` and cut to
        // `count` of them. A `MaybeUninit<T>` needs no value.
        unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), count) }
    }

    /// `count` values that `make` gives, at a multiple of `align`.
    fn fill<T>(&mut self, count: u64, align: usize, make: impl Fn() -> T) -> &'static [T] {
        let places = self.cut(count as usize, align);
        places.fill_with(|| MaybeUninit::new(make()));
        // SAFETY: all of `places` has been written. It is `'static`, and is not used again.
        unsafe { slice::from_raw_parts(places.as_ptr().cast(), places.len()) }
    }

    /// Empty buckets for `cpus` CPUs.
    pub(super) fn buckets(&mut self, cpus: usize) -> &'static [Buckets] {
        let first = self.cut::<Buckets>(cpus, 1).as_mut_ptr().cast::<Buckets>();
        // SAFETY: the places are unique, aligned and `'static`, as `init` requires. All of them are
        // initialised before the slice is made.
        unsafe {
            (0..cpus).for_each(|cpu| Buckets::init(first.add(cpu)));
            slice::from_raw_parts(first, cpus)
        }
    }

    /// A span of `frames`, all free, after which tables lie up to the frame `tables_end`.
    #[inline(never)] // Keeps the span's record off the stack while a map is read.
    pub(super) fn span(
        &mut self,
        config: FrameConfig,
        frames: Range<u64>,
        tables_end: u64,
    ) -> &'static Span {
        let (blocks, zero) = (blocks_of(&frames), || AtomicUsize::new(0));
        let bits = self.fill(blocks * (BLOCK / WORD), CACHE_LINE, zero);
        let nodes = self.fill(2 * blocks, CACHE_LINE, Cell::default);
        let is_held = self.fill(blocks, 1, Cell::default);
        let counts = Counts::new(
            self.fill(config.count_words(&frames), 1, zero),
            frames.start,
        );
        let span = self.cut(1, 1)[0].write(Span {
            frames: frames.clone(),
            origin: frames.start & !(BLOCK - 1),
            bits,
            counts: config.counted.then_some(counts),
            nodes,
            is_held,
            links: Links::default(),
            tables_end,
        });
        for (word, _, mask) in span.words(frames.clone()) {
            // Relaxed: the span is published afterwards.
            word.store(mask, Ordering::Relaxed);
        }
        span.show(frames, Summary::free);
        span
    }
}
