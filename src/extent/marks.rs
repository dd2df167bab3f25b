//! A region's marks and entries, as the holder of the extent lock reads and writes them.
//!
//! Most lie in the zeroed start of the region's first map, and are reached by one comparison. The
//! rest are in sections that may not be zeroed yet, or in areas that `extend` adds.

use super::bins::{Bins, Range};
use super::map::{Entry, Map, Mark, Prefix, WORD_SPAN};
use super::region::Region;
use super::{PAGE, QUANTUM};

/// The marks of one region. The extent lock is held, and every address is a quantum's, among the
/// blocks or next to them.
pub(super) trait Marks: Copy {
    /// The mark at `address` in the lowest two bits, and above it the later marks that share its
    /// word.
    fn word_from(self, address: usize) -> usize;

    /// Marks the quantum at `address`.
    fn set_mark(self, address: usize, mark: Mark);

    /// The entry of the page of `address`.
    fn entry(self, address: usize) -> Entry;

    /// Sets the entry of the page of `address`, whose last block is the caller's.
    fn set_entry(self, address: usize, entry: Entry);

    /// [`Bins::insert`]. The marks of the quick path, [`Near`], have it inlined.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` are whole quanta of a region that nobody uses.
    #[inline(always)]
    unsafe fn list(bins: &mut Bins, start: usize, len: usize) {
        // SAFETY: the caller promises whole quanta of a region that nobody uses.
        unsafe { bins.insert(start, len) }
    }

    /// [`Bins::remove`], which [`Near`] also has inlined.
    #[inline(always)]
    fn unlist(bins: &mut Bins, range: Range) {
        bins.remove(range);
    }

    /// The mark at `address`.
    #[inline(always)]
    fn mark(self, address: usize) -> Mark {
        Mark::in_low_bits(self.word_from(address))
    }

    /// Records that the block at `start` has `len` bytes.
    #[inline(always)]
    fn set_len(self, start: usize, len: usize) {
        // A block that ends in its first page is measured by the next mark.
        if start % PAGE + len >= PAGE {
            self.set_entry(start, Entry::length(len));
        }
    }

    /// Whether a block of exactly `size` bytes starts at `start`. The caller has checked that so
    /// many bytes from there end within the region's blocks.
    #[inline(always)]
    fn is_block(self, start: usize, size: usize) -> bool {
        let (word, len) = (self.word_from(start), super::padded(size));
        if Mark::in_low_bits(word) != Mark::of_block(size) {
            return false;
        }
        if start % PAGE + len >= PAGE {
            // The entry is the length of the page's last block, and `start` might be an earlier,
            // shorter one. Asking for a boundary at `start + len` too catches nearly all such wrong
            // sizes.
            return self.entry(start) == Entry::length(len)
                && (self.mark(start + len) != Mark::Inside || (start + len).is_multiple_of(PAGE));
        }
        let (mut address, mut later) = (start, word & !3);
        while later == 0 {
            address = (address | (WORD_SPAN - 1)) + 1;
            if address > start + len {
                return false;
            }
            later = self.word_from(address);
        }
        address + later.trailing_zeros() as usize / 2 * QUANTUM == start + len
    }
}

/// The marks of a region up to an address that its prefix covers. No later one is asked for.
#[derive(Clone, Copy)]
pub(super) struct Near(Prefix);

// SAFETY, for each block here: the prefix is a live region's, and covers every address that is
// asked for. None is below that region's header, and the extent lock is held.
#[allow(clippy::undocumented_unsafe_blocks, reason = "see above")]
impl Marks for Near {
    #[inline(always)]
    unsafe fn list(bins: &mut Bins, start: usize, len: usize) {
        unsafe { bins.insert_inline(start, len) }
    }

    #[inline(always)]
    fn unlist(bins: &mut Bins, range: Range) {
        bins.remove_inline(range);
    }

    #[inline(always)]
    fn word_from(self, address: usize) -> usize {
        debug_assert!(self.0.covers(address));
        unsafe { self.0.word_from(address) }
    }

    #[inline(always)]
    fn set_mark(self, address: usize, mark: Mark) {
        debug_assert!(self.0.covers(address));
        unsafe { self.0.set_mark(address, mark) }
    }

    #[inline(always)]
    fn entry(self, address: usize) -> Entry {
        unsafe { self.0.entry(address) }
    }

    #[inline(always)]
    fn set_entry(self, address: usize, entry: Entry) {
        unsafe { self.0.set_entry(address, entry) }
    }
}

impl Marks for &Region {
    #[inline(never)]
    fn word_from(self, address: usize) -> usize {
        // SAFETY: the marks are asked only for `address`, which by this trait's rule is not below
        // the region's header.
        match unsafe { self.near(address) } {
            Some(near) => near.word_from(address),
            None => self.map(address).map_or(0, |map| map.word_from(address)),
        }
    }

    #[inline(never)]
    fn set_mark(self, address: usize, mark: Mark) {
        // SAFETY: the marks are asked only for `address`, which by this trait's rule is not below
        // the region's header.
        match unsafe { self.near(address) } {
            Some(near) => near.set_mark(address, mark),
            None if mark == Mark::Inside && self.word_from(address) == 0 => {}
            None => self.map_to_write(address).set_mark(address, mark),
        }
    }

    fn entry(self, address: usize) -> Entry {
        self.map(address)
            .map_or(Entry::length(0), |map| map.entry(address))
    }

    #[inline(never)]
    fn set_entry(self, address: usize, entry: Entry) {
        self.map_to_write(address).set_entry(address, entry);
    }
}

impl Region {
    /// The marks up to `last`, if they can be reached without a check.
    ///
    /// # Safety
    ///
    /// No later address is asked for, and none below the region's header.
    #[inline(always)]
    pub(super) unsafe fn near(&self, last: usize) -> Option<Near> {
        let prefix = self.prefix.get();
        prefix.covers(last).then_some(Near(prefix))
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
    #[inline(never)]
    fn map_to_write(&self, address: usize) -> &Map {
        if self.area.map.covers(address) {
            self.prefix
                .set(self.area.map.lengthen(self.prefix.get(), address));
            return &self.area.map;
        }
        let map = self.row.map_or_new(&self.area, address);
        map.prepare(address);
        map
    }
}
