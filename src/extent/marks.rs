//! A region's marks and entries, as the holder of the extent lock reads and writes them.
//!
//! Most lie in the zeroed start of the region's first map, and are reached by one comparison. The
//! rest are in sections that may not be zeroed yet, or in areas that `extend` adds.

use super::map::{Entry, Map, Mark, Prefix, WORD_SPAN};
use super::region::Region;
use super::{PAGE, QUANTUM};

/// The marks of one region. The extent lock is held.
#[derive(Clone, Copy)]
pub(super) struct Marks<'a> {
    /// The region.
    region: &'a Region,
    /// The zeroed start of its first map.
    prefix: Prefix,
}

impl Region {
    /// The marks, for the holder of the extent lock.
    #[inline(always)]
    pub(super) fn marks(&self) -> Marks<'_> {
        Marks {
            region: self,
            prefix: self.prefix.get(),
        }
    }

    /// The map that describes `address`, unless nothing there has been marked.
    pub(super) fn map(&self, address: usize) -> Option<&Map> {
        if self.area.map.covers(address) {
            Some(&self.area.map)
        } else {
            self.row.map(address)
        }
    }

    /// The map that describes `address`, made now if need be. Each call also moves the end of the
    /// prefix on by a section, so that it catches up with the memory in use.
    fn map_to_write(&self, address: usize) -> &Map {
        if self.area.map.covers(address) {
            self.prefix.set(self.area.map.lengthen(self.prefix.get()));
            &self.area.map
        } else {
            self.row.map_or_new(&self.area, address)
        }
    }

    /// [`Marks::word_from`], beyond the prefix.
    #[cold]
    fn far_word_from(&self, address: usize) -> usize {
        self.map(address).map_or(0, |map| map.word_from(address))
    }

    /// [`Marks::set`], beyond the prefix.
    #[cold]
    fn set_far_mark(&self, address: usize, mark: Mark) {
        if mark != Mark::Inside || self.far_word_from(address) != 0 {
            self.map_to_write(address).set_mark(address, mark);
        }
    }

    /// The entry of the page of `address`.
    pub(super) fn entry(&self, address: usize) -> Entry {
        self.map(address)
            .map_or(Entry::length(0), |map| map.entry(address))
    }

    /// Sets the entry of the page of `address`.
    #[inline(never)]
    pub(super) fn set_entry(&self, address: usize, entry: Entry) {
        self.map_to_write(address).set_entry(address, entry);
    }
}

impl Marks<'_> {
    /// The mark of the quantum at `address` in the lowest two bits, and above it the later marks
    /// that share its word.
    #[inline(always)]
    fn word_from(self, address: usize) -> usize {
        // SAFETY: the prefix is this region's, and callers pass no address below its header.
        match unsafe { self.prefix.word_from(address) } {
            Some(word) => word,
            None => self.region.far_word_from(address),
        }
    }

    /// The mark of the quantum at `address`, which is among the blocks or next to them.
    #[inline(always)]
    pub(super) fn get(self, address: usize) -> Mark {
        Mark::in_low_bits(self.word_from(address))
    }

    /// Marks the quantum at `address`, which is among the blocks or at their limit.
    #[inline(always)]
    pub(super) fn set(self, address: usize, mark: Mark) {
        // SAFETY: the prefix is this region's, and callers pass no address below its header.
        if !unsafe { self.prefix.set_mark(address, mark) } {
            self.region.set_far_mark(address, mark);
        }
    }

    /// Records that the block at `start` has `len` bytes.
    #[inline(always)]
    pub(super) fn set_len(self, start: usize, len: usize) {
        // A block that ends in its first page is measured by the next mark.
        if start % PAGE + len >= PAGE {
            // SAFETY: the prefix is this region's, and the block is above its header.
            if !unsafe { self.prefix.set_entry(start, Entry::length(len)) } {
                self.region.set_entry(start, Entry::length(len));
            }
        }
    }

    /// Whether a block of exactly `size` bytes starts at `start`, which is among the blocks.
    #[inline(always)]
    pub(super) fn is_block(self, start: usize, size: usize) -> bool {
        let word = self.word_from(start);
        if Mark::in_low_bits(word) != Mark::of_block(size) || !start.is_multiple_of(QUANTUM) {
            return false;
        }
        let (mut address, mut later, len) = (start, word & !3, super::padded(size));
        while later == 0 {
            address = (address | (WORD_SPAN - 1)).wrapping_add(1);
            if address.is_multiple_of(PAGE) {
                // SAFETY: the prefix is this region's, and the block is above its header.
                let entry = unsafe { self.prefix.entry(start) };
                return entry.unwrap_or_else(|| self.region.entry(start)) == Entry::length(len);
            }
            later = self.word_from(address);
        }
        address + later.trailing_zeros() as usize / 2 * QUANTUM == start.wrapping_add(len)
    }
}
