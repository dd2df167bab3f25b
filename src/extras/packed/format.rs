//! The bytes of a page, and the check of an image from outside.
//!
//! ```text
//! | header | slot 0 | slot 1 | ... ->    gap    <- ... | record | hole | record |
//!                                                ^ upper                page size ^
//! ```
//!
//! Numbers are little-endian and nothing needs alignment, so an image can be read on any machine.
//! The functions here panic on an index out of range, so they are only for pages that have been
//! formatted or checked. They are `inline` because their callers are generic, and so are compiled in
//! other crates.

use core::fmt;
use core::ops::{Range, RangeInclusive};

/// The page sizes that work. Offsets must fit 16 bits, the end of the page included.
pub(super) const PAGE_SIZES: RangeInclusive<usize> = 1024..=32 * 1024;
/// The first bytes of a page. The last one is the format's version.
pub(super) const MAGIC: [u8; 4] = *b"ump1";
/// Bytes before the first slot.
pub(super) const HEADER_LEN: usize = 16;
/// Bytes in a slot.
pub(super) const SLOT_LEN: usize = 4;

/// A 16-bit field of the header. The discriminant is its byte offset in the page.
#[derive(Clone, Copy, Debug)]
pub(super) enum Field {
    /// The page's size.
    Size = 4,
    /// Slots in the directory. The last one is never vacant.
    Slots = 6,
    /// Slots that are not vacant.
    Records = 8,
    /// The sum of the records' lengths.
    Bytes = 10,
    /// No record starts below this offset.
    Upper = 12,
    /// No slot below this number is vacant.
    Search = 14,
}

impl Field {
    #[inline]
    pub(super) fn get(self, page: &[u8]) -> usize {
        let at = self as usize;
        u16::from_le_bytes([page[at], page[at + 1]]).into()
    }

    /// Writes the field. No value exceeds the page's size, so none is truncated.
    #[inline]
    pub(super) fn set(self, page: &mut [u8], value: usize) {
        let at = self as usize;
        page[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    }
}

/// An entry of the directory: an offset in the low half and a length in the high half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(u32);

impl Slot {
    /// A slot without a record.
    pub(super) const VACANT: Self = Self(0);
    /// A record of no bytes. Its offset only tells it from a vacant slot, and compaction skips it.
    pub(super) const EMPTY: Self = Self(HEADER_LEN as u32);

    #[inline]
    pub(super) fn new(offset: usize, len: usize) -> Self {
        Self((len << 16 | offset) as u32)
    }

    #[inline]
    pub(super) fn get(page: &[u8], number: usize) -> Self {
        Self(u32::from_le_bytes(page[HEADER_LEN..].as_chunks().0[number]))
    }

    #[inline]
    pub(super) fn set(self, page: &mut [u8], number: usize) {
        page[HEADER_LEN..].as_chunks_mut().0[number] = self.0.to_le_bytes();
    }

    #[inline]
    pub(super) fn offset(self) -> usize {
        (self.0 & 0xffff) as usize
    }

    /// The record's length; zero for a vacant slot.
    #[inline]
    pub(super) fn len(self) -> usize {
        (self.0 >> 16) as usize
    }

    /// The record's place in the page.
    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.offset()..self.offset() + self.len()
    }
}

/// Where a directory of `slots` slots ends.
#[inline]
pub(super) const fn directory_end(slots: usize) -> usize {
    HEADER_LEN + slots * SLOT_LEN
}

/// Every slot, vacant ones included, in the order of their numbers.
#[inline]
pub(super) fn slots(page: &[u8]) -> impl Iterator<Item = Slot> + Clone {
    let directory = &page[HEADER_LEN..directory_end(Field::Slots.get(page))];
    let entries = directory.as_chunks().0.iter();
    entries.map(|entry| Slot(u32::from_le_bytes(*entry)))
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

impl core::error::Error for Corruption {}

/// Bytes of the page that one round of the search for overlaps covers. Each takes one bit of stack.
const SPAN: usize = 8192;

/// Checks every rule of the format on an image of a valid size, so that all other code may trust it.
pub(super) fn check(page: &[u8]) -> Result<(), Corruption> {
    let lower = directory_end(Field::Slots.get(page));
    if !page.starts_with(&MAGIC) {
        return Err(Corruption::Magic);
    } else if Field::Size.get(page) != page.len() {
        return Err(Corruption::PageSize);
    } else if !(lower..=page.len()).contains(&Field::Upper.get(page)) {
        return Err(Corruption::Bounds);
    }
    check_directory(page)?;
    ((0..page.len()).step_by(SPAN)).try_for_each(|base| check_overlaps(page, base))
}

/// Checks each slot, and that the header's counts agree with the slots.
fn check_directory(page: &[u8]) -> Result<(), Corruption> {
    let (count, search) = (Field::Slots.get(page), Field::Search.get(page));
    let (mut records, mut bytes) = (0, 0);
    for (number, slot) in slots(page).enumerate() {
        if slot == Slot::VACANT {
            if number < search || number + 1 == count {
                return Err(Corruption::Counts);
            }
            continue;
        }
        let inside = slot.offset() >= Field::Upper.get(page) && slot.range().end <= page.len();
        if slot != Slot::EMPTY && (slot.len() == 0 || !inside) {
            let slot = number as u16;
            return Err(Corruption::OutOfBounds { slot });
        }
        records += 1;
        bytes += slot.len();
    }
    if (records, bytes) != (Field::Records.get(page), Field::Bytes.get(page)) || search > count {
        return Err(Corruption::Counts);
    }
    Ok(())
}

/// Checks that no two records share any of the [`SPAN`] bytes from `base`.
fn check_overlaps(page: &[u8], base: usize) -> Result<(), Corruption> {
    let mut taken = [0u64; SPAN / 64];
    for (number, slot) in slots(page).enumerate() {
        let mut at = slot.offset().saturating_sub(base);
        let end = slot.range().end.saturating_sub(base).min(SPAN);
        while at < end {
            let count = (64 - at % 64).min(end - at);
            let bits = (u64::MAX >> (64 - count)) << (at % 64);
            if taken[at / 64] & bits != 0 {
                let slot = number as u16;
                return Err(Corruption::Overlap { slot });
            }
            taken[at / 64] |= bits;
            at += count;
        }
    }
    Ok(())
}
