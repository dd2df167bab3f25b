//! The part of the tree that lies within one span. The idea is that of Go's page allocator.
//!
//! Each leaf [summarises](Summary) a block of 512 frames, and each node above joins the summaries
//! of eight children. [`Spans`](super::spans::Spans) goes on from the root of each span.
//!
//! Hits change bits and do not tell the tree. So a leaf may leave out free frames that are in
//! buckets, and may show frames that hits have taken since. A search corrects such a leaf when it
//! meets one. Everything here is used under the allocator's lock, or before the span is published.

use core::cell::Cell;
use core::ops::Range;

use super::span::{Span, overlap};
use super::summary::Summary;

/// Frames in a block. Their bits fill one cache line.
pub(super) const BLOCK: u64 = 512;

/// The children of a node.
pub(super) const FAN: usize = 8;

/// The [`Summary`] of a block, in less room. It counts frames from the block's start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(align(8))]
pub(super) struct Leaf {
    /// As in a summary.
    head_end: u16,
    /// As in a summary.
    tail_start: u16,
    /// As in a summary.
    longest: u16,
    /// As in a summary.
    order: u8,
    /// A CPU fills a bucket from this block. The leaf then shows no free frame, which keeps other
    /// CPUs off the cache line of its bits, and runs off the frames in that bucket.
    is_held: bool,
}

/// The summaries of a span.
pub(super) struct Tree {
    /// One for each block.
    pub(super) leaves: &'static [Cell<Leaf>],
    /// Each level above the leaves in turn. The last node is the root.
    pub(super) nodes: &'static [Cell<Summary>],
}

impl Tree {
    /// The nodes above so many `leaves`.
    pub(super) fn nodes_for(leaves: u64) -> u64 {
        let mut level = leaves.div_ceil(FAN as u64);
        let mut nodes = level;
        while level > 1 {
            level = level.div_ceil(FAN as u64);
            nodes += level;
        }
        nodes
    }

    /// The summary of the whole span.
    #[inline]
    pub(super) fn root(&self) -> Summary {
        self.nodes[self.nodes.len() - 1].get()
    }

    /// How many levels of nodes there are. The leaves are level 0.
    #[inline]
    pub(super) fn height(&self) -> u32 {
        ((self.leaves.len() - 1) | 1).ilog2() / FAN.ilog2() + 1
    }

    /// How many leaves or nodes there are at `level`.
    #[inline]
    pub(super) fn width(&self, level: u32) -> usize {
        ((self.leaves.len() - 1) >> (level * FAN.ilog2())) + 1
    }

    /// The numbers of the children of the node numbered `index` at `level`.
    #[inline]
    pub(super) fn children(&self, level: u32, index: usize) -> Range<usize> {
        index * FAN..self.width(level - 1).min((index + 1) * FAN)
    }
}

impl Span {
    /// The number of the block that has `frame`.
    #[inline]
    pub(super) fn block_of(&self, frame: u64) -> usize {
        ((frame - self.origin) / BLOCK) as usize
    }

    /// The first frame of `block`, which may lie before the span.
    #[inline]
    fn block_start(&self, block: usize) -> u64 {
        self.origin + block as u64 * BLOCK
    }

    /// The span's frames in `block`.
    #[inline]
    pub(super) fn block_frames(&self, block: usize) -> Range<u64> {
        self.frames_in(block..block + 1)
    }

    /// The span's frames in `blocks`.
    #[inline]
    fn frames_in(&self, blocks: Range<usize>) -> Range<u64> {
        let frames = self.block_start(blocks.start)..self.block_start(blocks.end);
        overlap(&frames, &self.frames)
    }

    /// What the tree shows of `block`.
    #[inline]
    pub(super) fn leaf(&self, block: usize) -> Summary {
        let (leaf, base) = (self.tree.leaves[block].get(), self.block_start(block));
        Summary {
            head_end: base + u64::from(leaf.head_end),
            tail_start: base + u64::from(leaf.tail_start),
            longest: leaf.longest.into(),
            order: leaf.order.into(),
            ..Summary::taken(self.block_frames(block))
        }
    }

    /// Whether a CPU holds `block`.
    #[inline]
    pub(super) fn is_held(&self, block: usize) -> bool {
        self.tree.leaves[block].get().is_held
    }

    /// Replaces the leaf of `block`, and returns whether that changed it. The nodes above are then
    /// out of date, until [`rejoin`](Self::rejoin).
    #[inline]
    pub(super) fn set_leaf(&self, block: usize, summary: Summary, is_held: bool) -> bool {
        let new = Leaf {
            head_end: (summary.head_end - self.block_start(block)) as u16,
            tail_start: (summary.tail_start - self.block_start(block)) as u16,
            longest: summary.longest as u16,
            order: summary.order as u8,
            is_held,
        };
        self.tree.leaves[block].replace(new) != new
    }

    /// What the children say of the node numbered `index` at `level`. The level below starts at
    /// `below` in the array of nodes, unless it is that of the leaves.
    #[inline]
    fn join_children(&self, level: u32, index: usize, below: usize) -> Summary {
        let children = self.tree.children(level, index);
        if level == 1 {
            let frames = self.frames_in(children.clone());
            return Summary::of_parts(frames, children.map(|block| self.leaf(block)));
        }
        let nodes = &self.tree.nodes[below..][children];
        let frames = nodes[0].get().start..nodes[nodes.len() - 1].get().end;
        Summary::of_parts(frames, nodes.iter().map(Cell::get))
    }

    /// Brings the nodes above `block` up to date, and returns whether the root changed.
    pub(super) fn rejoin(&self, block: usize) -> bool {
        let (mut index, mut below, mut offset) = (block, 0, 0);
        for level in 1..self.tree.height() + 1 {
            index /= FAN;
            let joined = self.join_children(level, index, below);
            if self.tree.nodes[offset + index].replace(joined) == joined {
                return false;
            }
            (below, offset) = (offset, offset + self.tree.width(level));
        }
        true
    }

    /// Each node, and what its children say that it should be, from the lowest level up.
    pub(super) fn joins(&self) -> impl Iterator<Item = (&Cell<Summary>, Summary)> {
        let tree = &self.tree;
        let joined = (1..=tree.height()).flat_map(move |level| {
            let below = (1..level - 1).map(|level| tree.width(level)).sum();
            (0..tree.width(level)).map(move |index| self.join_children(level, index, below))
        });
        tree.nodes.iter().zip(joined)
    }
}
