//! The index of a span: which of its blocks are worth a look, for each kind of request.
//!
//! It is a hint. Hits change the frames' bits and not the index, so a search checks what it finds
//! there, and corrects it.

use core::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

/// Bits in a word.
const BITS: usize = usize::BITS as usize;

/// Frames in a block, as a power of two. A block's bits fill a cache line, and with frames of 4 KiB
/// it is a huge page.
pub(super) const BLOCK_ORDER: u32 = 9;
/// Frames in a block.
pub(super) const BLOCK: u64 = 1 << BLOCK_ORDER;

/// A set of kinds of block, a bit for each. Bit `n` below [`WHOLE`](Self::WHOLE) is for a partly
/// free block whose longest aligned free run has 2^`n` frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kinds(u32);

impl Kinds {
    /// No kind: a block with no free frame.
    pub(super) const NONE: Self = Self(0);
    /// All of its frames are free.
    pub(super) const WHOLE: Self = Self(1 << BLOCK_ORDER);
    /// A CPU fills its bucket from it. Others keep away, so as not to share its cache line.
    pub(super) const HELD: Self = Self(Self::WHOLE.0 << 1);
    /// It is not held, and has a free frame that is not part of a free huge page.
    pub(super) const LOOSE: Self = Self(Self::HELD.0 << 1);
    /// It is not held, and its free frames are some whole huge pages. That takes larger frames.
    pub(super) const PAGES: Self = Self(Self::LOOSE.0 << 1);
    /// It is partly free, and not held.
    pub(super) const OPEN: Self = Self(Self::LOOSE.0 | Self::PAGES.0);
    /// The number of kinds.
    const COUNT: usize = Self::PAGES.0.ilog2() as usize + 1;

    /// The kind of a block whose longest aligned free run has 2^`order` frames.
    #[inline]
    pub(super) fn longest_run(order: u32) -> Self {
        Self(1 << order)
    }

    /// The partly free blocks that have an aligned run of 2^`order` free frames. From the order of a
    /// block, that is [`WHOLE`](Self::WHOLE) instead.
    #[inline]
    pub(super) fn with_run(order: u32) -> Self {
        if order < BLOCK_ORDER {
            Self(Self::WHOLE.0 - (1 << order))
        } else {
            Self::WHOLE
        }
    }

    /// These, and `others` if that `applies`.
    #[inline]
    pub(super) fn with(self, others: Self, applies: bool) -> Self {
        Self(self.0 | if applies { others.0 } else { 0 })
    }

    /// Whether a block that is listed as these is found by every search for a run that `others`
    /// have.
    pub(super) fn covers(self, others: Self) -> bool {
        self.0 % Self::HELD.0 >= others.0 % Self::HELD.0
    }

    /// Whether any of `others` is among them.
    #[inline]
    pub(super) fn has(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// The number of each kind.
    #[inline]
    fn each(mut self) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || {
            let kind = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(kind)
        })
    }
}

/// For each kind, a bit for each of a word's worth of blocks, or of nodes of the level below.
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

    /// Flips the bit of `entry` for each of `kinds`, and returns those that the node has gained or
    /// lost as a whole.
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

/// What one block is listed as. It is used as a [`Node`] is.
#[derive(Default)]
pub(super) struct Listing(AtomicU16);

/// A level of nodes, followed by the levels above it. The top level is one node.
#[derive(Clone, Copy)]
struct Levels {
    /// The nodes.
    nodes: &'static [Node],
    /// The entries of the lowest level.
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

    /// Whether `entry` is of exactly `kinds`, and each level above is true of the node that has it.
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
    /// The same by kind, for searches.
    nodes: &'static [Node],
}

impl Index {
    /// The nodes that an index of `blocks` blocks has.
    pub(super) fn nodes_for(blocks: u64) -> u64 {
        match blocks.div_ceil(BITS as u64) {
            ..=1 => 1,
            level => level + Self::nodes_for(level),
        }
    }

    /// An index of as many blocks as there are empty `listings`, with the empty `nodes` for them.
    pub(super) fn new(listings: &'static [Listing], nodes: &'static [Node]) -> Self {
        Self { listings, nodes }
    }

    /// All levels.
    #[inline]
    fn levels(self) -> Levels {
        let (nodes, width) = (self.nodes, self.listings.len());
        Levels { nodes, width }
    }

    /// All that `block` is listed as.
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
        // Most searches are for kinds that no block is of, which the top node shows.
        if self.nodes.last()?.any(kinds) == 0 {
            return None;
        }
        self.levels().highest(kinds, block)
    }

    /// Whether every level is true of `block`.
    pub(super) fn agrees_on(self, block: usize) -> bool {
        self.levels().agree(block, self.kinds(block))
    }
}
