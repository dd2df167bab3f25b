//! Records in one page, behind slot numbers.

use core::fmt;

use super::compact::close_holes;
use super::format::{self, Corruption, Field, MAGIC, PAGE_SIZES, SLOT_LEN, Slot};

/// Why a [`SlottedPage`] refused a request. The page is unchanged.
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

impl core::error::Error for PageError {}

/// Variable-length records in one page, behind slot numbers that compaction does not change.
///
/// The page is any 1 to 32 KiB of bytes, at any alignment: a `&mut [u8]`, an array or a box, or a
/// `&[u8]` to read only. It has a 16-byte header, and each record costs a 4-byte slot. All state is
/// in those bytes, so [`as_bytes`](Self::as_bytes) can be stored and [opened](Self::open) later.
#[derive(Clone)]
pub struct SlottedPage<B> {
    /// An image that passes [`format::check`].
    bytes: B,
}

impl<B: AsRef<[u8]>> SlottedPage<B> {
    /// Opens an existing page image, after checking its header and every slot.
    ///
    /// The records' contents are not checked: there is no checksum.
    pub fn open(bytes: B) -> Result<Self, PageError> {
        check_size(bytes.as_ref().len())?;
        format::check(bytes.as_ref()).map_err(PageError::Corrupt)?;
        Ok(Self::trusted(bytes))
    }

    /// Wraps `bytes` without a check. The caller has checked them, or calls [`clear`](Self::clear)
    /// next.
    pub(super) fn trusted(bytes: B) -> Self {
        Self { bytes }
    }

    /// The record in `slot`.
    pub fn get(&self, slot: u16) -> Result<&[u8], PageError> {
        Ok(&self.as_bytes()[self.occupied(slot)?.range()])
    }

    /// Every record with its slot, by rising slot number.
    pub fn iter(&self) -> impl Iterator<Item = (u16, &[u8])> + Clone {
        let page = self.as_bytes();
        let slots = format::slots(page).enumerate();
        slots
            .filter(|(_, slot)| *slot != Slot::VACANT)
            .map(|(number, slot)| (number as u16, &page[slot.range()]))
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.field(Field::Records)
    }

    /// Whether there is no record.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that neither the header, a slot nor a record uses, holes included.
    ///
    /// An insert needs the record's length, and 4 bytes more unless a slot is vacant.
    pub fn free_bytes(&self) -> usize {
        self.as_bytes().len() - self.lower() - self.field(Field::Bytes)
    }

    /// The free bytes that lie in holes, which compaction would join to the rest.
    pub fn fragmented_bytes(&self) -> usize {
        self.free_bytes() - self.gap()
    }

    /// The longest record that this page holds when it is empty.
    pub fn max_record_len(&self) -> usize {
        self.as_bytes().len() - format::directory_end(1)
    }

    /// The page's image. Its free bytes may still hold parts of removed records.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }

    /// Gives the page's bytes back.
    pub fn into_inner(self) -> B {
        self.bytes
    }

    fn field(&self, field: Field) -> usize {
        field.get(self.as_bytes())
    }

    /// Where the slots end.
    fn lower(&self) -> usize {
        format::directory_end(self.field(Field::Slots))
    }

    /// The bytes between the slots and the records.
    fn gap(&self) -> usize {
        self.field(Field::Upper) - self.lower()
    }

    /// The entry of `slot`, if it holds a record.
    fn occupied(&self, slot: u16) -> Result<Slot, PageError> {
        (usize::from(slot) < self.field(Field::Slots))
            .then(|| Slot::get(self.as_bytes(), slot.into()))
            .filter(|entry| *entry != Slot::VACANT)
            .ok_or(PageError::NoSuchRecord { slot })
    }

    /// Checks that a record of `len` bytes is not too long for the page, and that `needed` bytes
    /// are free.
    fn check_room(&self, len: usize, needed: usize) -> Result<(), PageError> {
        let (max, free) = (self.max_record_len(), self.free_bytes());
        if len > max {
            Err(PageError::RecordTooLarge { len, max })
        } else if needed > free {
            Err(PageError::PageFull { needed, free })
        } else {
            Ok(())
        }
    }

    /// The start of `scratch`, cut to the page's length, or an error if it is shorter.
    fn fit_scratch<'s>(&self, scratch: &'s mut [u8]) -> Result<&'s mut [u8], PageError> {
        let (len, needed) = (scratch.len(), self.as_bytes().len());
        let fitted = scratch.get_mut(..needed);
        fitted.ok_or(PageError::ScratchTooSmall { len, needed })
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> SlottedPage<B> {
    /// Makes `bytes` an empty page. Only the header is written.
    pub fn new(bytes: B) -> Result<Self, PageError> {
        check_size(bytes.as_ref().len())?;
        let mut page = Self::trusted(bytes);
        page.clear();
        Ok(page)
    }

    /// Removes every record.
    pub fn clear(&mut self) {
        let page = self.bytes.as_mut();
        page[..format::HEADER_LEN].fill(0);
        page[..MAGIC.len()].copy_from_slice(&MAGIC);
        Field::Size.set(page, page.len());
        Field::Upper.set(page, page.len());
    }

    /// Stores `record` in the lowest vacant slot, compacting the page if that makes it fit.
    pub fn insert(&mut self, record: &[u8]) -> Result<u16, PageError> {
        let (slot, place) = self.reserve(record.len(), None)?;
        place.copy_from_slice(record);
        Ok(slot)
    }

    /// As [`insert`](Self::insert), but any compaction is a [`compact_with`](Self::compact_with).
    pub fn insert_with(&mut self, record: &[u8], scratch: &mut [u8]) -> Result<u16, PageError> {
        let scratch = self.fit_scratch(scratch)?;
        let (slot, place) = self.reserve(record.len(), Some(scratch))?;
        place.copy_from_slice(record);
        Ok(slot)
    }

    /// The record in `slot`, to change in place.
    pub fn get_mut(&mut self, slot: u16) -> Result<&mut [u8], PageError> {
        let range = self.occupied(slot)?.range();
        Ok(&mut self.bytes.as_mut()[range])
    }

    /// Replaces the record in `slot` by one of any length, which may use the old one's room.
    pub fn update(&mut self, slot: u16, record: &[u8]) -> Result<(), PageError> {
        let place = self.replace(slot, record.len(), None)?;
        place.copy_from_slice(record);
        Ok(())
    }

    /// As [`update`](Self::update), but any compaction is a [`compact_with`](Self::compact_with).
    pub fn update_with(
        &mut self,
        slot: u16,
        record: &[u8],
        scratch: &mut [u8],
    ) -> Result<(), PageError> {
        let scratch = self.fit_scratch(scratch)?;
        let place = self.replace(slot, record.len(), Some(scratch))?;
        place.copy_from_slice(record);
        Ok(())
    }

    /// Removes the record in `slot`. A later insert may get the same number.
    pub fn remove(&mut self, slot: u16) -> Result<(), PageError> {
        let old = self.occupied(slot)?;
        let (page, number) = (self.bytes.as_mut(), usize::from(slot));
        let (mut slots, records) = (Field::Slots.get(page), Field::Records.get(page));
        let search = if records == slots {
            number
        } else {
            number.min(Field::Search.get(page))
        };
        release(page, old);
        Slot::VACANT.set(page, number);
        while slots > 0 && Slot::get(page, slots - 1) == Slot::VACANT {
            slots -= 1;
        }
        Field::Slots.set(page, slots);
        Field::Records.set(page, records - 1);
        Field::Search.set(page, search.min(slots));
        Ok(())
    }

    /// Slides the records to the page's end, so that all free bytes are in one piece.
    ///
    /// It allocates nothing and uses at most 4 KiB of stack.
    pub fn compact(&mut self) {
        close_holes(self.bytes.as_mut(), None);
    }

    /// As [`compact`](Self::compact), but copies through `scratch` where that beats sorting. It
    /// must be at least as long as the page.
    pub fn compact_with(&mut self, scratch: &mut [u8]) -> Result<(), PageError> {
        let scratch = self.fit_scratch(scratch)?;
        close_holes(self.bytes.as_mut(), Some(scratch));
        Ok(())
    }

    /// Adds a record of `len` bytes for the caller to fill. `scratch` is as long as the page.
    pub(super) fn reserve(
        &mut self,
        len: usize,
        scratch: Option<&mut [u8]>,
    ) -> Result<(u16, &mut [u8]), PageError> {
        let (slots, records) = (self.field(Field::Slots), self.len());
        let needed = len + if records == slots { SLOT_LEN } else { 0 };
        self.check_room(len, needed)?;
        if needed > self.gap() {
            close_holes(self.bytes.as_mut(), scratch);
        }
        let page = self.bytes.as_mut();
        let mut number = slots;
        if records == slots {
            Field::Slots.set(page, slots + 1);
        } else {
            number = Field::Search.get(page);
            while Slot::get(page, number) != Slot::VACANT {
                number += 1;
            }
        }
        Field::Records.set(page, records + 1);
        Field::Search.set(page, number + 1);
        Ok((number as u16, carve(page, number, len)))
    }

    /// Gives `slot` a record of `len` bytes for the caller to fill, in place of its old one.
    pub(super) fn replace(
        &mut self,
        slot: u16,
        len: usize,
        scratch: Option<&mut [u8]>,
    ) -> Result<&mut [u8], PageError> {
        let (old, number) = (self.occupied(slot)?, usize::from(slot));
        if (1..=old.len()).contains(&len) {
            let (page, new) = (self.bytes.as_mut(), Slot::new(old.offset(), len));
            Field::Bytes.set(page, Field::Bytes.get(page) - (old.len() - len));
            new.set(page, number);
            return Ok(&mut page[new.range()]);
        }
        self.check_room(len, len.saturating_sub(old.len()))?;
        release(self.bytes.as_mut(), old);
        if len > self.gap() {
            Slot::EMPTY.set(self.bytes.as_mut(), number);
            close_holes(self.bytes.as_mut(), scratch);
        }
        Ok(carve(self.bytes.as_mut(), number, len))
    }
}

impl<B: AsRef<[u8]>> fmt::Debug for SlottedPage<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlottedPage")
            .field("size", &self.as_bytes().len())
            .field("records", &self.len())
            .field("free_bytes", &self.free_bytes())
            .finish_non_exhaustive()
    }
}

/// Checks that a page can have `size` bytes.
fn check_size(size: usize) -> Result<(), PageError> {
    if PAGE_SIZES.contains(&size) {
        Ok(())
    } else {
        Err(PageError::BadPageSize { size })
    }
}

/// Takes `len` bytes from the top of the gap for slot `number`, and returns them. The caller has
/// made sure that the gap is long enough.
fn carve(page: &mut [u8], number: usize, len: usize) -> &mut [u8] {
    let upper = Field::Upper.get(page) - len;
    Field::Upper.set(page, upper);
    Field::Bytes.set(page, Field::Bytes.get(page) + len);
    let slot = match len {
        0 => Slot::EMPTY,
        _ => Slot::new(upper, len),
    };
    slot.set(page, number);
    &mut page[slot.range()]
}

/// Counts the bytes of `old` as free. They join the gap if they touch it, and otherwise become a
/// hole.
fn release(page: &mut [u8], old: Slot) {
    Field::Bytes.set(page, Field::Bytes.get(page) - old.len());
    if old.offset() == Field::Upper.get(page) {
        Field::Upper.set(page, old.range().end);
    }
}
