//! Why a context refuses a request.

use super::config::MIN_BLOCK;
use core::fmt;

/// Why a [`Context`](super::Context) refused a request. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContextError {
    /// The heap has no block for the request.
    OutOfMemory {
        /// The smallest block that would have served.
        needed: usize,
    },
    /// The request would take this context, or one above it, over its limit.
    LimitExceeded {
        /// The name of the context whose limit it is.
        context: &'static str,
        /// That limit.
        limit: usize,
        /// The fewest further bytes that would have served.
        needed: usize,
    },
    /// With its header and alignment, the request is over `isize::MAX` bytes.
    TooLarge,
    /// The first block is under 512 bytes, or over the largest.
    BadBlockSizes {
        /// The first block's size.
        first: usize,
        /// The largest block's size.
        max: usize,
    },
}

impl fmt::Display for ContextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory { needed } => write!(f, "the heap has no block of {needed} bytes"),
            Self::LimitExceeded {
                context,
                limit,
                needed,
            } => write!(
                f,
                "{needed} more bytes would take context \"{context}\" over its limit of {limit}"
            ),
            Self::TooLarge => f.write_str("the request is too large for the address space"),
            Self::BadBlockSizes { first, max } => write!(
                f,
                "a first block of {first} bytes is not between {MIN_BLOCK} and the largest, {max}"
            ),
        }
    }
}

impl core::error::Error for ContextError {}
