//! A pool's pages by number, and in bins by how much room they have.

use super::PoolError;
use super::handles::MAX_PAGES;
use super::supply::{Memory, Supply};
use super::table::Table;
use crate::HeapRef;
use crate::extras::packed::SlottedPage;
use core::iter::successors;

/// One of a pool's pages.
pub(super) type Page = SlottedPage<Memory>;

/// The number of bins: one for each bit of a word.
const BINS: usize = u64::BITS as usize;
/// The end of a list.
const NONE: u32 = u32::MAX;
/// A pool takes a scratch page once it has this many pages, and gives it back when it has fewer
/// than half as many.
const SCRATCH_FROM: usize = 32;

/// The entry for one page number, which is in use or spare.
struct Entry {
    /// The page, unless the number is spare or the page is detached.
    page: Option<Page>,
    /// The page before it in its bin.
    prev: u32,
    /// The next page of its bin, or the next spare number.
    next: u32,
}

/// Every page of a pool.
///
/// # Invariants
/// Every page, and the scratch page, came from `supply`.
pub(super) struct Pages<H: HeapRef> {
    /// Where pages come from.
    supply: Supply<H>,
    /// The pages by number.
    entries: Table<Entry, H>,
    /// The first spare number.
    spare: u32,
    /// The first page of each bin.
    bins: [u32; BINS],
    /// A bit for each bin that has a page.
    filled: u64,
    /// A page's free bytes, shifted right by this, are its bin.
    shift: u32,
    /// The number of pages, without the scratch page.
    count: usize,
    /// The free bytes of the pages in the bins.
    free: usize,
    /// A page to compact through.
    scratch: Option<Memory>,
}

impl<H: HeapRef> Pages<H> {
    /// No pages yet. `size` is a valid page size.
    pub(super) const fn new(heap: H, size: usize) -> Self {
        Self {
            supply: Supply::new(heap, size),
            entries: Table::new(heap),
            spare: NONE,
            bins: [NONE; BINS],
            filled: 0,
            shift: (size.next_power_of_two() / BINS).ilog2(),
            count: 0,
            free: 0,
            scratch: None,
        }
    }

    /// The size of a page.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.supply.size()
    }

    /// The number of pages.
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The free bytes of all attached pages.
    #[inline]
    pub(super) fn free(&self) -> usize {
        self.free
    }

    /// The bytes of the pages, the scratch page and the table of pages.
    pub(super) fn bytes(&self) -> usize {
        (self.count + usize::from(self.scratch.is_some())) * self.size() + self.entries.bytes()
    }

    /// One more than the highest number that a page has had.
    pub(super) fn numbers(&self) -> u32 {
        self.entries.len()
    }

    /// Page `number`, if there is one.
    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<&Page> {
        self.entries.get(number)?.page.as_ref()
    }

    /// Page `number`, for a change that leaves its free bytes as they are.
    #[inline]
    pub(super) fn get_mut(&mut self, number: u32) -> Option<&mut Page> {
        self.entries[number].page.as_mut()
    }

    /// Lets `change` work on page `number`, with the scratch page if there is one.
    #[inline]
    pub(super) fn edit<R>(
        &mut self,
        number: u32,
        change: impl FnOnce(&mut Page, Option<&mut [u8]>) -> R,
    ) -> R {
        let page = self.entries[number].page.as_mut();
        let page = page.expect("the page is attached");
        let before = page.free_bytes();
        let result = change(page, self.scratch.as_mut().map(Memory::as_mut));
        let after = page.free_bytes();
        if before >> self.shift == after >> self.shift {
            self.free = self.free - before + after;
        } else {
            self.unlink(number, before);
            self.link(number, after);
        }
        result
    }

    /// Whether `number` is a page with `room` bytes free.
    #[inline]
    pub(super) fn has_room(&self, number: u32, room: usize) -> bool {
        self.get(number)
            .is_some_and(|page| page.free_bytes() >= room)
    }

    /// Roughly the fullest page that has `room` bytes free. In the bin for `room` only some pages
    /// have that much, and it looks at no more than `patience` of them. Any page of a higher bin
    /// will do.
    pub(super) fn fullest_with(&self, room: usize, patience: usize) -> Option<u32> {
        let bin = room >> self.shift;
        let listed = |number: u32| (number != NONE).then_some(number);
        let first = listed(*self.bins.get(bin)?);
        let doubtful = successors(first, |&number| listed(self.entries[number].next));
        let roomier = self.filled & (!1 << bin);
        (doubtful.take(patience))
            .find(|&number| self.has_room(number, room))
            .or_else(|| self.bins.get(roomier.trailing_zeros() as usize).copied())
    }

    /// Roughly the emptiest page: one from the highest bin that has any.
    pub(super) fn emptiest(&self) -> Option<u32> {
        Some(self.bins[self.filled.checked_ilog2()? as usize])
    }

    /// Adds an empty page, and returns its number.
    pub(super) fn add(&mut self) -> Result<u32, PoolError> {
        if self.spare == NONE {
            let (page, prev, next) = (None, NONE, NONE);
            self.spare = self.entries.push(Entry { page, prev, next }, MAX_PAGES)?;
        }
        // With the heap exhausted, the scratch page is better spent on records.
        let memory = self.supply.take();
        let mut page = Page::trusted(memory.or_else(|error| self.scratch.take().ok_or(error))?);
        page.clear();
        let number = self.spare;
        self.spare = self.entries[number].next;
        self.attach(number, page);
        self.count += 1;
        if self.count.is_multiple_of(SCRATCH_FROM) && self.scratch.is_none() {
            self.scratch = self.supply.take().ok();
        }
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
        let scratch = if self.count < SCRATCH_FROM / 2 {
            self.scratch.take()
        } else {
            None
        };
        for memory in scratch.into_iter().chain([page.into_inner()]) {
            // SAFETY: by the type's invariant every page, and the scratch page, came from `supply`.
            unsafe { self.supply.give(memory) };
        }
    }

    /// Gives every page back.
    pub(super) fn clear(&mut self) {
        (0..self.numbers())
            .rev()
            .for_each(|number| self.release(number));
    }

    /// Puts page `number`, which has `free` bytes free, in its bin.
    fn link(&mut self, number: u32, free: usize) {
        let bin = free >> self.shift;
        let next = core::mem::replace(&mut self.bins[bin], number);
        let entry = &mut self.entries[number];
        (entry.prev, entry.next) = (NONE, next);
        if next != NONE {
            self.entries[next].prev = number;
        }
        self.filled |= 1 << bin;
        self.free += free;
    }

    /// Takes page `number`, which had `free` bytes free, out of its bin.
    fn unlink(&mut self, number: u32, free: usize) {
        let bin = free >> self.shift;
        let Entry { prev, next, .. } = self.entries[number];
        match prev {
            NONE => self.bins[bin] = next,
            _ => self.entries[prev].next = next,
        }
        if next != NONE {
            self.entries[next].prev = prev;
        } else if prev == NONE {
            self.filled &= !(1 << bin);
        }
        self.free -= free;
    }
}

impl<H: HeapRef> Drop for Pages<H> {
    fn drop(&mut self) {
        self.clear();
    }
}
