//! How a context is set up.

use super::error::ContextError;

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
}

impl From<&'static str> for ContextConfig {
    fn from(name: &'static str) -> Self {
        Self::new(name)
    }
}
