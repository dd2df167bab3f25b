//! Why a source did not help.

use core::fmt;

use crate::RegionError;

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
    /// The source is a frame allocator, and has too few free frames in its direct map.
    OutOfFrames,
    /// It has enough of them, but not in a row.
    Fragmented,
    /// It has no direct map yet.
    NoDirectMap,
}

impl fmt::Display for SourceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exhausted => f.write_str("the source has no chunk that large"),
            Self::TooLarge => f.write_str("no chunk could hold the request"),
            Self::Nested => f.write_str("the heap was asked to grow from inside its source"),
            Self::Misaligned => f.write_str("the source returned a misaligned chunk"),
            Self::Short => f.write_str("the source returned a chunk shorter than asked"),
            Self::OutOfFrames => f.write_str("the frames have run out"),
            Self::Fragmented => f.write_str("enough frames are free, but not in a row"),
            Self::NoDirectMap => f.write_str("the frames have no direct map yet"),
            Self::Region(error) => write!(f, "the source returned a bad chunk: {error}"),
        }
    }
}

impl core::error::Error for SourceError {}
