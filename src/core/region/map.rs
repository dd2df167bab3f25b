//! The address map: two bits for each quantum, which stand in for blocks' headers.
//!
//! Allocating and freeing are the same change: flip both bits at the block's start, and [`EDGE`] at
//! its end. That is right whatever the neighbours are, and the old `EDGE` bits say which of them
//! are free. A quantum with either bit set is *marked*, and a block ends at the next mark.
//!
//! The map has two levels. The directory has a word for each [`SPAN`] of memory, which is the
//! address of a leaf of bits. Leaves may lie anywhere, and each is zeroed when it gets its first mark.
//!
//! Only the holder of the arena's lock writes the map. The owner of a live block may read that
//! block's size without the lock, so the words are atomic.

use super::pointer;
use crate::core::size_class::QUANTUM;
use crate::platform::sync::{AtomicUsize, Ordering};

/// A block that is in use starts at this quantum.
pub(crate) const START: usize = 1;
/// Of this quantum and the one before it, exactly one is free.
pub(crate) const EDGE: usize = 2;

/// The bytes in a word.
pub(crate) const WORD: usize = size_of::<usize>();
/// The bytes of memory that one byte of the map describes.
pub(crate) const SCALE: usize = 4 * QUANTUM;
/// The bytes in a leaf. Only a region's last may be shorter.
pub(crate) const LEAF: usize = 4096;
/// The bytes of memory that a leaf describes.
pub(crate) const SPAN: usize = LEAF * SCALE;
/// The bytes of memory that a word of a leaf describes.
pub(super) const WORD_SPAN: usize = WORD * SCALE;
/// Set in a word of the directory while its leaf has not been zeroed, and so has no marks.
pub(crate) const BLANK: usize = 1;

/// The size of a slab, and its alignment.
pub(crate) const SLAB: usize = 32 << 10;
/// The bits of a slab's second quantum. They say that the quantum before is free, which right after
/// a block's start is impossible, so nothing else looks like a slab.
const SLAB_MARK: usize = (START | EDGE) << 2;
/// Where a slab's tag, a byte, follows that mark. Those quanta are in the slab's header.
const TAG_SHIFT: u32 = 4;

/// The word at `address`.
///
/// # Safety
///
/// It is in a directory or a zeroed leaf that lasts for `'a`.
#[inline(always)]
unsafe fn word_at<'a>(address: usize) -> &'a AtomicUsize {
    // SAFETY: the caller promises an initialised word, and those are aligned.
    unsafe { pointer(address).as_ref() }
}

/// Where the two bits of one quantum are. It is valid while the arena's lock is held.
#[derive(Clone, Copy)]
pub(crate) struct Mark<'a> {
    /// Their word.
    word: &'a AtomicUsize,
    /// Their place in it.
    shift: u32,
}

impl Mark<'_> {
    /// The two bits, and above them those of the later quanta that share their word.
    #[inline(always)]
    pub(crate) fn onwards(self) -> usize {
        self.word.load(Ordering::Acquire) >> self.shift
    }

    /// Flips `bits` there. The caller holds the lock, which is why a relaxed load is enough.
    #[inline(always)]
    pub(crate) fn flip(self, bits: usize) {
        let flipped = self.word.load(Ordering::Relaxed) ^ bits << self.shift;
        self.word.store(flipped, Ordering::Release);
    }
}

/// One region's map.
///
/// Every `unsafe` method requires that the map covers the addresses that it is given, and stays
/// where it is during the call. Those that write also require the arena's lock.
///
/// Stores are releases, and loads acquire. So a reader without the lock that finds a leaf no longer
/// blank sees it zeroed, and one that finds a slab's mark gone sees the marks of the blocks that
/// the slab became.
#[derive(Clone, Copy)]
pub(crate) struct Map {
    /// The address that the first bits describe: a multiple of [`WORD_SPAN`].
    pub(crate) base: usize,
    /// The address of the directory.
    pub(crate) directory: usize,
}

impl Map {
    /// The map with this `directory`, of a region whose blocks begin at `first`.
    #[inline(always)]
    pub(crate) const fn new(first: usize, directory: usize) -> Self {
        Self {
            base: first & !(WORD_SPAN - 1),
            directory,
        }
    }

    /// The directory's word for `at`.
    #[inline(always)]
    unsafe fn entry<'a>(self, at: usize) -> &'a AtomicUsize {
        // SAFETY: the directory has a word for each span that the map covers.
        unsafe { word_at(self.directory + at.wrapping_sub(self.base) / SPAN * WORD) }
    }

    /// The address of the leaf for `at`, with [`BLANK`] if it is.
    #[inline(always)]
    pub(crate) unsafe fn leaf(self, at: usize) -> usize {
        // SAFETY: the caller promises that the map covers `at`.
        unsafe { self.entry(at) }.load(Ordering::Acquire)
    }

    /// Makes `leaf` the one for `at`.
    pub(crate) unsafe fn set_leaf(self, at: usize, leaf: usize) {
        // SAFETY: the caller promises that the directory has a word for `at`.
        unsafe { self.entry(at) }.store(leaf, Ordering::Release);
    }

    /// Where the bits of `at` are in its `leaf`, which is not blank.
    #[inline(always)]
    unsafe fn mark_in<'a>(self, leaf: usize, at: usize) -> Mark<'a> {
        Mark {
            // SAFETY: the leaf has been zeroed, and has bits for every covered address of its span.
            word: unsafe { word_at(leaf + at.wrapping_sub(self.base) % SPAN / WORD_SPAN * WORD) },
            shift: (at / (QUANTUM / 2)) as u32 % usize::BITS,
        }
    }

    /// Where the bits of `at` are, unless its leaf is blank.
    #[inline(always)]
    pub(crate) unsafe fn mark<'a>(self, at: usize) -> Option<Mark<'a>> {
        // SAFETY: the caller promises that the map covers `at`, and a blank leaf is not read.
        unsafe {
            let leaf = self.leaf(at);
            (leaf & BLANK == 0).then(|| self.mark_in(leaf, at))
        }
    }

    /// See [`Mark::onwards`].
    #[inline(always)]
    unsafe fn marks_from(self, at: usize) -> usize {
        // SAFETY: the caller promises that the map covers `at`.
        unsafe { self.mark(at) }.map_or(0, Mark::onwards)
    }

    /// The two bits of `at`.
    #[inline(always)]
    pub(crate) unsafe fn get(self, at: usize) -> usize {
        // SAFETY: the caller promises that the map covers `at`.
        unsafe { self.marks_from(at) & (START | EDGE) }
    }

    /// Flips `bits` at `at`.
    #[inline(always)]
    pub(crate) unsafe fn flip(self, at: usize, bits: usize) {
        // SAFETY: the caller holds the lock, and promises that the map covers `at`.
        unsafe {
            let mut leaf = self.leaf(at);
            if leaf & BLANK != 0 {
                leaf = self.zero_leaf(at, LEAF);
            }
            self.mark_in(leaf, at).flip(bits);
        }
    }

    /// Zeroes the blank leaf for `at`, which has `len` bytes, and returns its address.
    #[cold]
    pub(crate) unsafe fn zero_leaf(self, at: usize, len: usize) -> usize {
        // SAFETY: the leaf is the map's, and nobody reads it while it is blank.
        unsafe {
            let leaf = self.leaf(at) & !BLANK;
            pointer::<u8>(leaf).write_bytes(0, len);
            self.set_leaf(at, leaf);
            leaf
        }
    }

    /// The first marked address from `from` up to and including `last`.
    pub(crate) unsafe fn next_mark(self, from: usize, last: usize) -> Option<usize> {
        let mut at = from;
        while at <= last {
            // SAFETY: the caller promises that the map covers `from..=last`.
            let (marks, leaf) = unsafe { (self.marks_from(at), self.leaf(at)) };
            if marks != 0 {
                let mark = at + marks.trailing_zeros() as usize / 2 * QUANTUM;
                return (mark <= last).then_some(mark);
            }
            let step = if leaf & BLANK != 0 { SPAN } else { WORD_SPAN };
            at = at.checked_add(step - (at.wrapping_sub(self.base) & (step - 1)))?;
        }
        None
    }

    /// The tag of the slab that `at` is in, if it is in one.
    #[inline(always)]
    pub(crate) unsafe fn slab_tag(self, at: usize) -> Option<u8> {
        let slab = at & !(SLAB - 1);
        if slab < self.base {
            return None;
        }
        // SAFETY: the map covers everything from its base to `at`.
        let marks = unsafe { self.marks_from(slab) };
        (!marks & (START | SLAB_MARK) == 0).then_some((marks >> TAG_SHIFT) as u8)
    }

    /// Marks the block at `slab` as a slab with `tag`, or undoes that.
    pub(crate) unsafe fn flip_slab(self, slab: usize, tag: u8) {
        // SAFETY: the caller holds the lock, and promises that the map covers the slab.
        unsafe { self.flip(slab, SLAB_MARK | usize::from(tag) << TAG_SHIFT) }
    }

    /// Makes `other`, which has the same base, say what this map does of the first `len` bytes. It
    /// shares the whole leaves. For a part of a leaf it has a zeroed one of its own, which gets a copy.
    pub(crate) unsafe fn copy_to(self, other: Self, len: usize) {
        let (whole, part) = (len / SPAN, len % SPAN / WORD_SPAN);
        // SAFETY: the caller holds the lock, and promises that both maps cover `len` bytes. A leaf
        // that is covered in part is never blank.
        unsafe {
            for at in (0..whole).map(|span| self.base.wrapping_add(span * SPAN)) {
                other.set_leaf(at, self.leaf(at));
            }
            for word in 0..part {
                let at = self.base.wrapping_add(whole * SPAN + word * WORD_SPAN);
                let copy = other.mark_in(other.leaf(at), at).word;
                // Release: a reader of `other` that sees this also sees that its epoch has passed.
                copy.store(self.marks_from(at), Ordering::Release);
            }
        }
    }
}
