//! Why memory was refused.

use core::fmt;

/// Why a region was refused. Nothing was written, and the heap is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RegionError {
    /// It starts at address 0.
    Null,
    /// It has no room for a block after its own header.
    TooSmall,
    /// It has more than `isize::MAX` bytes.
    TooLarge,
    /// It runs past the top of the address space.
    Wraps,
    /// The heap already has some of it.
    Overlaps,
    /// No added region ends where the extension starts.
    NotAnEnd,
    /// The region's previous extension has not returned yet.
    Busy,
}

impl fmt::Display for RegionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "the region starts at address 0",
            Self::TooSmall => "the region is too small to hold a block",
            Self::TooLarge => "the region has more than isize::MAX bytes",
            Self::Wraps => "the region runs past the top of the address space",
            Self::Overlaps => "the region overlaps one that the heap already has",
            Self::NotAnEnd => "no added region ends where the extension starts",
            Self::Busy => "the region is still being extended",
        })
    }
}

impl core::error::Error for RegionError {}

/// Why memory was not taken back from a region. The heap still has all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShrinkError {
    /// No added region starts or ends there.
    NoSuchRegion,
    /// The rest of the region would have no room for a block. Remove it whole instead.
    TooLong,
    /// The region is being extended.
    Busy,
    /// Blocks are in the way: live ones, or those in a cache that could not be reached.
    InUse {
        /// Their bytes within the memory that was needed.
        bytes: usize,
    },
}

impl fmt::Display for ShrinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchRegion => f.write_str("no added region starts or ends there"),
            Self::TooLong => f.write_str("the rest of the region could not hold a block"),
            Self::Busy => f.write_str("the region is being extended"),
            Self::InUse { bytes } => write!(f, "{bytes} bytes of that memory are in use"),
        }
    }
}

impl core::error::Error for ShrinkError {}
