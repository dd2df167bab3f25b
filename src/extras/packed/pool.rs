//! Records over many pages, behind handles: which page a record goes to, and when it moves.
//!
//! In its page, a record starts with the number of its handle, so that the handle can follow a move.

use core::fmt;

use super::format::{self, PAGE_SIZES, SLOT_LEN};
use super::handles::{Handle, Handles, Place};
use super::pages::{Page, Pages};
use super::table::PoolError;
use crate::{Heap, HeapRef};

/// The bytes of a handle's number.
const PREFIX: usize = size_of::<u32>();
/// A page is chosen for new records only once a 16th of it is free, so that one compaction serves
/// several inserts.
const WORTH_FILLING: usize = 16;
/// Removals start to move records once over a tenth of the pool is free.
const TOO_SPARSE: usize = 10;

/// A store of byte records that stays dense, because it can move them.
///
/// Records live in [slotted pages](super::SlottedPage) from a zone of the pool's own, and are named
/// by [`Handle`]s. As records are removed, the pool empties its sparsest pages into others and gives
/// them back. A record costs 8 bytes in its page and 7 in the table of handles, and has no alignment.
pub struct PackedPool<H: HeapRef = &'static Heap> {
    pages: Pages<H>,
    handles: Handles<H>,
    /// The number of the page that took the last record. That page may have been given back since.
    filling: u32,
    /// After a page could not be emptied, the bytes that must be freed before the next try.
    retry_after: usize,
    /// The number of records.
    records: usize,
    /// The sum of their lengths.
    live: usize,
}

/// What a [`PackedPool`] holds. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PoolStats {
    /// The number of records.
    pub records: usize,
    /// The sum of their lengths.
    pub live: usize,
    /// The number of pages with records.
    pub pages: usize,
    /// Everything but the table of handles: the pages and their table.
    pub held: usize,
    /// The table of handles. It never shrinks, since its entries are needed to recognise stale
    /// handles.
    pub handle_table: usize,
}

impl<H: HeapRef> PackedPool<H> {
    /// An empty pool of 8 KiB pages. It takes nothing from `heap` until the first insert.
    pub const fn new(heap: H) -> Self {
        Self::of_pages(heap, 8192)
    }

    /// An empty pool of pages of `size` bytes, from 1 to 32 KiB.
    pub fn with_page_size(heap: H, size: usize) -> Result<Self, PoolError> {
        if !PAGE_SIZES.contains(&size) {
            return Err(PoolError::BadPageSize { size });
        }
        Ok(Self::of_pages(heap, size))
    }

    /// Stores a copy of `record`.
    pub fn insert(&mut self, record: &[u8]) -> Result<Handle, PoolError> {
        self.check_len(record.len())?;
        let number = self.handles.prepare()?;
        let place = self.place(number, record)?;
        self.records += 1;
        self.live += record.len();
        Ok(self.handles.issue(place))
    }

    /// The record of `handle`.
    pub fn get(&self, handle: Handle) -> Result<&[u8], PoolError> {
        Ok(self.record(self.handles.find(handle)?))
    }

    /// The record of `handle`, to change in place.
    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut [u8], PoolError> {
        let Place { page, slot } = self.handles.find(handle)?;
        let stored = self.pages.get_mut(page).get_mut(slot);
        Ok(&mut stored.expect("a live place has a record")[PREFIX..])
    }

    /// Replaces the record of `handle` by one of any length. It needs no memory unless the new
    /// record is longer than the old.
    pub fn update(&mut self, handle: Handle, record: &[u8]) -> Result<(), PoolError> {
        let old = self.handles.find(handle)?;
        self.check_len(record.len())?;
        let old_len = self.record(old).len();
        let in_page = self.pages.edit(old.page, |page| {
            let stored = page.replace(old.slot, PREFIX + record.len(), None);
            stored.map(|stored| fill(stored, handle.number, record))
        });
        if in_page.is_err() {
            let new = self.place(handle.number, record)?;
            self.handles.redirect(handle.number, new);
            self.vacate(old);
        }
        self.live = self.live - old_len + record.len();
        self.tidy(old_len.saturating_sub(record.len()));
        Ok(())
    }

    /// Removes the record of `handle`. It needs no memory, and moves at most one page's records.
    pub fn remove(&mut self, handle: Handle) -> Result<(), PoolError> {
        let place = self.handles.find(handle)?;
        let len = self.record(place).len();
        self.handles.revoke(handle.number);
        self.vacate(place);
        self.records -= 1;
        self.live -= len;
        self.tidy(len);
        Ok(())
    }

    /// Removes every record, and gives every page back.
    pub fn clear(&mut self) {
        self.handles.revoke_all();
        self.pages.clear();
        (self.records, self.live, self.retry_after) = (0, 0, 0);
    }

    /// Every record with its handle, in no promised order.
    pub fn iter(&self) -> impl Iterator<Item = (Handle, &[u8])> {
        let handles = self.handles.iter();
        handles.map(|(handle, place)| (handle, self.record(place)))
    }

    /// Whether `handle` names a record.
    pub fn contains(&self, handle: Handle) -> bool {
        self.handles.find(handle).is_ok()
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.records
    }

    /// Whether there is no record.
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// The longest record that the pool takes: 24 bytes less than a page.
    pub fn max_record_len(&self) -> usize {
        self.pages.size() - format::directory_end(1) - PREFIX
    }

    /// What the pool holds.
    pub fn stats(&self) -> PoolStats {
        PoolStats {
            records: self.records,
            live: self.live,
            pages: self.pages.count,
            held: self.pages.bytes(),
            handle_table: self.handles.bytes(),
        }
    }

    /// Moves records out of sparse pages, and gives those pages back. Returns the bytes given back.
    ///
    /// It needs no memory, and takes time in proportion to the pool. Removals already do this work,
    /// a page at a time, whenever over a tenth of the pool is free; this call goes further.
    pub fn compact(&mut self) -> usize {
        let (before, size) = (self.pages.bytes(), self.pages.size());
        // The emptiest pages go first, since they cost the fewest moves.
        for sixteenths in [12, 8, 4, 2, 1] {
            for number in 0..self.pages.numbers() {
                if self.pages.free >= size && self.pages.has_room(number, size * sixteenths / 16) {
                    self.evacuate(number);
                }
            }
        }
        // The room that is left is in pages whose own records fit nowhere else. The records of a
        // full page may still fit there, so try emptying those.
        for number in 0..self.pages.numbers() {
            let page = self.pages.get(number);
            let full = page.is_some_and(|page| page.free_bytes() < size / WORTH_FILLING);
            if self.pages.free < size || (full && !self.evacuate(number)) {
                break;
            }
        }
        before - self.pages.bytes()
    }

    /// An empty pool of pages of a valid `size`.
    const fn of_pages(heap: H, size: usize) -> Self {
        Self {
            pages: Pages::new(heap, size),
            handles: Handles::new(heap),
            filling: 0,
            retry_after: 0,
            records: 0,
            live: 0,
        }
    }

    /// The record at `place`.
    fn record(&self, place: Place) -> &[u8] {
        let page = self.pages.get(place.page);
        let stored = page.and_then(|page| page.get(place.slot).ok());
        &stored.expect("a live place has a record")[PREFIX..]
    }

    /// Checks that a page can hold a record of `len` bytes.
    fn check_len(&self, len: usize) -> Result<(), PoolError> {
        match self.max_record_len() {
            max if len > max => Err(PoolError::RecordTooLarge { len, max }),
            _ => Ok(()),
        }
    }

    /// Stores `record` for handle `number`, in a new page if need be.
    fn place(&mut self, number: u32, record: &[u8]) -> Result<Place, PoolError> {
        let room = SLOT_LEN + PREFIX + record.len();
        self.filling = match self.page_to_fill(room) {
            Some(page) => page,
            None => (self.pages.add())
                .or_else(|error| self.pages.fullest_with(room, usize::MAX).ok_or(error))?,
        };
        Ok(self.append(number, record))
    }

    /// Removes the record at `place`, and gives its page back if that empties it.
    fn vacate(&mut self, place: Place) {
        let emptied = self.pages.edit(place.page, |page| {
            page.remove(place.slot).expect("a live place has a record");
            page.is_empty()
        });
        if emptied {
            self.pages.release(place.page);
        }
    }

    /// Notes that `bytes` were freed, and empties one page if the pool has become too sparse.
    fn tidy(&mut self, bytes: usize) {
        let size = self.pages.size();
        self.retry_after = self.retry_after.saturating_sub(bytes + SLOT_LEN + PREFIX);
        if self.retry_after == 0
            && self.pages.free > self.pages.count * size / TOO_SPARSE + size
            && let Some(page) = self.pages.emptiest()
            && !self.evacuate(page)
        {
            // Large records can leave room that nothing fits. Do not try again at every removal.
            self.retry_after = size / 4;
        }
    }

    /// The page for a record that needs `room` bytes: the one being filled if it has room, or else
    /// about the fullest one that has that and is worth filling.
    fn page_to_fill(&self, room: usize) -> Option<u32> {
        if self.pages.has_room(self.filling, room) {
            return Some(self.filling);
        }
        let worthwhile = self.pages.size() / WORTH_FILLING;
        self.pages.fullest_with(room.max(worthwhile), 2)
    }

    /// Stores `record` for handle `number` in the page being filled, which has room.
    fn append(&mut self, number: u32, record: &[u8]) -> Place {
        let page = self.filling;
        self.pages.edit(page, |target| {
            let reserved = target.reserve(PREFIX + record.len(), None);
            let (slot, stored) = reserved.expect("the page has room");
            fill(stored, number, record);
            Place { page, slot }
        })
    }

    /// Moves the records of page `number` to other pages. If they all fit, it gives the page back
    /// and returns true.
    fn evacuate(&mut self, number: u32) -> bool {
        let Some(mut page) = self.pages.detach(number) else {
            return false;
        };
        // If the longest record fits nowhere, moving the others would gain nothing.
        let longest = page.iter().max_by_key(|(_, stored)| stored.len());
        let mut slots = longest.map(|(slot, _)| slot).into_iter().chain(0..);
        while !page.is_empty()
            && slots
                .next()
                .is_some_and(|slot| self.move_out(&mut page, slot))
        {}

        let emptied = page.is_empty();
        self.pages.attach(number, page);
        if emptied {
            self.pages.release(number);
        }
        emptied
    }

    /// Moves the record in `slot` of a detached page, if there is one, to another page. Returns
    /// false if no other page has room.
    fn move_out(&mut self, from: &mut Page, slot: u16) -> bool {
        let Some((prefix, record)) = from.get(slot).ok().and_then(<[u8]>::split_first_chunk) else {
            return true;
        };
        let Some(page) = self.page_to_fill(SLOT_LEN + PREFIX + record.len()) else {
            return false;
        };
        self.filling = page;
        let number = u32::from_le_bytes(*prefix);
        let place = self.append(number, record);
        self.handles.redirect(number, place);
        from.remove(slot).is_ok()
    }
}

impl<H: HeapRef> fmt::Debug for PackedPool<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedPool").field(&self.stats()).finish()
    }
}

/// Fills `stored` with the number of a handle and its `record`.
fn fill(stored: &mut [u8], number: u32, record: &[u8]) {
    let (prefix, rest) = stored.split_at_mut(PREFIX);
    prefix.copy_from_slice(&number.to_le_bytes());
    rest.copy_from_slice(record);
}
