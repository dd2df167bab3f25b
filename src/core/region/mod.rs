//! Regions: the stretches of memory that an arena has, each with its address map.
//!
//! ```text
//! start                         first                                    top   start + len
//!   | header | directory | leaves | blocks and free ranges ............... |  |
//! ```
//!
//! The core works with addresses. A region's provenance is exposed when it is added, and
//! [`pointer()`] takes it up again.

mod error;
mod lookup;
pub(crate) mod map;
mod tree;
mod window;

use core::cell::Cell;
use core::ops::Range;
use core::ptr::{self, NonNull};

pub use error::{RegionError, ShrinkError};
pub(crate) use lookup::Lookup;
pub(crate) use tree::Regions;
pub(crate) use window::Window;

use crate::core::size_class::QUANTUM;
use map::{BLANK, LEAF, Map, SCALE, SPAN, START, WORD, WORD_SPAN};

/// A pointer to `address`.
///
/// # Safety
///
/// It is not 0, as no address in a region is.
#[inline(always)]
pub(crate) unsafe fn pointer<T>(address: usize) -> NonNull<T> {
    // SAFETY: the caller promises that the address is not 0.
    unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) }
}

/// `block` with its region's provenance. The pointer that a caller frees may be valid for fewer
/// bytes than the block's next owner will use.
#[inline(always)]
pub(crate) fn widened(block: NonNull<u8>) -> NonNull<u8> {
    // SAFETY: the address is that of a pointer that is not null.
    unsafe { pointer(block.addr().get()) }
}

/// `size`, which is at most `isize::MAX`, rounded up to whole quanta.
#[inline(always)]
pub(crate) const fn padded(size: usize) -> usize {
    (size + QUANTUM - 1) & !(QUANTUM - 1)
}

/// Where a region came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The heap's owner added it, after so many others.
    Added(usize),
    /// A source lent it, when asked for this many bytes.
    Chunk(usize),
    /// A contiguous source lent it. It only ever grows.
    Joined,
    /// It is a [`Window`].
    Window,
}

/// How much of a region its map has room for.
#[derive(Clone, Copy)]
pub(crate) struct Coverage {
    /// The address of the directory.
    pub(crate) directory: usize,
    /// The words in the directory.
    pub(crate) words: usize,
    /// The bytes, from the map's base, that there are leaves for.
    pub(crate) bytes: usize,
}

/// The header of a region. It is used only under the arena's lock, and a reference to it is not
/// kept beyond that, since the region may then be removed.
///
/// # Invariants
///
/// Blocks and free ranges tile `first..top`. The map covers `first..=top`, and has [`START`] at
/// `top` as if a block lay there, so that every block has a mark at its end. A [`Window`] has that
/// mark only if it owns the page below.
pub(crate) struct Region {
    /// Its subtrees in [`Regions`].
    children: [Cell<Option<&'static Region>>; 2],
    /// The address that it was given with.
    pub(crate) start: usize,
    /// The bytes that it was given, with any that were added or taken back since.
    pub(crate) len: Cell<usize>,
    /// Where blocks begin.
    pub(crate) first: usize,
    /// Where they end.
    pub(crate) top: Cell<usize>,
    /// Its map.
    pub(crate) coverage: Cell<Coverage>,
    /// The address of the newest block of leaves that extending it has made, or 0.
    pub(crate) extension: Cell<usize>,
    /// Where it came from.
    pub(crate) origin: Origin,
    /// It is being extended.
    pub(crate) busy: Cell<bool>,
    /// It has been wholly free since the last trim.
    pub(crate) idle: Cell<bool>,
}

impl Region {
    /// The bytes of leaves in a region of `len` bytes. The two more words are for an unaligned start
    /// and for the mark at the top.
    const fn leaf_bytes(len: usize) -> usize {
        (len / WORD_SPAN + 2) * WORD
    }

    /// The bytes before the first block of an aligned region of `len` bytes.
    const fn overhead(len: usize) -> usize {
        let leaves = Self::leaf_bytes(len);
        padded(size_of::<Self>() + leaves.div_ceil(LEAF) * WORD + leaves)
    }

    /// The length of an aligned region that is sure to have `bytes` for blocks.
    pub(crate) fn len_for(bytes: usize) -> Option<usize> {
        // The overhead is a little over a 64th of the whole, and so under a 62nd of the rest.
        bytes.checked_add(bytes / (SCALE - 2) + 2 * Self::overhead(0))
    }

    /// Checks that `len` bytes at `start` are a possible stretch of memory.
    pub(crate) fn check_bounds(start: usize, len: usize) -> Result<(), RegionError> {
        if start == 0 {
            Err(RegionError::Null)
        } else if start.checked_add(len.saturating_sub(1)).is_none() {
            Err(RegionError::Wraps)
        } else if len > isize::MAX as usize {
            Err(RegionError::TooLarge)
        } else {
            Ok(())
        }
    }

    /// Checks that `len` bytes at `start` can be a region.
    pub(crate) fn check(start: usize, len: usize) -> Result<(), RegionError> {
        Self::check_bounds(start, len)?;
        // Alignment takes less than a quantum at each end, and a block takes one.
        if len < Self::overhead(len) + 3 * QUANTUM {
            return Err(RegionError::TooSmall);
        }
        Ok(())
    }

    /// Writes a header and a map to the `len` bytes at `start`. The rest is one block in use.
    ///
    /// # Safety
    ///
    /// They have passed [`Region::check`], are the caller's to give, and have exposed provenance.
    pub(crate) unsafe fn write(start: usize, len: usize, origin: Origin) -> &'static Self {
        let (header, leaf_bytes) = (start.next_multiple_of(QUANTUM), Self::leaf_bytes(len));
        let coverage = Coverage {
            directory: header + size_of::<Self>(),
            words: leaf_bytes.div_ceil(LEAF),
            bytes: leaf_bytes * SCALE,
        };
        let (first, top) = (header + Self::overhead(len), Self::top_for(start, len));
        let (map, leaves) = (
            Map::new(first, coverage.directory),
            coverage.directory + coverage.words * WORD,
        );
        // SAFETY: the header, the directory and the leaves lie before `first`, which `check` found
        // to be below `top`. The leaves cover more than `len` bytes, and nobody else has seen them.
        unsafe {
            for span in 0..coverage.words {
                let (at, rest) = (map.base.wrapping_add(span * SPAN), leaf_bytes - span * LEAF);
                map.set_leaf(at, (leaves + span * LEAF) | BLANK);
                if rest < LEAF {
                    map.zero_leaf(at, rest);
                }
            }
            map.flip(first, START);
            map.flip(top, START);
            pointer(header).write(Self::new((start, len), first..top, coverage, origin));
            pointer(header).as_ref()
        }
    }

    /// The header of a region of `len` bytes at `start`, whose blocks lie in `blocks`.
    fn new(
        (start, len): (usize, usize),
        blocks: Range<usize>,
        coverage: Coverage,
        origin: Origin,
    ) -> Self {
        Self {
            children: [Cell::new(None), Cell::new(None)],
            start,
            len: Cell::new(len),
            first: blocks.start,
            top: Cell::new(blocks.end),
            coverage: Cell::new(coverage),
            extension: Cell::new(0),
            origin,
            busy: Cell::new(false),
            idle: Cell::new(false),
        }
    }

    /// The highest top that a region of `len` bytes at `start` can have.
    pub(crate) fn top_for(start: usize, len: usize) -> usize {
        start.saturating_add(len) & !(QUANTUM - 1)
    }

    /// The address of its last byte.
    pub(crate) fn last(&self) -> usize {
        self.start + (self.len.get() - 1)
    }

    /// Its map.
    pub(crate) fn map(&self) -> Map {
        Map::new(self.first, self.coverage.get().directory)
    }
}
