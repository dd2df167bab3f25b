//! The index of a span: which of its blocks are worth a look, for each kind of request.
//!
//! The index is only a hint. Hits change the frames' bits without updating it, so a search checks
//! the bits of each block that it finds, and corrects the block's entry.

use core::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

/// Bits in a word.
const BITS: usize = usize::BITS as usize;

/// Frames in a block, as a power of two. A block's bits fill a cache line, and with frames of 4 KiB
/// it is a huge page.
pub(super) const BLOCK_ORDER: u32 = 9;
/// Frames in a block.
pub(super) const BLOCK: u64 = 1 << BLOCK_ORDER;

/// A set of the kinds under which a block can be listed, with a bit for each. Bit `n`, for `n`
/// below [`BLOCK_ORDER`], marks a partly free block whose longest aligned free run has 2^`n`
/// frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kinds(u32);

impl Kinds {
    /// No kind: a block with no free frame.
    pub(super) const NONE: Self = Self(0);
    /// All of the block's frames are free.
    pub(super) const WHOLE: Self = Self(1 << BLOCK_ORDER);
    /// A CPU refills its bucket from the block. Other CPUs use it last, so as not to share the
    /// cache line of its bits.
    pub(super) const HELD: Self = Self(Self::WHOLE.0 << 1);
    /// The block is not held, and has a free frame that is not part of a free huge page.
    pub(super) const LOOSE: Self = Self(Self::HELD.0 << 1);
    /// The block is partly free and not held, and all its free frames make up whole huge pages.
    /// This occurs only with frames above 4 KiB, where a block has several huge pages.
    pub(super) const PAGES: Self = Self(Self::LOOSE.0 << 1);
    /// The block is partly free, and not held.
    pub(super) const OPEN: Self = Self(Self::LOOSE.0 | Self::PAGES.0);
    /// The number of kinds.
    const COUNT: usize = Self::PAGES.0.ilog2() as usize + 1;

    /// The kind of a block whose longest aligned free run has 2^`order` frames.
    #[inline]
    pub(super) fn longest_run(order: u32) -> Self {
        Self(1 << order)
    }

    /// The kinds of the partly free blocks that have an aligned run of 2^`order` free frames. For a
    /// run of a whole block or more, it is [`WHOLE`](Self::WHOLE).
    #[inline]
    pub(super) fn with_run(order: u32) -> Self {
        if order < BLOCK_ORDER {
            Self(Self::WHOLE.0 - (1 << order))
        } else {
            Self::WHOLE
        }
    }

    /// This set, with `others` added if `applies` is true.
    #[inline]
    pub(super) fn with(self, others: Self, applies: bool) -> Self {
        Self(self.0 | if applies { others.0 } else { 0 })
    }

    /// Whether the longest run that this set records is at least as long as the one in `others`. If
    /// so, a block that should be listed as `others` is still found by every search.
    pub(super) fn covers(self, others: Self) -> bool {
        self.0 % Self::HELD.0 >= others.0 % Self::HELD.0
    }

    /// Whether any of `others` is among them.
    #[inline]
    pub(super) fn has(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// The bit number of each kind in the set.
    #[inline]
    fn each(mut self) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || {
            let kind = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(kind)
        })
    }
}

/// A node of the index's tree. It has a word for each kind, and each word has a bit for each of the
/// node's entries. An entry is a block in the lowest level, and otherwise a node of the level
/// below.
///
/// Nodes are used only under the allocator's lock. They are atomic, and relaxed, so that a span can
/// be shared without unsafe code.
#[derive(Default)]
pub(super) struct Node([AtomicUsize; Kinds::COUNT]);

impl Node {
    /// The entries that are of any of `kinds`.
    #[inline]
    fn any(&self, kinds: Kinds) -> usize {
        (kinds.each()).fold(0, |any, kind| any | self.0[kind].load(Ordering::Relaxed))
    }

    /// Flips the bit of `entry` for each of `kinds`. Returns the kinds whose word became zero or
    /// stopped being zero, which must be flipped in the parent too.
    #[inline]
    fn flip(&self, entry: usize, kinds: Kinds) -> Kinds {
        kinds.each().fold(Kinds::NONE, |changed, kind| {
            let old = self.0[kind].load(Ordering::Relaxed);
            let new = old ^ 1 << (entry % BITS);
            self.0[kind].store(new, Ordering::Relaxed);
            changed.with(Kinds(1 << kind), old == 0 || new == 0)
        })
    }
}

/// The [`Kinds`] of one block. Like a [`Node`], it is used only under the allocator's lock, so its
/// operations are relaxed.
#[derive(Default)]
pub(super) struct Listing(AtomicU16);

/// A level of nodes, followed by the levels above it. The top level is one node.
#[derive(Clone, Copy)]
struct Levels {
    /// The nodes.
    nodes: &'static [Node],
    /// How many entries the lowest level has.
    width: usize,
}

impl Levels {
    /// The levels above the lowest, unless that has only one node.
    #[inline]
    fn above(self) -> Option<Self> {
        let width = self.width.div_ceil(BITS);
        let nodes = &self.nodes[width..];
        (width > 1).then_some(Self { nodes, width })
    }

    /// The highest entry of any of `kinds`, up to and including `entry`.
    fn highest(self, kinds: Kinds, entry: usize) -> Option<usize> {
        let mut node = entry / BITS;
        let mut bits = self.nodes[node].any(kinds) & usize::MAX >> (BITS - 1 - entry % BITS);
        if bits == 0 {
            node = self.above()?.highest(kinds, node.checked_sub(1)?)?;
            bits = self.nodes[node].any(kinds);
        }
        Some(node * BITS + bits.checked_ilog2()? as usize)
    }

    /// Whether `entry` is listed as exactly `kinds`, and each level above sums up the node below it
    /// correctly.
    fn agree(self, entry: usize, kinds: Kinds) -> bool {
        let kinds_among = |entries: usize| {
            let all = (0..Kinds::COUNT).map(|kind| Kinds(1 << kind));
            all.fold(Kinds::NONE, |kinds, kind| {
                kinds.with(kind, self.nodes[entry / BITS].any(kind) & entries != 0)
            })
        };
        kinds_among(1 << (entry % BITS)) == kinds
            && (self.above()).is_none_or(|above| above.agree(entry / BITS, kinds_among(usize::MAX)))
    }
}

/// The index of one span.
#[derive(Clone, Copy)]
pub(super) struct Index {
    /// Each block's kinds.
    listings: &'static [Listing],
    /// The same facts arranged by kind, for searches: the tree's nodes, lowest level first.
    nodes: &'static [Node],
}

impl Index {
    /// How many nodes an index of `blocks` blocks needs.
    pub(super) fn nodes_for(blocks: u64) -> u64 {
        match blocks.div_ceil(BITS as u64) {
            ..=1 => 1,
            level => level + Self::nodes_for(level),
        }
    }

    /// An index in which no block is listed. `listings` has a zeroed entry for each block, and
    /// `nodes` as many zeroed nodes as [`nodes_for`](Self::nodes_for) says.
    pub(super) fn new(listings: &'static [Listing], nodes: &'static [Node]) -> Self {
        Self { listings, nodes }
    }

    /// All levels.
    #[inline]
    fn levels(self) -> Levels {
        let (nodes, width) = (self.nodes, self.listings.len());
        Levels { nodes, width }
    }

    /// The kinds under which `block` is listed.
    #[inline]
    pub(super) fn kinds(self, block: usize) -> Kinds {
        Kinds(self.listings[block].0.load(Ordering::Relaxed).into())
    }

    /// Lists `block` as of exactly these `kinds`.
    #[inline]
    pub(super) fn list(self, block: usize, kinds: Kinds) {
        let (mut entry, mut changed) = (block, Kinds(self.kinds(block).0 ^ kinds.0));
        (self.listings[block].0).store(kinds.0 as u16, Ordering::Relaxed);
        let mut levels = Some(self.levels());
        while changed != Kinds::NONE
            && let Some(lowest) = levels
        {
            changed = lowest.nodes[entry / BITS].flip(entry, changed);
            (levels, entry) = (lowest.above(), entry / BITS);
        }
    }

    /// The highest block of any of `kinds`, up to and including `block`.
    #[inline]
    pub(super) fn highest(self, kinds: Kinds, block: usize) -> Option<usize> {
        // Most searches are for kinds that no block has, and the top node shows that at once.
        if self.nodes.last()?.any(kinds) == 0 {
            return None;
        }
        self.levels().highest(kinds, block)
    }

    /// Whether every level of the tree agrees with the listing of `block`.
    pub(super) fn agrees_on(self, block: usize) -> bool {
        self.levels().agree(block, self.kinds(block))
    }
}
