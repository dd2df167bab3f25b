//! Large blocks that have been freed, and that an upper layer keeps whole for a later request.
//!
//! Such a block is still allocated as far as the free ranges know. Its entry in the address map says
//! that it is kept, so that a second free of it is reported like any other.

use core::ptr::NonNull;

use super::Extents;
use super::map::{Entries, Entry};
use crate::platform::asan;

/// The owner of a kept block. The block's first word links it into a [`KeptList`], and its second
/// points to its entry in the address map. Dropping one leaks it.
pub(crate) struct Kept(NonNull<u8>);

impl Extents {
    /// Makes `block` a kept one, unless its entry cannot be found without the lock.
    ///
    /// # Safety
    ///
    /// It is a live block of `len` bytes, at least a page. If it is kept, it is not used again.
    #[inline(always)]
    pub(crate) unsafe fn keep(&self, block: NonNull<u8>, len: usize) -> Option<Kept> {
        let (entries, kept) = (self.hints.guess_entries(block.addr().get())?, Kept(block));
        asan::poison(kept.address(), len);
        // SAFETY: the caller gives up the block, so we may write in it. It has at least a page, so
        // it is the last block that starts in its page, and the entry is its own.
        unsafe {
            asan::with_word(kept.word(1), |word| word.write(entries));
            entries.set_first(Entry::kept(len));
        }
        Some(kept)
    }
}

impl Kept {
    /// The block's word at `index`, which is 0 or 1, as a `T` of that size.
    #[inline(always)]
    fn word<T>(&self, index: usize) -> NonNull<T> {
        // SAFETY: the block has at least a page.
        unsafe { self.0.cast::<usize>().add(index).cast() }
    }

    /// The address map's entries, starting with the block's own.
    #[inline(always)]
    fn entries(&self) -> Entries {
        // SAFETY: we own the block, and `keep` wrote this word.
        asan::with_word(self.word(1), |word| unsafe { word.read() })
    }

    /// The block's address.
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }

    /// The block's size.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        // SAFETY: the block is allocated, and starts in the page of that entry.
        unsafe { self.entries().first() }.len()
    }

    /// Makes the block a live one again, and returns it with its size.
    #[inline(always)]
    pub(crate) fn revive(self) -> (NonNull<u8>, usize) {
        let len = self.len();
        // SAFETY: we own the block, which is the last that starts in the page of that entry.
        unsafe { self.entries().set_first(Entry::length(len)) };
        asan::unpoison(self.address(), len);
        (self.0, len)
    }
}

/// A stack of kept blocks. All zeroes is an empty one.
pub(crate) struct KeptList(Option<NonNull<u8>>);

impl KeptList {
    /// Shows `visit` each block.
    pub(crate) fn for_each(&mut self, mut visit: impl FnMut(&Kept)) {
        self.take(usize::MAX, |block| {
            visit(block);
            false
        });
    }

    /// Adds `block`.
    #[inline(always)]
    pub(crate) fn push(&mut self, block: Kept) {
        let next = self.0.replace(block.0);
        // SAFETY: the list owns the block now.
        asan::with_word(block.word(0), |word| unsafe { word.write(next) });
    }

    /// Removes the newest block that `suits`. It looks at no more than `tries` blocks.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        tries: usize,
        mut suits: impl FnMut(&Kept) -> bool,
    ) -> Option<Kept> {
        let (mut next, mut newer) = (self.0, None::<Kept>);
        for _ in 0..tries {
            let block = Kept(next?);
            // SAFETY: the list owns its blocks, and `push` wrote each one's link.
            unsafe {
                next = asan::with_word(block.word(0), |word| word.read());
                if suits(&block) {
                    match newer {
                        Some(newer) => asan::with_word(newer.word(0), |word| word.write(next)),
                        None => self.0 = next,
                    }
                    return Some(block);
                }
            }
            newer = Some(block);
        }
        None
    }
}
