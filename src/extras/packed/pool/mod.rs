//! Records over many pages, behind handles.

mod error;
mod handles;
mod pages;
mod placement;
mod supply;
mod table;

pub use error::PoolError;
pub use handles::Handle;

use super::format::{self, PAGE_SIZES};
use crate::{Heap, HeapRef};
use core::fmt;
use handles::{Handles, Place};
use pages::Pages;
use placement::PREFIX;

/// A store of byte records that stays dense, because it can move them.
///
/// Records live in [slotted pages](super::SlottedPage) from a zone of the pool's own, and are named
/// by [`Handle`]s. As records are removed, the pool empties its sparsest pages into others and gives
/// them back. A record costs 8 bytes in its page and 7 in the table of handles, and has no alignment.
///
/// ```
/// use umalloc::packed::{PackedPool, PoolError};
/// # static MEMORY: umalloc::StaticMemory<262144> = umalloc::StaticMemory::new();
/// # static HEAP: umalloc::Heap = umalloc::Heap::with_memory(&MEMORY);
///
/// let mut names = PackedPool::new(&HEAP);
/// let shell = names.insert(b"/bin/sh")?;
/// names.update(shell, b"/usr/local/bin/zsh")?;
/// assert_eq!(names.get(shell)?, b"/usr/local/bin/zsh");
/// names.remove(shell)?;
/// assert_eq!(names.get(shell), Err(PoolError::StaleHandle));
/// # Ok::<(), PoolError>(())
/// ```
pub struct PackedPool<H: HeapRef = &'static Heap> {
    /// The pages.
    pages: Pages<H>,
    /// Where each record is.
    handles: Handles<H>,
    /// The number of the page that took the last record. That page may have been given back since.
    filling: u32,
    /// After a page could not be emptied, the bytes that must be freed before the next try.
    respite: usize,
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
    /// Everything but the table of handles: the pages, their table, and any scratch page.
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

    /// An empty pool of pages of `size` bytes.
    ///
    /// # Errors
    /// [`PoolError::BadPageSize`].
    pub fn with_page_size(heap: H, size: usize) -> Result<Self, PoolError> {
        let pool = PAGE_SIZES
            .contains(&size)
            .then(|| Self::of_pages(heap, size));
        pool.ok_or(PoolError::BadPageSize { size })
    }

    /// Stores a copy of `record`.
    ///
    /// # Errors
    /// [`PoolError::RecordTooLarge`], [`PoolError::OutOfMemory`] or [`PoolError::PoolFull`].
    pub fn insert(&mut self, record: &[u8]) -> Result<Handle, PoolError> {
        self.check_len(record.len())?;
        let number = self.handles.prepare()?;
        let place = self.place(number, record)?;
        self.records += 1;
        self.live += record.len();
        Ok(self.handles.issue(place))
    }

    /// The record of `handle`.
    ///
    /// # Errors
    /// [`PoolError::StaleHandle`].
    #[inline]
    pub fn get(&self, handle: Handle) -> Result<&[u8], PoolError> {
        Ok(self.record(self.handles.find(handle)?))
    }

    /// The record of `handle`, to change in place.
    ///
    /// # Errors
    /// [`PoolError::StaleHandle`].
    #[inline]
    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut [u8], PoolError> {
        let Place { page, slot } = self.handles.find(handle)?;
        let stored = self
            .pages
            .get_mut(page)
            .and_then(|page| page.get_mut(slot).ok());
        Ok(&mut stored.expect("a live place has a record")[PREFIX..])
    }

    /// Replaces the record of `handle` by one of any length. It needs no memory unless the new
    /// record is longer than the old.
    ///
    /// # Errors
    /// [`PoolError::StaleHandle`], or those of [`insert`](Self::insert).
    pub fn update(&mut self, handle: Handle, record: &[u8]) -> Result<(), PoolError> {
        let old = self.handles.find(handle)?;
        self.check_len(record.len())?;
        let old_len = self.record(old).len();
        let in_page = self.pages.edit(old.page, |page, scratch| {
            let stored = page.replace(old.slot, PREFIX + record.len(), scratch);
            stored.map(|stored| placement::fill(stored, handle.number, record))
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
    ///
    /// # Errors
    /// [`PoolError::StaleHandle`].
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
        (self.records, self.live, self.respite) = (0, 0, 0);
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
            pages: self.pages.count(),
            held: self.pages.bytes(),
            handle_table: self.handles.bytes(),
        }
    }

    /// An empty pool of pages of a valid `size`.
    const fn of_pages(heap: H, size: usize) -> Self {
        Self {
            pages: Pages::new(heap, size),
            handles: Handles::new(heap),
            filling: 0,
            respite: 0,
            records: 0,
            live: 0,
        }
    }

    /// The record at `place`.
    #[inline]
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
}

impl<H: HeapRef> fmt::Debug for PackedPool<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedPool").field(&self.stats()).finish()
    }
}
