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
    /// An earlier call that moves the region's end has not returned yet.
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
    /// The region is being extended or shrunk.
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
            Self::Busy => f.write_str("the region is being extended or shrunk"),
            Self::InUse { bytes } => write!(f, "{bytes} bytes of that memory are in use"),
        }
    }
}

impl core::error::Error for ShrinkError {}

/// Why a heap did not grow. Whatever the source lent has been given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SourceError {
    /// The source lent nothing.
    Exhausted,
    /// No chunk could hold so much.
    TooLarge,
    /// The source was already running further up this stack.
    Nested,
    /// The source's chunk was not aligned as asked.
    Misaligned,
    /// The source's chunk was shorter than asked.
    Short,
    /// The source's chunk could not be made a region.
    Region(RegionError),
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exhausted => f.write_str("the source has no chunk that large"),
            Self::TooLarge => f.write_str("no chunk could hold the request"),
            Self::Nested => f.write_str("the heap was asked to grow from inside its source"),
            Self::Misaligned => f.write_str("the source returned a misaligned chunk"),
            Self::Short => f.write_str("the source returned a chunk shorter than asked"),
            Self::Region(error) => write!(f, "the source returned a bad chunk: {error}"),
        }
    }
}

impl core::error::Error for SourceError {}
