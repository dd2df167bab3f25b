//! The bytes of a page.
//!
//! ```text
//! | header | slot 0 | slot 1 | ... ->    gap    <- ... | record | hole | record |
//!                                                ^ upper                page size ^
//! ```
//!
//! Numbers are little-endian and nothing needs alignment, so an image can be read on any machine.
//! The functions here panic on an index out of range, so they are only for pages that have been
//! formatted or checked.

use core::ops::Range;

/// The page sizes that work. Offsets must fit 16 bits, the end of the page included.
pub(super) const PAGE_SIZES: core::ops::RangeInclusive<usize> = 1024..=32 * 1024;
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
    /// Reads the field.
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

    /// The slot of `len` bytes at `offset`.
    #[inline]
    pub(super) fn new(offset: usize, len: usize) -> Self {
        Self((len << 16 | offset) as u32)
    }

    /// Reads slot `number`.
    #[inline]
    pub(super) fn get(page: &[u8], number: usize) -> Self {
        Self(u32::from_le_bytes(page[HEADER_LEN..].as_chunks().0[number]))
    }

    /// Writes slot `number`.
    #[inline]
    pub(super) fn set(self, page: &mut [u8], number: usize) {
        page[HEADER_LEN..].as_chunks_mut().0[number] = self.0.to_le_bytes();
    }

    /// Where the record starts.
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
