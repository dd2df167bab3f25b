//! The address map: side tables that say where blocks start and which pages are slabs.
//!
//! Blocks have no headers. Each 16-byte quantum has a two-bit [`Mark`], and each page has one
//! word, its [`Entry`]. Together that is 1.8% of the memory described, and it is zeroed a section
//! at a time, when first written.
//!
//! The tables are written under the extent lock, except that a large block's owner may mark its
//! entry as [kept](super::Kept). A live block's owner may read them without the lock. Relaxed
//! accesses are enough for that: what describes a live block was written before it was handed out
//! and does not change, with two exceptions. The mark after its end may go from one kind of
//! boundary to another, and a slab's item may become a block, which its entry publishes.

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
/// The bytes of memory that one word of marks describes.
pub(super) const WORD_SPAN: usize = MARKS_PER_WORD * QUANTUM;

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

impl Mark {
    /// The mark in the lowest two bits of `word`.
    #[inline(always)]
    pub(super) const fn in_low_bits(word: usize) -> Self {
        match word & 3 {
            0 => Self::Inside,
            1 => Self::FreeEdge,
            2 => Self::Block,
            _ => Self::ShortBlock,
        }
    }

    /// The first mark of a block of `size` bytes, a multiple of half a quantum.
    #[inline(always)]
    pub(super) const fn of_block(size: usize) -> Self {
        Self::in_low_bits(Self::Block as usize | (size / (QUANTUM / 2)))
    }

    /// Whether a block starts here.
    pub(super) const fn starts_block(self) -> bool {
        matches!(self, Self::Block | Self::ShortBlock)
    }

    /// Puts this mark for `address` in `word`. The extent lock is held.
    #[inline(always)]
    fn write(self, word: &AtomicUsize, address: usize) {
        let others = word.load(Ordering::Relaxed) & (!3_usize).rotate_left(shift(address) as u32);
        word.store(
            others | (self as usize) << shift(address),
            Ordering::Relaxed,
        );
    }
}

/// The position of the mark of the quantum at `address` in its word.
#[inline(always)]
const fn shift(address: usize) -> usize {
    address / (QUANTUM / 2) % BITS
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

    /// The entry of a page whose last block has `len` bytes and is [kept](super::Kept). Lengths are
    /// whole quanta, so bit 1 is spare.
    pub(super) const fn kept(len: usize) -> Self {
        Self(len | 2)
    }

    /// The length in an entry that is no slab's.
    pub(super) const fn len(self) -> usize {
        self.0 & !2
    }

    /// The entry of the page at `index` in a slab whose keg has `tag`.
    pub(super) const fn slab(tag: u8, index: usize) -> Self {
        // The tag is the top byte, with its highest bit flipped for `low_tag`. A slab is shorter
        // than `isize::MAX` bytes, so its index leaves the next four bits clear.
        Self(((tag ^ 0x80) as usize) << (BITS - 8) | index << 1 | 1)
    }

    /// The keg's tag and the page's index in its slab, if it has one.
    #[inline]
    pub(super) const fn as_slab(self) -> Option<(u8, usize)> {
        if self.0 & 1 == 0 {
            None
        } else {
            Some(((self.0 >> (BITS - 8)) as u8 ^ 0x80, self.0 << 8 >> 9))
        }
    }

    /// The keg's tag, if the page is a slab's and the tag is below 128. Only such an entry has its
    /// sign bit set, since no length exceeds `isize::MAX`, so one test decides both.
    #[inline(always)]
    pub(super) const fn low_tag(self) -> Option<usize> {
        let top = self.0 as isize >> (BITS - 12);
        if top >= 0 {
            return None;
        }
        // SAFETY: `slab` leaves these four bits clear. A caller that scales the tag by 16, as the
        // offset of a slot is, then needs no second shift.
        unsafe { core::hint::assert_unchecked(top % 16 == 0) };
        Some((top + 0x800) as usize / 16)
    }
}

/// The entries of a [`Map`] from some page on, for a reader that cannot afford to look at the map.
#[derive(Clone, Copy)]
pub(super) struct Entries(pub(super) *mut AtomicUsize);

impl Entries {
    /// Reads the first entry.
    ///
    /// # Safety
    ///
    /// A live block starts in its page.
    #[inline(always)]
    pub(super) unsafe fn first(self) -> Entry {
        // SAFETY: the caller's block keeps the map alive, and its section has been zeroed.
        Entry(unsafe { &*self.0 }.load(Ordering::Relaxed))
    }

    /// Writes the first entry, without the extent lock.
    ///
    /// # Safety
    ///
    /// The last block that starts in that entry's page is the caller's, and `entry` has that
    /// block's length. Nobody else then writes the entry. Whatever passes the block to another CPU
    /// also orders this relaxed store.
    #[inline(always)]
    pub(super) unsafe fn set_first(self, entry: Entry) {
        // SAFETY: the caller's block keeps the map alive, and its section has been zeroed.
        unsafe { &*self.0 }.store(entry.0, Ordering::Relaxed);
    }
}

/// The leading part of a [`Map`] whose tables are all zeroed, and so can be used without a check.
/// Its pointers are biased to where the words for address 0 would be, so an address shifted right
/// is an index.
#[derive(Clone, Copy)]
pub(super) struct Prefix {
    /// The marks.
    marks: *const AtomicUsize,
    /// The entries.
    entries: *const AtomicUsize,
    /// The first address that it does not describe.
    end: usize,
}

/// The safety contract of each unsafe method: the map is alive and starts at or below `address`,
/// which is a quantum's and is [covered](Prefix::covers), and the extent lock is held.
#[allow(clippy::missing_safety_doc, reason = "see above")]
impl Prefix {
    /// Whether it describes `address`, which is not below the map.
    #[inline(always)]
    pub(super) fn covers(self, address: usize) -> bool {
        address < self.end
    }

    /// The word of `table`, each of whose words describes `span` bytes, for `address`.
    #[inline(always)]
    unsafe fn word<'a>(table: *const AtomicUsize, span: usize, address: usize) -> &'a AtomicUsize {
        // SAFETY: the caller promises a covered address of a live map, so its word is in the table,
        // and has been zeroed.
        unsafe { &*table.wrapping_add(address / span) }
    }

    /// See [`Map::word_from`].
    #[inline(always)]
    pub(super) unsafe fn word_from(self, address: usize) -> usize {
        // SAFETY: the caller promises a live map and a covered address in it, which is all that
        // `word` needs.
        unsafe { Self::word(self.marks, WORD_SPAN, address) }.load(Ordering::Relaxed)
            >> shift(address)
    }

    /// Marks the quantum at `address`.
    #[inline(always)]
    pub(super) unsafe fn set_mark(self, address: usize, mark: Mark) {
        // SAFETY: the caller promises a live map and a covered address in it, which is all that
        // `word` needs.
        mark.write(
            unsafe { Self::word(self.marks, WORD_SPAN, address) },
            address,
        );
    }

    /// The entry of the page of `address`.
    #[inline(always)]
    pub(super) unsafe fn entry(self, address: usize) -> Entry {
        // SAFETY: the caller promises a live map and a covered address in it, which is all that
        // `word` needs.
        Entry(unsafe { Self::word(self.entries, PAGE, address) }.load(Ordering::Relaxed))
    }

    /// Sets the entry of the page of `address`, whose last block is the caller's.
    #[inline(always)]
    pub(super) unsafe fn set_entry(self, address: usize, entry: Entry) {
        // SAFETY: the caller promises a live map and a covered address in it, which is all that
        // `word` needs.
        unsafe { Self::word(self.entries, PAGE, address) }.store(entry.0, Ordering::Relaxed);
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
    /// `words` is aligned, and is this map's for [`Map::bytes`] bytes while it is used. If it is
    /// said to be `zeroed`, it is.
    pub(super) unsafe fn new(
        words: NonNull<u8>,
        first_page: usize,
        pages: usize,
        zeroed: bool,
    ) -> Self {
        let map = Self {
            words: words.cast(),
            first_page,
            pages,
        };
        let (fill, count) = (
            if zeroed { 0xff } else { 0 },
            pages.div_ceil(SECTION * BITS),
        );
        // SAFETY: the section bits lie within the caller's memory.
        unsafe { map.words.add(map.section_bits()).write_bytes(fill, count) };
        map
    }

    /// The prefix of a new map: all of it if it came `zeroed`, and otherwise nothing.
    pub(super) fn prefix(&self, zeroed: bool) -> Prefix {
        let entries = self.words.as_ptr().cast_const();
        let marks = entries.wrapping_add(self.marks(0));
        Prefix {
            marks: marks.wrapping_sub(self.first_page * WORDS_PER_PAGE),
            entries: entries.wrapping_sub(self.first_page),
            end: if zeroed {
                self.end()
            } else {
                self.first_page * PAGE
            },
        }
    }

    /// Returns this map's `prefix`, made one section longer. It zeroes that section, and also the
    /// section of `address`, which this map describes. The extent lock is held.
    #[inline(always)]
    pub(super) fn lengthen(&self, prefix: Prefix, address: usize) -> Prefix {
        for address in [prefix.end, address] {
            self.prepare(address);
        }
        Prefix {
            end: prefix.end.saturating_add(SECTION * PAGE).min(self.end()),
            ..prefix
        }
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

    /// The first address after those described, or the last of all.
    pub(super) fn end(&self) -> usize {
        (self.first_page + self.pages).saturating_mul(PAGE)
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
        // SAFETY: the caller promises an initialised word of the tables, which outlive this value.
        unsafe { self.words.add(index).as_ref() }
    }

    /// Zeroes `count` words from `index`.
    ///
    /// # Safety
    ///
    /// They are within the tables, and nobody else is using them.
    unsafe fn zero(&self, index: usize, count: usize) {
        // SAFETY: the caller promises words of the tables that nobody else is using.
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
    #[inline]
    fn readable(&self, address: usize) -> Option<usize> {
        let page = self.page(address)?;
        let (word, bit) = self.section_bit(page);
        // Acquire: pairs with `prepare`, for a reader with a stray pointer and no lock.
        (word.load(Ordering::Acquire) & bit != 0).then_some(page)
    }

    /// Its entries from that of the page of `address` on, which is described.
    pub(super) fn entries(&self, address: usize) -> Entries {
        Entries((self.words.as_ptr()).wrapping_add(address / PAGE - self.first_page))
    }

    /// Zeroes the tables of the section of `address`, if that is described and nobody has used it.
    /// The extent lock is held.
    #[inline(never)]
    pub(super) fn prepare(&self, address: usize) {
        let (Some(page), None) = (self.page(address), self.readable(address)) else {
            return;
        };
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

    /// The mark of the quantum at `address` in the lowest two bits, and above it the later marks
    /// that share its word.
    #[inline]
    pub(super) fn word_from(&self, address: usize) -> usize {
        self.readable(address).map_or(0, |page| {
            // SAFETY: the page is readable.
            let (word, shift) = unsafe { self.mark_word(page, address) };
            word.load(Ordering::Relaxed) >> shift
        })
    }

    /// The mark of the quantum at `address`.
    #[inline]
    pub(super) fn mark(&self, address: usize) -> Mark {
        Mark::in_low_bits(self.word_from(address))
    }

    /// Marks the quantum at `address`, whose section is prepared. The extent lock is held.
    pub(super) fn set_mark(&self, address: usize, mark: Mark) {
        if let Some(page) = self.readable(address) {
            // SAFETY: the page is readable.
            mark.write(unsafe { self.mark_word(page, address) }.0, address);
        }
    }

    /// The entry of the page of `address`.
    #[inline(always)]
    pub(super) fn entry(&self, address: usize) -> Entry {
        Entry(self.readable(address).map_or(0, |page| {
            // SAFETY: a readable page's entry is initialised. Acquire: if it says that a slab's
            // items have become blocks, their marks are seen too.
            unsafe { self.word(page) }.load(Ordering::Acquire)
        }))
    }

    /// Sets the entry of the page of `address`, whose section is prepared. The extent lock is held.
    #[inline]
    pub(super) fn set_entry(&self, address: usize, entry: Entry) {
        if let Some(page) = self.readable(address) {
            // SAFETY: the page is readable. Release: pairs with `entry`.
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

    /// The length of the block that starts at `address`, in a page with `entry` that is no slab's:
    /// up to the next mark in the page, or else what the entry says.
    pub(super) fn block_len(&self, address: usize, entry: Entry) -> usize {
        let Some(page) = self.readable(address) else {
            return 0;
        };
        let word = |quantum| {
            // SAFETY: the page is readable, and these quanta are in it.
            let (word, _) = unsafe { self.mark_word(page, quantum) };
            word.load(Ordering::Relaxed)
        };
        let (mut from, mut later) = (address, word(address) >> shift(address) & !3);
        while later == 0 {
            from = (from | (WORD_SPAN - 1)).wrapping_add(1);
            if from.is_multiple_of(PAGE) {
                return entry.len();
            }
            later = word(from);
        }
        from + later.trailing_zeros() as usize / 2 * QUANTUM - address
    }
}

#[cfg(all(test, loom))]
mod models;
