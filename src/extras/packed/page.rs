//! Records in one page, behind slot numbers.

use super::error::PageError;
use super::format::{self, Field, MAGIC, PAGE_SIZES, SLOT_LEN, Slot};
use super::{check, compact, scratch};
use core::fmt;

/// Variable-length records in one page, behind slot numbers that compaction does not change.
///
/// The page is any 1 to 32 KiB of bytes, at any alignment: a `&mut [u8]`, an array or a box, or a
/// `&[u8]` to read only. It has a 16-byte header, and each record costs a 4-byte slot. All state is
/// in those bytes, so [`as_bytes`](Self::as_bytes) can be stored and [opened](Self::open) later.
///
/// ```
/// use umalloc::packed::SlottedPage;
///
/// let mut page = SlottedPage::new([0u8; 8192])?;
/// let motd = page.insert(b"welcome")?;
/// let host = page.insert(b"vax")?;
/// page.update(host, b"a longer name")?;
/// page.remove(motd)?;
/// page.compact();
/// assert_eq!(page.get(host)?, b"a longer name");
/// # Ok::<(), umalloc::packed::PageError>(())
/// ```
#[derive(Clone)]
pub struct SlottedPage<B> {
    /// An image that passes [`check::image`].
    bytes: B,
}

impl<B: AsRef<[u8]>> SlottedPage<B> {
    /// Opens an existing page image, after checking its header and every slot.
    ///
    /// The records' contents are not checked: there is no checksum.
    ///
    /// # Errors
    /// [`PageError::BadPageSize`] or [`PageError::Corrupt`].
    pub fn open(bytes: B) -> Result<Self, PageError> {
        check_size(bytes.as_ref().len())?;
        check::image(bytes.as_ref()).map_err(PageError::Corrupt)?;
        Ok(Self::trusted(bytes))
    }

    /// Wraps `bytes` without a check. The caller has checked them, or calls [`clear`](Self::clear)
    /// next.
    pub(super) fn trusted(bytes: B) -> Self {
        Self { bytes }
    }

    /// The record in `slot`.
    ///
    /// # Errors
    /// [`PageError::NoSuchRecord`].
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

    /// Reads a field of the header.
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
    ///
    /// # Errors
    /// [`PageError::BadPageSize`].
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
    ///
    /// # Errors
    /// [`PageError::RecordTooLarge`] or [`PageError::PageFull`].
    pub fn insert(&mut self, record: &[u8]) -> Result<u16, PageError> {
        let (slot, place) = self.reserve(record.len(), None)?;
        place.copy_from_slice(record);
        Ok(slot)
    }

    /// As [`insert`](Self::insert), but any compaction is a [`compact_with`](Self::compact_with).
    ///
    /// # Errors
    /// Those of both calls.
    pub fn insert_with(&mut self, record: &[u8], scratch: &mut [u8]) -> Result<u16, PageError> {
        let scratch = self.fit_scratch(scratch)?;
        let (slot, place) = self.reserve(record.len(), Some(scratch))?;
        place.copy_from_slice(record);
        Ok(slot)
    }

    /// The record in `slot`, to change in place.
    ///
    /// # Errors
    /// [`PageError::NoSuchRecord`].
    pub fn get_mut(&mut self, slot: u16) -> Result<&mut [u8], PageError> {
        let range = self.occupied(slot)?.range();
        Ok(&mut self.bytes.as_mut()[range])
    }

    /// Replaces the record in `slot` by one of any length, which may use the old one's room.
    ///
    /// # Errors
    /// [`PageError::NoSuchRecord`], [`PageError::RecordTooLarge`] or [`PageError::PageFull`].
    pub fn update(&mut self, slot: u16, record: &[u8]) -> Result<(), PageError> {
        let place = self.replace(slot, record.len(), None)?;
        place.copy_from_slice(record);
        Ok(())
    }

    /// As [`update`](Self::update), but any compaction is a [`compact_with`](Self::compact_with).
    ///
    /// # Errors
    /// Those of both calls.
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
    ///
    /// # Errors
    /// [`PageError::NoSuchRecord`].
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

    /// As [`compact`](Self::compact), but copies through `scratch` where that beats sorting.
    ///
    /// # Errors
    /// [`PageError::ScratchTooSmall`].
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

/// Compacts `page`, if it needs it.
#[inline]
fn close_holes(page: &mut [u8], scratch: Option<&mut [u8]>) {
    match scratch {
        _ if !compact::has_holes(page) => {}
        Some(scratch) => scratch::quickest(page, scratch),
        None => compact::in_place(page),
    }
}

/// Takes `len` bytes from the top of the gap for slot `number`, and returns them. The caller has
/// made sure that the gap is long enough.
#[inline]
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
#[inline]
fn release(page: &mut [u8], old: Slot) {
    Field::Bytes.set(page, Field::Bytes.get(page) - old.len());
    if old.offset() == Field::Upper.get(page) {
        Field::Upper.set(page, old.range().end);
    }
}
