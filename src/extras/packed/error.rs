//! Why a page refuses a request.

use core::fmt;

/// Why a [`SlottedPage`](super::SlottedPage) refused a request. The page is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PageError {
    /// The page is not between 1 KiB and 32 KiB.
    BadPageSize {
        /// The size that was given.
        size: usize,
    },
    /// The record would not fit even an empty page.
    RecordTooLarge {
        /// The record's length.
        len: usize,
        /// The longest record that a page of this size holds.
        max: usize,
    },
    /// The record would not fit even after compaction.
    PageFull {
        /// The bytes that the request needs, with those of a new slot.
        needed: usize,
        /// The bytes that are free.
        free: usize,
    },
    /// The slot holds no record.
    NoSuchRecord {
        /// The slot's number.
        slot: u16,
    },
    /// The scratch page is shorter than the page.
    ScratchTooSmall {
        /// The scratch page's length.
        len: usize,
        /// The page's size.
        needed: usize,
    },
    /// The image breaks a rule of the format.
    Corrupt(Corruption),
}

/// The rule that a page image breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Corruption {
    /// The image does not start with the format's mark.
    Magic,
    /// The header names a size other than the image's.
    PageSize,
    /// The header puts the records over the slots, or either beyond the page.
    Bounds,
    /// The header's counts disagree with the slots.
    Counts,
    /// A slot points outside the records' area.
    OutOfBounds {
        /// The slot's number.
        slot: u16,
    },
    /// A record shares bytes with that of an earlier slot.
    Overlap {
        /// The later slot's number.
        slot: u16,
    },
}

impl fmt::Display for PageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadPageSize { size } => {
                write!(f, "a page of {size} bytes is not between 1 KiB and 32 KiB")
            }
            Self::RecordTooLarge { len, max } => {
                write!(f, "a record of {len} bytes is over the maximum of {max}")
            }
            Self::PageFull { needed, free } => {
                write!(f, "the page is full: {needed} bytes needed, {free} free")
            }
            Self::NoSuchRecord { slot } => write!(f, "slot {slot} holds no record"),
            Self::ScratchTooSmall { len, needed } => {
                write!(f, "the scratch page has {len} bytes and needs {needed}")
            }
            Self::Corrupt(cause) => write!(f, "corrupt page: {cause}"),
        }
    }
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Magic => f.write_str("the header lacks the format's mark"),
            Self::PageSize => f.write_str("the header names another page size"),
            Self::Bounds => f.write_str("the header's bounds cross or leave the page"),
            Self::Counts => f.write_str("the header's counts disagree with the slots"),
            Self::OutOfBounds { slot } => write!(f, "slot {slot} points outside the records"),
            Self::Overlap { slot } => write!(f, "the record of slot {slot} overlaps another"),
        }
    }
}

impl core::error::Error for PageError {}

impl core::error::Error for Corruption {}
