//! Which page a record goes to, and when records leave a sparse page.
//!
//! In its page, a record starts with the number of its handle, so that the handle can follow a move.

use super::handles::Place;
use super::pages::Page;
use super::{PackedPool, PoolError};
use crate::HeapRef;
use crate::extras::packed::format::SLOT_LEN;

/// The bytes of a handle's number.
pub(super) const PREFIX: usize = size_of::<u32>();
/// A page is chosen for new records only once a 16th of it is free, so that one compaction serves
/// several inserts.
const WORTH_FILLING: usize = 16;
/// Removals start to move records once over a tenth of the pool is free.
const TOO_SPARSE: usize = 10;

/// Fills `stored` with the number of a handle and its `record`.
#[inline]
pub(super) fn fill(stored: &mut [u8], number: u32, record: &[u8]) {
    let (prefix, rest) = stored.split_at_mut(PREFIX);
    prefix.copy_from_slice(&number.to_le_bytes());
    rest.copy_from_slice(record);
}

impl<H: HeapRef> PackedPool<H> {
    /// Moves records out of sparse pages, and gives those pages back. Returns the bytes given back.
    ///
    /// It needs no memory, and takes time in proportion to the pool. Removals already do this work,
    /// a page at a time, whenever over a tenth of the pool is free; this call goes further.
    pub fn compact(&mut self) -> usize {
        let (before, size) = (self.pages.bytes(), self.pages.size());
        // The emptiest pages go first, since they cost the fewest moves.
        for sixteenths in [12, 8, 4, 2, 1] {
            for number in 0..self.pages.numbers() {
                if self.pages.free() >= size && self.pages.has_room(number, size * sixteenths / 16)
                {
                    self.evacuate(number);
                }
            }
        }
        // The room that is left is in pages whose own records fit nowhere else. The records of a
        // full page may still fit there, so try emptying those.
        for number in 0..self.pages.numbers() {
            let page = self.pages.get(number);
            let full = page.is_some_and(|page| page.free_bytes() < size / WORTH_FILLING);
            if self.pages.free() < size || (full && !self.evacuate(number)) {
                break;
            }
        }
        before - self.pages.bytes()
    }

    /// Stores `record` for handle `number`, in a new page if need be.
    pub(super) fn place(&mut self, number: u32, record: &[u8]) -> Result<Place, PoolError> {
        let room = SLOT_LEN + PREFIX + record.len();
        self.filling = match self.page_to_fill(room) {
            Some(page) => page,
            None => (self.pages.add())
                .or_else(|error| self.pages.fullest_with(room, usize::MAX).ok_or(error))?,
        };
        Ok(self.append(number, record))
    }

    /// Removes the record at `place`, and gives its page back if that empties it.
    pub(super) fn vacate(&mut self, place: Place) {
        let emptied = self.pages.edit(place.page, |page, _| {
            page.remove(place.slot).expect("a live place has a record");
            page.is_empty()
        });
        if emptied {
            self.pages.release(place.page);
        }
    }

    /// Notes that `bytes` were freed, and empties one page if the pool has become too sparse.
    #[inline]
    pub(super) fn tidy(&mut self, bytes: usize) {
        let size = self.pages.size();
        self.respite = self.respite.saturating_sub(bytes + SLOT_LEN + PREFIX);
        if self.respite == 0
            && self.pages.free() > self.pages.count() * size / TOO_SPARSE + size
            && let Some(page) = self.pages.emptiest()
            && !self.evacuate(page)
        {
            // Large records can leave room that nothing fits. Do not try again at every removal.
            self.respite = size / 4;
        }
    }

    /// The page for a record that needs `room` bytes: the one being filled if it has room, or else
    /// about the fullest one that has that and is worth filling.
    #[inline]
    fn page_to_fill(&self, room: usize) -> Option<u32> {
        if self.pages.has_room(self.filling, room) {
            return Some(self.filling);
        }
        let worthwhile = self.pages.size() / WORTH_FILLING;
        self.pages.fullest_with(room.max(worthwhile), 2)
    }

    /// Stores `record` for handle `number` in the page being filled, which has room.
    #[inline]
    fn append(&mut self, number: u32, record: &[u8]) -> Place {
        let page = self.filling;
        self.pages.edit(page, |target, scratch| {
            let reserved = target.reserve(PREFIX + record.len(), scratch);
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
        while !page.is_empty() && slots.next().is_some_and(|slot| self.evict(&mut page, slot)) {}

        let emptied = page.is_empty();
        self.pages.attach(number, page);
        if emptied {
            self.pages.release(number);
        }
        emptied
    }

    /// Moves the record in `slot` of a detached page, if there is one, to another page. Returns
    /// false if no other page has room.
    fn evict(&mut self, from: &mut Page, slot: u16) -> bool {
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
