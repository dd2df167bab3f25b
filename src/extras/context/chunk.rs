//! Chunks: their headers, their free lists, and carving them from a block.
//!
//! The word before a chunk is its size, a multiple of the grain. To meet an alignment, a chunk may lie
//! inside a larger one. Its word is then the distance back to that one, plus [`INNER`].

use core::cell::Cell;
use core::ptr::NonNull;

use crate::core::widened;

/// The size of a chunk's header and of the smallest chunk, and the alignment of every chunk.
pub(super) const GRAIN: usize = 8;
/// There is a free list for each power of two from the grain up to [`MAX_SMALL`].
const LISTS: usize = 11;
/// The largest chunk that is carved from a shared block: 8 KiB.
pub(super) const MAX_SMALL: usize = GRAIN << (LISTS - 1);
/// Marks the header of a chunk that lies inside another. No size has this bit.
pub(super) const INNER: usize = 1 << (usize::BITS - 1);

/// The list for a request of `size` bytes. The chunks on list `n` have `GRAIN << n` bytes.
#[inline]
pub(super) fn list_for(size: usize) -> usize {
    // The low bits give every size up to the grain, zero included, the first list.
    ((size.saturating_sub(1) | (GRAIN - 1)).ilog2() + 1 - GRAIN.ilog2()) as usize
}

/// The header of `chunk`.
#[inline]
pub(super) fn header(chunk: NonNull<u8>) -> *mut usize {
    chunk.as_ptr().wrapping_sub(GRAIN).cast()
}

/// The chunk that was allocated for the caller's `chunk`, which is that one or lies around it, and its
/// size.
///
/// The caller's pointer may have provenance only for the bytes that were asked for, as a `Box`'s does.
/// The result has that of the whole block, which was exposed when the heap gave it.
///
/// # Safety
///
/// `chunk` has the address of a live chunk.
#[inline]
pub(super) unsafe fn outer(chunk: NonNull<u8>) -> (NonNull<u8>, usize) {
    // SAFETY: a live chunk has a header, and so has one that it lies in.
    unsafe {
        let chunk = widened(chunk);
        match *header(chunk) {
            size @ ..INNER => (chunk, size),
            word => {
                let outer = chunk.sub(word - INNER);
                (outer, *header(outer))
            }
        }
    }
}

/// A free chunk's first word: the next one in its list.
type Link = Option<NonNull<u8>>;

/// The small chunks that a context can hand out without a new block.
///
/// # Invariants
///
/// The room, and each chunk on a list, lie in live blocks and are used by nobody else. The room is
/// aligned to the grain. A chunk on a list has that list's size, and starts with a link.
pub(super) struct Chunks {
    /// The part of the newest block that has not been carved.
    room: Cell<NonNull<[u8]>>,
    lists: [Cell<Link>; LISTS],
}

impl Chunks {
    /// No chunks and no room.
    pub(super) fn new() -> Self {
        Self {
            room: Cell::new(NonNull::slice_from_raw_parts(
                NonNull::<u64>::dangling().cast(),
                0,
            )),
            lists: Default::default(),
        }
    }

    /// A chunk for a request of `size` bytes, at most [`MAX_SMALL`]: a free one, or else a new one if
    /// there is room.
    #[inline]
    pub(super) fn take(&self, size: usize) -> Option<NonNull<u8>> {
        let index = list_for(size);
        let Some(chunk) = self.lists[index].get() else {
            return self.carve(GRAIN << index);
        };
        // SAFETY: by the invariant a listed chunk is live and starts with a link.
        self.lists[index].set(unsafe { chunk.cast::<Link>().read() });
        Some(chunk)
    }

    /// Puts `chunk` on its free list.
    ///
    /// # Safety
    ///
    /// It came from this value since the last [`Self::start_over`], has `size`, and is no longer used.
    /// It has its block's provenance, since its next user may ask for more of it.
    #[inline]
    pub(super) unsafe fn give(&self, chunk: NonNull<u8>, size: usize) {
        let index = (size.trailing_zeros() - GRAIN.ilog2()) as usize;
        // SAFETY: such a chunk has the size of one of the lists. The caller gives it up, and it is
        // aligned to the grain and at least that long.
        unsafe {
            let next = self.lists.get_unchecked(index).replace(Some(chunk));
            chunk.cast::<Link>().write(next);
        }
    }

    /// Forgets every chunk, and carves from `room`.
    ///
    /// # Safety
    ///
    /// `room` is aligned to the grain, and is this value's until the next call.
    pub(super) unsafe fn start_over(&self, room: NonNull<[u8]>) {
        self.lists.iter().for_each(|list| list.set(None));
        self.room.set(room);
    }

    /// Carves from `room` from now on. What is left of the old room goes to the free lists.
    ///
    /// # Safety
    ///
    /// As for [`Self::start_over`].
    pub(super) unsafe fn add_room(&self, room: NonNull<[u8]>) {
        for size in (0..LISTS).rev().map(|list| GRAIN << list) {
            while let Some(chunk) = self.carve(size) {
                // SAFETY: the chunk was just carved with this size, and nothing else has it.
                unsafe { self.give(chunk, size) };
            }
        }
        self.room.set(room);
    }

    /// The bytes of the room and of the free chunks, headers included. It walks the lists.
    pub(super) fn free_bytes(&self) -> usize {
        let lists = self.lists.iter().enumerate().map(|(index, list)| {
            // SAFETY: by the invariant a listed chunk is live and starts with a link.
            let next = |chunk: &NonNull<u8>| unsafe { chunk.cast::<Link>().read() };
            core::iter::successors(list.get(), next).count() * (GRAIN + (GRAIN << index))
        });
        self.room.get().len() + lists.sum::<usize>()
    }

    /// A new chunk of `size`, a multiple of the grain, if there is room.
    #[inline]
    fn carve(&self, size: usize) -> Option<NonNull<u8>> {
        let room = self.room.get();
        let left = room.len().checked_sub(GRAIN + size)?;
        // SAFETY: by the invariant the room is live, unused and aligned. It was just checked to hold
        // the header and the chunk.
        unsafe {
            let chunk = room.cast::<u8>().add(GRAIN);
            (self.room).set(NonNull::slice_from_raw_parts(chunk.add(size), left));
            header(chunk).write(size);
            Some(chunk)
        }
    }
}
