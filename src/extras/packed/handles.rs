//! The table from handles to the places of their records.

use super::table::{PoolError, Table};
use crate::HeapRef;

/// The bits of a packed [`Place`] that hold the slot. A pool's record takes at least 8 bytes of a
/// page of at most 32 KiB, so a page has fewer than 2^12 slots.
const SLOT_BITS: u32 = 12;
/// The most pages that a place can tell apart.
pub(super) const MAX_PAGES: u32 = 1 << (32 - SLOT_BITS);
/// Generations count modulo this.
const GENERATIONS: u32 = 1 << 24;
/// The end of the list of spare entries.
const NONE: u32 = u32::MAX;

/// Names a record of a [`PackedPool`](super::PackedPool), wherever the pool moves it.
///
/// A pool never gives out the same handle twice, so a handle is stale for ever once its record is
/// removed. Given to another pool, it is stale or names an unrelated record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle {
    /// The number of its entry.
    pub(super) number: u32,
    /// The entry's generation while the record lives.
    generation: u32,
}

impl Handle {
    /// The handle as a number, to store in a record or pass to a program. It is never zero.
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.number as u64
    }

    /// The inverse of [`to_bits`](Self::to_bits). Any other number makes a stale handle.
    pub const fn from_bits(bits: u64) -> Self {
        Self {
            number: bits as u32,
            generation: (bits >> 32) as u32,
        }
    }
}

/// Where a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) page: u32,
    pub(super) slot: u16,
}

/// A 32-bit value and a 24-bit generation. That is seven bytes, so that a handle costs at most
/// eight in a large table, with its share of the spine and of unused entries.
///
/// An odd generation means that the value is a [`Place`]. Otherwise it is the next spare entry.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Entry {
    value: u32,
    generation: [u8; 3],
}

impl Entry {
    fn live(place: Place, generation: u32) -> Self {
        Self::new(place.page << SLOT_BITS | u32::from(place.slot), generation)
    }

    fn new(value: u32, generation: u32) -> Self {
        let [generation @ .., _] = generation.to_le_bytes();
        Self { value, generation }
    }

    fn generation(self) -> u32 {
        let [a, b, c] = self.generation;
        u32::from_le_bytes([a, b, c, 0])
    }

    /// The record's place, if the entry is live.
    fn place(self) -> Option<Place> {
        let (page, slot) = (
            self.value >> SLOT_BITS,
            (self.value % (1 << SLOT_BITS)) as u16,
        );
        (self.generation() % 2 == 1).then_some(Place { page, slot })
    }
}

/// The table of handles. It has as many entries as there have ever been live records at one time,
/// plus any that are retired.
pub(super) struct Handles<H: HeapRef> {
    entries: Table<Entry, H>,
    /// The first spare entry.
    spare: u32,
}

impl<H: HeapRef> Handles<H> {
    pub(super) const fn new(heap: H) -> Self {
        Self {
            entries: Table::new(heap),
            spare: NONE,
        }
    }

    /// The bytes taken from the heap.
    pub(super) fn bytes(&self) -> usize {
        self.entries.bytes()
    }

    /// Where the record of `handle` is.
    pub(super) fn find(&self, handle: Handle) -> Result<Place, PoolError> {
        let entry = self.entries.get(handle.number);
        let current = entry.filter(|entry| entry.generation() == handle.generation);
        let place = current.and_then(|entry| entry.place());
        place.ok_or(PoolError::StaleHandle)
    }

    /// Every live handle, with its record's place.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Handle, Place)> {
        (0..self.entries.len()).filter_map(|number| {
            let entry = self.entries[number];
            let generation = entry.generation();
            Some((Handle { number, generation }, entry.place()?))
        })
    }

    /// Makes sure that there is a spare entry, and returns the number that [`Self::issue`] will use.
    pub(super) fn prepare(&mut self) -> Result<u32, PoolError> {
        if self.spare == NONE {
            self.spare = self.entries.push(Entry::new(NONE, 0), NONE)?;
        }
        Ok(self.spare)
    }

    /// Makes the prepared entry a handle to `place`.
    pub(super) fn issue(&mut self, place: Place) -> Handle {
        let number = self.spare;
        let entry = &mut self.entries[number];
        let generation = entry.generation() + 1;
        self.spare = entry.value;
        *entry = Entry::live(place, generation);
        Handle { number, generation }
    }

    /// Notes that the record of live entry `number` has moved to `place`.
    pub(super) fn redirect(&mut self, number: u32, place: Place) {
        let entry = &mut self.entries[number];
        *entry = Entry::live(place, entry.generation());
    }

    /// Makes the handle of live entry `number` stale.
    pub(super) fn revoke(&mut self, number: u32) {
        let entry = &mut self.entries[number];
        let generation = (entry.generation() + 1) % GENERATIONS;
        *entry = Entry::new(self.spare, generation);
        // An entry that has been through every generation is never used again, or a stale handle
        // would become valid.
        if generation != 0 {
            self.spare = number;
        }
    }

    /// Makes every handle stale.
    pub(super) fn revoke_all(&mut self) {
        for number in (0..self.entries.len()).rev() {
            if self.entries[number].place().is_some() {
                self.revoke(number);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Heap, StaticMemory};

    #[test]
    fn an_entry_is_retired_before_its_generations_repeat() {
        static MEMORY: StaticMemory<65536> = StaticMemory::new();
        static HEAP: Heap = Heap::with_memory(&MEMORY);
        let (page, slot) = (MAX_PAGES - 1, (1 << SLOT_BITS) - 1);
        let place = Place { page, slot };
        let mut handles = Handles::new(&HEAP);

        handles.prepare().unwrap();
        let first = handles.issue(place);
        handles.revoke(first.number);
        handles.entries[first.number] = Entry::new(NONE, GENERATIONS - 2);
        let last = handles.issue(place);
        assert_eq!((last.number, handles.find(last)), (first.number, Ok(place)));
        handles.revoke(last.number);

        handles.prepare().unwrap();
        assert_ne!(handles.issue(place).number, first.number);
        for stale in [first, last, Handle::from_bits(0)] {
            assert_eq!(handles.find(stale), Err(PoolError::StaleHandle));
        }
    }
}
