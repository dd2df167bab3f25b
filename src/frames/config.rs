//! What is fixed when an allocator is made, and the size of the tables that follows from it.

use super::buckets::Buckets;
use super::tree::BLOCK;

/// The bytes of tables for a block: 64 of bits, 8 of its leaf, and a seventh of a node of 48.
const BLOCK_TABLES: u128 = 79;

/// The most bytes of tables that a range needs beyond those for its frames: its record, two
/// part-used blocks of bits, the top of its tree, and padding.
const RANGE_TABLES: u64 = 640;

/// The size of a frame, or of a page of virtual addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameSize {
    /// 4 KiB.
    #[default]
    Kib4 = 12,
    /// 16 KiB.
    Kib16 = 14,
    /// 64 KiB.
    Kib64 = 16,
}

impl FrameSize {
    /// The size in bytes.
    #[must_use]
    pub const fn bytes(self) -> u64 {
        1 << self.shift()
    }

    /// The logarithm of the size.
    #[inline(always)]
    pub(super) const fn shift(self) -> u32 {
        self as u32
    }
}

/// The options of a [`Frames`](super::Frames).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct FrameConfig {
    /// The size of a frame.
    pub(super) size: FrameSize,
    /// Each frame has a reference count.
    pub(super) counted: bool,
    /// The allocator is that of a [`Memory`](crate::Memory), and has no frames before its `init`.
    pub(super) awaits_init: bool,
}

impl FrameConfig {
    /// Frames of 4 KiB, without reference counts.
    pub const fn new() -> Self {
        Self {
            size: FrameSize::Kib4,
            counted: false,
            awaits_init: false,
        }
    }

    /// Sets the size of a frame.
    pub const fn frame_size(self, size: FrameSize) -> Self {
        Self { size, ..self }
    }

    /// Gives each frame a reference count, so that it can be [shared](super::Run::share). That takes
    /// 4 more bytes of tables for each.
    pub const fn counted(self) -> Self {
        Self {
            counted: true,
            ..self
        }
    }

    /// For a [`Memory`](crate::Memory).
    pub(crate) const fn awaiting_init(self) -> Self {
        Self {
            awaits_init: true,
            ..self
        }
    }

    /// Bytes of tables that are enough for one call of [`Frames::add`](super::Frames::add), with
    /// `bytes` of usable memory in a map of `ranges` entries, usable and reserved together. Holes
    /// cost nothing. `cpus` is the allocator's `CPUS` for its first call, and 0 for later ones.
    ///
    /// That is 1.24 bits for each frame, 640 bytes for each range and at most 2,112 for each CPU. A
    /// result that does not fit a `usize` is returned as `usize::MAX`.
    #[must_use]
    pub const fn table_size(self, bytes: u64, ranges: usize, cpus: usize) -> usize {
        let frames = (bytes >> self.size.shift()) as u128;
        let counts = if self.counted { 4 * frames } else { 0 };
        let size = (frames * BLOCK_TABLES).div_ceil(BLOCK as u128)
            + counts
            + ranges as u128 * RANGE_TABLES as u128
            + cpus as u128 * size_of::<Buckets>() as u128;
        if size > usize::MAX as u128 {
            usize::MAX
        } else {
            size as usize
        }
    }
}
