//! The tree of free runs, within one span. The idea is that of Go's page allocator.
//!
//! Each leaf [summarises](Summary) a block of 512 frames, and each node above joins its two
//! children. They lie as in a binary heap: the root is node 1, and the children of node `n` are
//! `2n` and `2n + 1`. [`Spans`](super::spans::Spans) goes on from the root of each span.
//!
//! Hits change bits and do not tell the tree. So a leaf may leave out free frames that a CPU has
//! set aside, and may show frames that hits have taken since. A search corrects such a leaf when it
//! meets one. Everything here is used under the allocator's lock, or before the span is published.

use core::cell::Cell;
use core::ops::Range;

use super::span::{Span, overlap};
use super::summary::Summary;

/// Frames in a block. Their bits fill one cache line.
pub(super) const BLOCK: u64 = 512;

impl Span {
    /// The span's frames in the block of `frame`.
    #[inline]
    pub(super) fn block(&self, frame: u64) -> Range<u64> {
        let start = frame & !(BLOCK - 1);
        overlap(&(start..start + BLOCK), &self.frames)
    }

    /// The number of the leaf for the block of `frame`. The lowest blocks fill the deepest level,
    /// and the rest end the level above it.
    #[inline]
    pub(super) fn leaf(&self, frame: u64) -> usize {
        let nodes = self.nodes.len();
        let leaf = (1 << ((nodes - 1) | 1).ilog2()) + ((frame - self.origin) / BLOCK) as usize;
        if leaf < nodes { leaf } else { leaf - nodes / 2 }
    }

    /// What the children of `node` show together.
    #[inline]
    pub(super) fn joined(&self, node: usize) -> Summary {
        (self.nodes[2 * node].get()).join(self.nodes[2 * node + 1].get())
    }

    /// Has the leaf of each block with any of `frames` show what `summarise` says of the block. The
    /// nodes above follow, as far as the first that has all those leaves and stays as it was.
    #[inline]
    pub(super) fn show(&self, frames: Range<u64>, summarise: impl Fn(Range<u64>) -> Summary) {
        let mut block = self.block(frames.start);
        let first = self.leaf(block.start);
        loop {
            let (mut node, summary) = (self.leaf(block.start), summarise(block.clone()));
            if block.end >= frames.end {
                // The first leaf may be a level deeper than the last.
                return self.climb(first >> u32::from(first > node), node, summary);
            }
            self.nodes[node].set(summary);
            // A first child's parent is left for a later leaf.
            while node % 2 == 1 {
                node /= 2;
                self.nodes[node].set(self.joined(node));
            }
            block = self.block(block.end);
        }
    }

    /// Sets `node` to `summary`, and goes on upwards while that changes something or the way from
    /// `first`, which is of the same level, has not joined its own.
    #[inline(always)] // Keeps the summary in registers, which saves a quarter.
    fn climb(&self, mut first: usize, mut node: usize, mut summary: Summary) {
        let nodes = self.nodes;
        while nodes[node].replace(summary) != summary || first != node {
            if node == 1 {
                return self.rejoin_ancestors();
            }
            let sibling = nodes[node ^ 1].get();
            summary = if node.is_multiple_of(2) {
                summary.join(sibling)
            } else {
                sibling.join(summary)
            };
            (first, node) = (first / 2, node / 2);
        }
    }

    /// Whether a CPU holds the block of `frame`.
    #[inline]
    fn is_held(&self, frame: u64) -> &Cell<bool> {
        &self.is_held[((frame - self.origin) / BLOCK) as usize]
    }

    /// Says whether a CPU holds the block of `frame`, to fill a bucket from it. The tree shows none
    /// of a held block. That keeps other CPUs off the cache line of its bits, and runs off the frames
    /// in that bucket.
    pub(super) fn set_held(&self, frame: u64, is_held: bool) {
        self.is_held(frame).set(is_held);
        self.reread(frame..frame + 1);
    }

    /// Makes the tree agree with the bits, in the blocks of `frames`.
    pub(super) fn reread(&self, frames: Range<u64>) {
        self.show(frames, |block| self.summarise(block));
    }

    /// Tells the tree that `frames` have been freed. Returns frames around their start of which
    /// it then needs no telling.
    pub(super) fn show_free(&self, frames: Range<u64>) -> Range<u64> {
        let block = self.block(frames.start);
        if frames.end <= block.end && self.is_held(block.start).get() {
            return block;
        }
        let run = self.widen(overlap(&frames, &block), block.clone());
        if run.start > block.start && run.end < block.end {
            let leaf = self.leaf(run.start);
            self.climb(leaf, leaf, self.nodes[leaf].get().with(run.clone()));
        } else {
            // They may have joined the longest inner run to an end.
            self.reread(frames);
        }
        run
    }

    /// Summarises the bits of a `block`.
    #[inline]
    fn summarise(&self, block: Range<u64>) -> Summary {
        let mut summary = Summary::taken(block.clone());
        if !self.is_held(block.start).get() {
            self.for_each_run(block.clone(), |run| {
                if run.start == block.start {
                    summary.head_end = run.end;
                }
                if run.end == block.end {
                    summary.tail_start = run.start;
                } else if run.start > block.start {
                    summary = summary.with(run);
                }
            });
        }
        summary
    }
}
