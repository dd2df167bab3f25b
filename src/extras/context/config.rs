//! How a context is set up, and why it refuses a request.

use core::fmt;

/// The smallest first block: the context's own state, and some room.
pub(super) const MIN_BLOCK: usize = 512;

/// A context's name, block sizes and limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ContextConfig {
    /// The name in reports and errors.
    pub(super) name: &'static str,
    /// The size of the block that a reset keeps.
    pub(super) first_block: usize,
    /// The size at which blocks stop doubling.
    pub(super) max_block: usize,
    /// The most bytes that the context and its descendants may hold.
    pub(super) limit: Option<usize>,
}

impl ContextConfig {
    /// Blocks that double from 8 KiB to 1 MiB, and no limit.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            first_block: 8 * 1024,
            max_block: 1024 * 1024,
            limit: None,
        }
    }

    /// Sets the size of the first block, which a reset keeps, and that at which blocks stop doubling.
    ///
    /// `first` is at least 512 bytes and at most `max`. A block is smaller if the heap or a limit
    /// allows no more, and larger if one chunk needs it.
    pub const fn blocks(mut self, first: usize, max: usize) -> Self {
        self.first_block = first;
        self.max_block = max;
        self
    }

    /// Limits the bytes that the context and its descendants together take from the heap.
    pub const fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Checks the block sizes.
    pub(super) fn check(&self) -> Result<(), ContextError> {
        let (first, max) = (self.first_block, self.max_block);
        if (MIN_BLOCK..=max).contains(&first) {
            Ok(())
        } else {
            Err(ContextError::BadBlockSizes { first, max })
        }
    }

    /// Checks that a context which holds `total` bytes may take `needed` more.
    pub(super) fn check_limit(&self, total: usize, needed: usize) -> Result<(), ContextError> {
        let context = self.name;
        match (self.limit, total.checked_add(needed)) {
            (_, None) => Err(ContextError::TooLarge),
            (Some(limit), Some(sum)) if sum > limit => Err(ContextError::LimitExceeded {
                context,
                limit,
                needed,
            }),
            _ => Ok(()),
        }
    }
}

impl From<&'static str> for ContextConfig {
    fn from(name: &'static str) -> Self {
        Self::new(name)
    }
}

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
