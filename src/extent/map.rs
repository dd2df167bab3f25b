//! The address map: side tables that say where blocks start and which pages are slabs.
//!
//! Blocks have no headers. Each 16-byte quantum has a two-bit [`Mark`], and each page has one
//! word, its [`Entry`]. Together that is 1.8% of the memory described, and it is zeroed a section
//! at a time, when first written.
//!
//! The tables are written under the extent lock and may be read without it by a live block's
//! owner. Relaxed accesses are enough for that: what describes a live block was written before it
//! was handed out and does not change, except that the mark after its end may go from one kind of
//! boundary to another.

use core::ptr::NonNull;

use super::{PAGE, QUANTUM};
use crate::platform::sync::{AtomicUsize, Ordering};

/// Bytes in a word.
const WORD: usize = size_of::<usize>();
/// Bits in a word.
const BITS: usize = usize::BITS as usize;
/// Marks in a word.
const MARKS_PER_WORD: usize = BITS / 2;
/// Words of marks for a page.
const WORDS_PER_PAGE: usize = PAGE / QUANTUM / MARKS_PER_WORD;
/// Pages whose tables are zeroed together.
const SECTION: usize = 32;

/// What a quantum is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// No boundary.
    Inside = 0,
    /// The first or the last quantum of a free range.
    FreeEdge = 1,
    /// The start of a block.
    Block = 2,
    /// The start of a block whose last half quantum is padding.
    ShortBlock = 3,
}

/// What is known about a page: the slab that it belongs to, or else the length of the last block
/// that starts in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry(usize);

impl Entry {
    /// The entry of a page that is no slab's, and whose last block has `len` bytes.
    pub(super) const fn length(len: usize) -> Self {
        Self(len)
    }

    /// The entry of the page at `index` in a slab whose keg has `tag`.
    pub(super) const fn slab(tag: u8, index: usize) -> Self {
        Self(index << 16 | (tag as usize) << 8 | 1)
    }

    /// The page's index in its slab, if it has one and that has `tag`.
    #[inline]
    pub(super) fn page_in_slab_of(self, tag: u8) -> Option<usize> {
        (self.0 as u16 == Self::slab(tag, 0).0 as u16).then_some(self.0 >> 16)
    }

    /// The keg's tag and the page's index in its slab, if it has one.
    #[inline]
    pub(super) const fn as_slab(self) -> Option<(u8, usize)> {
        if self.0 & 1 == 0 {
            None
        } else {
            Some(((self.0 >> 8) as u8, self.0 >> 16))
        }
    }
}

/// The tables for a run of pages: entries, then marks, then a bit for each zeroed section.
///
/// # Invariants
///
/// `words` points to [`Map::bytes`] bytes that outlive every use of this value. The section bits
/// are initialised, and so are the entries and marks of each section whose bit is set.
#[derive(Clone, Copy)]
pub(super) struct Map {
    /// The tables.
    words: NonNull<AtomicUsize>,
    /// The number of the first page described.
    first_page: usize,
    /// Pages described.
    pages: usize,
}

impl Map {
    /// The size of the tables for `pages` pages.
    pub(super) const fn bytes(pages: usize) -> usize {
        (pages * (1 + WORDS_PER_PAGE) + pages.div_ceil(SECTION * BITS)) * WORD
    }

    /// Sets up tables in which every quantum is [`Mark::Inside`].
    ///
    /// # Safety
    ///
    /// `words` is aligned, and is this map's for [`Map::bytes`] bytes while it is used.
    pub(super) unsafe fn new(words: NonNull<u8>, first_page: usize, pages: usize) -> Self {
        let map = Self {
            words: words.cast(),
            first_page,
            pages,
        };
        // SAFETY: the section bits lie within the caller's memory.
        unsafe { map.zero(map.section_bits(), pages.div_ceil(SECTION * BITS)) };
        map
    }

    /// The same map, after its tables were copied to `words`.
    ///
    /// # Safety
    ///
    /// As for [`Map::new`], and the copy is complete.
    pub(super) unsafe fn moved_to(self, words: NonNull<u8>) -> Self {
        Self {
            words: words.cast(),
            ..self
        }
    }

    /// The number of the first page after those described.
    pub(super) fn end_page(&self) -> usize {
        self.first_page + self.pages
    }

    /// The index of the page of `address`, if it is described.
    #[inline]
    fn page(&self, address: usize) -> Option<usize> {
        Some((address / PAGE).wrapping_sub(self.first_page)).filter(|&page| page < self.pages)
    }

    /// Whether `address` is described.
    #[inline]
    pub(super) fn covers(&self, address: usize) -> bool {
        self.page(address).is_some()
    }

    /// The index of the first word of marks for `page`.
    #[inline]
    fn marks(&self, page: usize) -> usize {
        self.pages + page * WORDS_PER_PAGE
    }

    /// The index of the first word of section bits.
    #[inline]
    fn section_bits(&self) -> usize {
        self.marks(self.pages)
    }

    /// The word at `index`.
    ///
    /// # Safety
    ///
    /// It is within the tables and initialised.
    #[inline]
    unsafe fn word(&self, index: usize) -> &AtomicUsize {
        // SAFETY: by the caller's promise.
        unsafe { self.words.add(index).as_ref() }
    }

    /// Zeroes `count` words from `index`.
    ///
    /// # Safety
    ///
    /// They are within the tables, and nobody else is using them.
    unsafe fn zero(&self, index: usize, count: usize) {
        // SAFETY: by the caller's promise.
        unsafe { self.words.add(index).write_bytes(0, count) }
    }

    /// The word and the bit that say whether the section of `page`, a described one, is zeroed.
    #[inline]
    fn section_bit(&self, page: usize) -> (&AtomicUsize, usize) {
        let section = page / SECTION;
        // SAFETY: there is an initialised bit for each described page's section.
        let word = unsafe { self.word(self.section_bits() + section / BITS) };
        (word, 1 << (section % BITS))
    }

    /// The index of the page of `address`, if it is described and its tables can be read.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn readable(&self, address: usize) -> Option<usize> {
        let page = self.page(address)?;
        let (word, bit) = self.section_bit(page);
        // Acquire: pairs with `zero_section`, for a reader with a stray pointer and no lock.
        (word.load(Ordering::Acquire) & bit != 0).then_some(page)
    }

    /// The entry of the page where the live block at `address` starts.
    ///
    /// # Safety
    ///
    /// This map describes the block, so its section is zeroed.
    #[inline(always)]
    pub(super) unsafe fn entry_of_live(&self, address: usize) -> Entry {
        // SAFETY: by the caller's promise.
        Entry(unsafe { self.word(address / PAGE - self.first_page) }.load(Ordering::Relaxed))
    }

    /// The index of the page of `address`, if it is described, with its tables made ready.
    /// The extent lock is held.
    #[inline]
    fn writable(&self, address: usize) -> Option<usize> {
        self.readable(address)
            .or_else(|| self.zero_section(address))
    }

    /// Zeroes the tables of the section of `address`, which nobody has used.
    #[cold]
    fn zero_section(&self, address: usize) -> Option<usize> {
        let page = self.page(address)?;
        let first = page - page % SECTION;
        let count = SECTION.min(self.pages - first);
        // SAFETY: these pages are described, and readers keep out until the bit is set.
        unsafe {
            self.zero(first, count);
            self.zero(self.marks(first), count * WORDS_PER_PAGE);
        }
        let (word, bit) = self.section_bit(page);
        // Release: publishes the zeroes. The lock keeps other writers out.
        word.store(word.load(Ordering::Relaxed) | bit, Ordering::Release);
        Some(page)
    }

    /// The word that holds the mark of `address`, and the mark's position in it.
    ///
    /// # Safety
    ///
    /// `page` is the readable page of `address`.
    #[inline]
    unsafe fn mark_word(&self, page: usize, address: usize) -> (&AtomicUsize, usize) {
        let quantum = address % PAGE / QUANTUM;
        // SAFETY: a readable page's marks are initialised.
        let word = unsafe { self.word(self.marks(page) + quantum / MARKS_PER_WORD) };
        (word, quantum % MARKS_PER_WORD * 2)
    }

    /// The mark of the quantum at `address`.
    #[inline]
    pub(super) fn mark(&self, address: usize) -> Mark {
        let Some(page) = self.readable(address) else {
            return Mark::Inside;
        };
        // SAFETY: the page is readable.
        let (word, shift) = unsafe { self.mark_word(page, address) };
        match word.load(Ordering::Relaxed) >> shift & 3 {
            0 => Mark::Inside,
            1 => Mark::FreeEdge,
            2 => Mark::Block,
            _ => Mark::ShortBlock,
        }
    }

    /// Marks the quantum at `address`. The extent lock is held.
    #[inline]
    pub(super) fn set_mark(&self, address: usize, mark: Mark) {
        if let Some(page) = self.writable(address) {
            // SAFETY: the page is readable now.
            let (word, shift) = unsafe { self.mark_word(page, address) };
            let others = word.load(Ordering::Relaxed) & !(3 << shift);
            word.store(others | (mark as usize) << shift, Ordering::Relaxed);
        }
    }

    /// The entry of the page of `address`.
    #[inline(always)]
    pub(super) fn entry(&self, address: usize) -> Entry {
        Entry(self.readable(address).map_or(0, |page| {
            // SAFETY: a readable page's entry is initialised.
            unsafe { self.word(page) }.load(Ordering::Relaxed)
        }))
    }

    /// Sets the entry of the page of `address`. The extent lock is held.
    #[inline]
    pub(super) fn set_entry(&self, address: usize, entry: Entry) {
        if let Some(page) = self.writable(address) {
            // SAFETY: the page is readable now. Release: pairs with `block_len`.
            unsafe { self.word(page) }.store(entry.0, Ordering::Release);
        }
    }

    /// The first marked address from `from` up to `end`, both quantum boundaries in this map.
    pub(super) fn first_mark(&self, mut from: usize, end: usize) -> Option<usize> {
        while from < end {
            let Some(page) = self.readable(from) else {
                let pages = SECTION - self.page(from)? % SECTION;
                from = (from / PAGE + pages).checked_mul(PAGE)?;
                continue;
            };
            // SAFETY: the page is readable.
            let (word, shift) = unsafe { self.mark_word(page, from) };
            let later = word.load(Ordering::Relaxed) >> shift;
            if later != 0 {
                let found = from + later.trailing_zeros() as usize / 2 * QUANTUM;
                return Some(found).filter(|&found| found < end);
            }
            from = from.checked_add((MARKS_PER_WORD - shift / 2) * QUANTUM)?;
        }
        None
    }

    /// The length of the block that starts at `address`, which is not a slab: up to the next mark
    /// in its page, or else what the page's entry says.
    pub(super) fn block_len(&self, address: usize) -> usize {
        let Some(page) = self.readable(address) else {
            return 0;
        };
        // A region's last block has no mark after it until `extend` adds one, and a later block
        // may then take the entry over. So the entry is read first. Acquire: if it is that later
        // block's, the mark is seen too.
        // SAFETY: a readable page's entry is initialised.
        let entry = unsafe { self.word(page) }.load(Ordering::Acquire);
        let first = address % PAGE / QUANTUM;
        let mut quantum = first + 1;
        while quantum < PAGE / QUANTUM {
            // SAFETY: the page is readable, and only the offset in it is taken from the address.
            let (word, shift) = unsafe { self.mark_word(page, quantum * QUANTUM) };
            let later = word.load(Ordering::Relaxed) >> shift;
            if later != 0 {
                return (quantum + later.trailing_zeros() as usize / 2 - first) * QUANTUM;
            }
            quantum += MARKS_PER_WORD - shift / 2;
        }
        entry
    }
}
