//! A pool's pages: by number, and in bins by how much room they have.

use core::iter::successors;
use core::ptr::NonNull;

use super::handles::MAX_PAGES;
use super::page::SlottedPage;
use super::table::{PoolError, Table};
use crate::{AllocFlags, HeapRef, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

const BINS: usize = 64;
/// The end of a list.
const NONE: u32 = u32::MAX;

pub(super) type Page = SlottedPage<Memory>;

/// An item of a pool's zone. It is not freed when dropped.
///
/// # Invariants
///
/// The pointer leads to initialised bytes that only this value uses. It is not used after the
/// [`Pages`] that it came from has been dropped.
pub(super) struct Memory(NonNull<[u8]>);

// SAFETY: by the type's invariant it is the only user of its bytes, as a `Box<[u8]>` is.
unsafe impl Send for Memory {}
// SAFETY: a shared `Memory` gives only a shared slice.
unsafe impl Sync for Memory {}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: by the type's invariant the bytes are initialised and only this value uses them.
        // The result borrows it.
        unsafe { self.0.as_ref() }
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the type's invariant the bytes are initialised and only this value uses them.
        // The result borrows it mutably.
        unsafe { self.0.as_mut() }
    }
}

/// The entry for one page number, which is in use or spare.
struct Entry {
    /// Invariant: it is an item of the pool's zone. There is none if the number is spare or the page
    /// is detached.
    page: Option<Page>,
    /// The page before it in its bin.
    prev: u32,
    /// The next page of its bin, or the next spare number.
    next: u32,
}

/// Every page of a pool.
pub(super) struct Pages<H: HeapRef> {
    zone: Zone<H>,
    entries: Table<Entry, H>,
    /// The first spare number.
    spare: u32,
    /// The first page of each bin.
    bins: [u32; BINS],
    pub(super) count: usize,
    /// The free bytes of the pages in the bins.
    pub(super) free: usize,
}

impl<H: HeapRef> Pages<H> {
    /// No pages yet. `size` is a valid page size.
    pub(super) const fn new(heap: H, size: usize) -> Self {
        // A page that the pool gives up should reach the heap, not wait in a bucket.
        let config = ZoneConfig::new("packed pages", size).flags(ZoneFlags::NO_BUCKETS);
        Self {
            zone: Zone::new(heap, config),
            entries: Table::new(heap),
            spare: NONE,
            bins: [NONE; BINS],
            count: 0,
            free: 0,
        }
    }

    /// The size of a page.
    pub(super) fn size(&self) -> usize {
        self.zone.config.size
    }

    /// The bytes of the pages and of their table.
    pub(super) fn bytes(&self) -> usize {
        self.count * self.size() + self.entries.bytes()
    }

    /// One more than the highest number that a page has had.
    pub(super) fn numbers(&self) -> u32 {
        self.entries.len()
    }

    pub(super) fn get(&self, number: u32) -> Option<&Page> {
        self.entries.get(number)?.page.as_ref()
    }

    /// Page `number`, which is attached, for a change that leaves its free bytes as they are.
    pub(super) fn get_mut(&mut self, number: u32) -> &mut Page {
        (self.entries[number].page.as_mut()).expect("the page is attached")
    }

    /// Lets `change` work on page `number`, which is attached.
    pub(super) fn edit<R>(&mut self, number: u32, change: impl FnOnce(&mut Page) -> R) -> R {
        let page = self.get_mut(number);
        let (before, result, after) = (page.free_bytes(), change(page), page.free_bytes());
        self.unlink(number, before);
        self.link(number, after);
        result
    }

    /// Whether `number` is a page with `room` bytes free.
    pub(super) fn has_room(&self, number: u32, room: usize) -> bool {
        (self.get(number)).is_some_and(|page| page.free_bytes() >= room)
    }

    /// Roughly the fullest page that has `room` bytes free. In the bin for `room` only some pages
    /// have that much, and it looks at no more than `most` of them. Any page of a higher bin will do.
    pub(super) fn fullest_with(&self, room: usize, most: usize) -> Option<u32> {
        let listed = |number: u32| (number != NONE).then_some(number);
        let (&first, roomier) = self.bins.get(self.bin(room)..)?.split_first()?;
        let candidates = successors(listed(first), |&number| listed(self.entries[number].next));
        (candidates.take(most))
            .find(|&number| self.has_room(number, room))
            .or_else(|| roomier.iter().copied().find_map(listed))
    }

    /// Roughly the emptiest page: one from the highest bin that has any.
    pub(super) fn emptiest(&self) -> Option<u32> {
        self.bins.iter().copied().rfind(|&number| number != NONE)
    }

    /// Adds an empty page, and returns its number.
    pub(super) fn add(&mut self) -> Result<u32, PoolError> {
        if self.spare == NONE {
            let (page, prev, next) = (None, NONE, NONE);
            self.spare = self.entries.push(Entry { page, prev, next }, MAX_PAGES)?;
        }
        let start = uma_zalloc(&self.zone, AllocFlags::ZERO).map_err(|_| PoolError::OutOfMemory)?;
        // INVARIANT: the item is new and zeroed, and this value's drop gives it back.
        let mut page = Page::trusted(Memory(NonNull::slice_from_raw_parts(start, self.size())));
        page.clear();
        let number = self.spare;
        self.spare = self.entries[number].next;
        self.attach(number, page);
        self.count += 1;
        Ok(number)
    }

    /// Takes page `number` out of reach of every other method, until it is attached again.
    pub(super) fn detach(&mut self, number: u32) -> Option<Page> {
        let page = self.entries[number].page.take()?;
        self.unlink(number, page.free_bytes());
        Some(page)
    }

    /// Puts back the page that was detached from `number`.
    pub(super) fn attach(&mut self, number: u32, page: Page) {
        self.link(number, page.free_bytes());
        self.entries[number].page = Some(page);
    }

    /// Gives page `number` back, if there is one.
    pub(super) fn release(&mut self, number: u32) {
        let Some(page) = self.detach(number) else {
            return;
        };
        self.entries[number].next = self.spare;
        self.spare = number;
        self.count -= 1;
        // SAFETY: the page is an item of this zone, which keeps no state, and this is its last use.
        unsafe { uma_zfree(&self.zone, page.into_inner().0.cast()) };
    }

    /// Gives every page back.
    pub(super) fn clear(&mut self) {
        for number in (0..self.numbers()).rev() {
            self.release(number);
        }
    }

    /// The bin of a page with `free` bytes free.
    fn bin(&self, free: usize) -> usize {
        free * BINS / self.size()
    }

    /// Puts page `number`, which has `free` bytes free, in its bin.
    fn link(&mut self, number: u32, free: usize) {
        let bin = self.bin(free);
        let next = core::mem::replace(&mut self.bins[bin], number);
        let entry = &mut self.entries[number];
        (entry.prev, entry.next) = (NONE, next);
        if next != NONE {
            self.entries[next].prev = number;
        }
        self.free += free;
    }

    /// Takes page `number`, which had `free` bytes free, out of its bin.
    fn unlink(&mut self, number: u32, free: usize) {
        let bin = self.bin(free);
        let Entry { prev, next, .. } = self.entries[number];
        match prev {
            NONE => self.bins[bin] = next,
            _ => self.entries[prev].next = next,
        }
        if next != NONE {
            self.entries[next].prev = prev;
        }
        self.free -= free;
    }
}

impl<H: HeapRef> Drop for Pages<H> {
    fn drop(&mut self) {
        self.clear();
    }
}
