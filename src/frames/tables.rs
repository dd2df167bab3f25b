//! Laying out the tables of a map in memory.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::slice;

use super::FrameConfig;
use super::buckets::Buckets;
use super::counts::Counts;
use super::map::Map;
use super::span::{Span, WORD, words};
use super::spans::Links;
use super::summary::Summary;
use super::tree::{BLOCK, Leaf, Tree};
use crate::platform::CACHE_LINE;
use crate::platform::sync::{AtomicUsize, Ordering};

/// Words of bits in a block.
const WORDS: usize = (BLOCK / WORD) as usize;

/// How many records of each type the tables need, for some stretches of frames.
#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    /// Spans.
    pub(super) spans: u64,
    /// Blocks of bits.
    blocks: u64,
    /// Nodes of trees.
    nodes: u64,
    /// Words of reference counts.
    counts: u64,
    /// CPUs' buckets.
    cpus: u64,
}

impl Plan {
    /// The tables of `stretches`, and of the buckets of `cpus` CPUs.
    pub(super) fn new(
        config: FrameConfig,
        stretches: impl IntoIterator<Item = Range<u64>>,
        cpus: usize,
    ) -> Self {
        let mut plan = Self {
            cpus: cpus as u64,
            ..Self::default()
        };
        for frames in stretches {
            let blocks = frames.end.div_ceil(BLOCK) - frames.start / BLOCK;
            plan.spans += 1;
            plan.blocks += blocks;
            plan.nodes += Tree::nodes_for(blocks);
            if config.counted {
                plan.counts += Counts::words_for(frames.end - frames.start);
            }
        }
        plan
    }

    /// The bytes that the tables take, with room to align them. It saturates at `usize::MAX`.
    pub(super) fn bytes(&self) -> usize {
        let parts = [
            (self.cpus, size_of::<Buckets>()),
            (self.blocks, WORDS * size_of::<AtomicUsize>()),
            (self.spans, size_of::<Span>()),
            (self.nodes, size_of::<Summary>()),
            (self.counts, size_of::<AtomicUsize>()),
            (self.blocks, size_of::<Leaf>()),
            // Padding before the buckets, and before the spans.
            (1, CACHE_LINE + align_of::<Span>()),
        ];
        let bytes = parts.map(|(count, size)| count * size as u64);
        bytes.iter().sum::<u64>().try_into().unwrap_or(usize::MAX)
    }
}

/// The unused rest of the tables' memory. Pieces are cut from its start, and never come back.
struct Rest(&'static mut [MaybeUninit<u8>]);

impl Rest {
    /// Room for `count` values, if that much is left.
    fn room<T>(&mut self, count: u64) -> Option<&'static mut [MaybeUninit<T>]> {
        let count = usize::try_from(count).ok()?;
        let padding = self.0.as_ptr().addr().wrapping_neg() % align_of::<T>();
        self.0.split_off_mut(..padding)?;
        let room = self.0.split_off_mut(..count.checked_mul(size_of::<T>())?)?;
        // SAFETY: `room` is a unique `'static` slice, which was just aligned for `T` and cut to
        // `count` of them. A `MaybeUninit<T>` needs no value.
        Some(unsafe { slice::from_raw_parts_mut(room.as_mut_ptr().cast(), count) })
    }

    /// `count` values that `make` gives, unless there is no room or it gives too few.
    fn fill<T>(&mut self, count: u64, mut make: impl FnMut() -> Option<T>) -> Option<&'static [T]> {
        let room = self.room(count)?;
        for place in &mut *room {
            place.write(make()?);
        }
        // SAFETY: the loop wrote all of `room`, which is `'static` and is not used again.
        Some(unsafe { slice::from_raw_parts(room.as_ptr().cast(), room.len()) })
    }
}

/// The tables of one map, before they are published to other CPUs.
pub(super) struct Tables {
    /// The spans, in ascending order, with every frame free.
    pub(super) spans: &'static [Span],
    /// Empty buckets.
    pub(super) buckets: &'static [Buckets],
}

impl Tables {
    /// Writes the tables that `plan` counts for `map` to `memory`, if it has room.
    pub(super) fn build(
        memory: &'static mut [MaybeUninit<u8>],
        config: FrameConfig,
        map: &Map,
        plan: &Plan,
    ) -> Option<Self> {
        let mut rest = Rest(memory);
        let room = rest.room::<Buckets>(plan.cpus)?;
        let (first, cpus) = (room.as_mut_ptr().cast::<Buckets>(), room.len());
        // SAFETY: `room` is unique, aligned and `'static`, as `init` requires, and is not used
        // again. All `cpus` elements are initialised before the slice is made.
        let buckets = unsafe {
            (0..cpus).for_each(|cpu| Buckets::init(first.add(cpu)));
            slice::from_raw_parts(first, cpus)
        };
        // `Buckets` is aligned to a cache line, so the rest now starts on one, even if there are no
        // buckets. Each block's bits then fill exactly one line.
        let zero = || Some(AtomicUsize::new(0));
        let mut bits = rest.fill(plan.blocks * WORDS as u64, zero)?;
        let mut leaves = rest.fill(plan.blocks, || Some(Cell::default()))?;
        let mut nodes = rest.fill(plan.nodes, || Some(Cell::default()))?;
        let mut counts = rest.fill(plan.counts, zero)?;

        let tables = map.tables.start >> config.size.shift()..map.tables.end >> config.size.shift();
        let mut stretches = map.stretches();
        let spans = rest.fill(plan.spans, || {
            let frames = stretches.next()?;
            let own = Plan::new(config, [frames.clone()], 0);
            let counts = Counts::new(counts.split_off(..own.counts as usize)?, frames.start);
            Some(Span {
                origin: frames.start & !(BLOCK - 1),
                bits: bits.split_off(..own.blocks as usize * WORDS)?,
                counts: config.counted.then_some(counts),
                links: Links::new(),
                tree: Tree {
                    leaves: leaves.split_off(..own.blocks as usize)?,
                    nodes: nodes.split_off(..own.nodes as usize)?,
                },
                tables_end: if frames.end == tables.start {
                    tables.end
                } else {
                    frames.end
                },
                frames,
            })
        })?;
        spans.iter().for_each(free_all);
        Some(Self { spans, buckets })
    }
}

/// Frees every frame of a `span` that has not been published yet.
fn free_all(span: &Span) {
    for (first, mask) in words(span.frames.clone()) {
        // Relaxed: the span is published afterwards.
        span.word(first).store(mask, Ordering::Relaxed);
    }
    for block in 0..span.tree.leaves.len() {
        span.set_leaf(block, Summary::free(span.block_frames(block)), false);
    }
    span.joins().for_each(|(node, joined)| node.set(joined));
}
