//! Slabs, as the address map sees them: blocks whose pages carry a tag.

use core::ptr::NonNull;

use super::PAGE;
use super::map::{Entry, Mark};
use super::marks::Marks;
use super::ranges::Ranges;
use super::region::Region;

/// Sets the entries of the pages from `start` to the one with the address `last`.
#[inline(always)]
fn set_entries(region: &Region, start: usize, last: usize, entry: impl Fn(usize) -> Entry) {
    for index in 0..(last - start) / PAGE + 1 {
        region.set_entry(start + index * PAGE, entry(index));
    }
}

impl Ranges {
    /// Allocates a slab of `len` bytes, whole pages aligned to `align`.
    #[inline(always)]
    pub(crate) fn alloc_slab(&mut self, len: usize, align: usize) -> Option<NonNull<u8>> {
        Some(self.alloc(len, align.max(PAGE))?.start)
    }

    /// Gives `tag` to the pages of the new slab at `start`, up to that of its `last` item.
    pub(crate) fn tag_slab(&mut self, start: usize, last: usize, tag: u8) {
        if let Some(region) = self.region(start) {
            set_entries(region, start, last, |index| Entry::slab(tag, index));
        }
    }

    /// Ends the slab of `len` bytes at `start`, whose pages are tagged up to the address `last`.
    /// Its `live` items, by rising address, become blocks of `size` bytes, and the rest becomes
    /// free. Returns how many items that is.
    ///
    /// `live` may read the slab's header, which is freed only after it has ended.
    ///
    /// # Safety
    ///
    /// There is such a slab, and nothing but those items is used again. They start and end on
    /// quanta, behind the header.
    pub(crate) unsafe fn end_slab(
        &mut self,
        (start, len, last): (usize, usize, usize),
        live: &mut dyn FnMut() -> Option<usize>,
        size: usize,
    ) -> usize {
        let Some(region) = self.region(start) else {
            return 0;
        };
        let (mut count, mut header_end, mut gap) = (0, start + len, start + len);
        // SAFETY: each gap holds no live item, so the caller gives it up, and it is unmarked but
        // for the slab's own start.
        unsafe {
            while let Some(item) = live() {
                region.set_mark(item, Mark::Block);
                if gap < item {
                    self.merge(region, gap, item);
                }
                (count, header_end, gap) = (count + 1, header_end.min(item), item + size);
            }
            if gap < start + len {
                self.merge(region, gap, start + len);
            }
            // The entries change after the marks: an item's owner may be reading both without the
            // lock. One length serves every page, since the only blocks here are these items.
            set_entries(region, start, last, |_| Entry::length(super::padded(size)));
            self.merge(region, start, header_end);
        }
        count
    }
}
