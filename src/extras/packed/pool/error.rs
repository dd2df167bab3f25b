//! Why a pool refuses a request.

use core::fmt;

/// Why a [`PackedPool`](super::PackedPool) refused a request. Every record is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolError {
    /// The page size is not between 1 KiB and 32 KiB.
    BadPageSize {
        /// The size that was given.
        size: usize,
    },
    /// The record would not fit even an empty page.
    RecordTooLarge {
        /// The record's length.
        len: usize,
        /// The longest record that the pool takes.
        max: usize,
    },
    /// The handle's record was removed, or never existed.
    StaleHandle,
    /// The heap has no memory for another page, or for the pool's tables.
    OutOfMemory,
    /// The pool has as many pages (2^20) or handles (2^32 - 1) as it can number.
    PoolFull,
}

impl fmt::Display for PoolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BadPageSize { size } => {
                crate::extras::packed::PageError::BadPageSize { size }.fmt(f)
            }
            Self::RecordTooLarge { len, max } => {
                crate::extras::packed::PageError::RecordTooLarge { len, max }.fmt(f)
            }
            Self::StaleHandle => f.write_str("the handle is stale: its record was removed"),
            Self::OutOfMemory => f.write_str("the heap has no memory for the pool"),
            Self::PoolFull => f.write_str("the pool cannot number any more pages or handles"),
        }
    }
}

impl core::error::Error for PoolError {}
