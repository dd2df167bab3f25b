//! Blocks: what a context takes from the heap.
//!
//! A pointer that comes back from a caller may cover only the bytes that were asked for, as that of
//! a `Box` does. The context needs the header before them, and the rest of the chunk for its next
//! user. Searching for the block would make a free slow, so each block's provenance is exposed when
//! the heap gives it, and [`rejoin`] takes it up again by address. Neither is an instruction.

use super::chunk::{Class, GRAIN, Header};
use super::error::ContextError;
use super::list::Links;
use super::node::Node;
use crate::HeapRef;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

/// The start of every block but a context's first.
#[repr(C, align(8))]
pub(super) struct Block {
    /// The place among the context's blocks.
    links: Links<Self>,
    /// The whole block's size.
    size: usize,
}

impl AsRef<Links<Self>> for Block {
    fn as_ref(&self) -> &Links<Self> {
        &self.links
    }
}

/// How far into its block a large chunk starts.
const LARGE_OFFSET: usize = size_of::<Block>() + GRAIN;

impl<H: HeapRef> Node<H> {
    /// Takes a new shared block, and from it a chunk of `class`.
    #[cold]
    pub(super) fn refill(&self, class: Class) -> Result<NonNull<u8>, ContextError> {
        let needed = size_of::<Block>() + class.footprint();
        let mut wanted = self.next_block.get();
        while wanted < needed {
            wanted *= 2;
        }
        let memory = largest(wanted, needed, |size| acquire(self.heap, Some(self), size))?;
        self.grow_from(memory.len());
        // SAFETY: the block is new. What follows its header is aligned, and is the chunks' until
        // a reset.
        unsafe {
            let start = self.adopt(memory).add(size_of::<Block>());
            let len = memory.len() - size_of::<Block>();
            self.chunks
                .add_room(NonNull::slice_from_raw_parts(start, len));
        }
        let chunk = self.chunks.take(class);
        chunk.ok_or(ContextError::OutOfMemory { needed })
    }

    /// A chunk of `size` bytes in a block of its own.
    pub(super) fn alloc_large(&self, size: usize) -> Result<NonNull<u8>, ContextError> {
        let memory = acquire(self.heap, Some(self), large_block_size(size)?)?;
        // SAFETY: the block is new, and has room for both headers.
        unsafe {
            let chunk = self.adopt(memory).add(LARGE_OFFSET);
            Header::Large.write(chunk);
            Ok(chunk)
        }
    }

    /// Gives a large chunk's block back.
    ///
    /// # Safety
    /// `chunk` is a live large chunk of this context, and is not used again.
    pub(super) unsafe fn free_large(&self, chunk: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe {
            let memory = self.disown(chunk.sub(LARGE_OFFSET).cast());
            self.refund(memory.len());
            release(self.heap, memory);
        }
    }

    /// Has the heap resize a large chunk's block, in place if it can.
    ///
    /// # Safety
    /// `chunk` is a live large chunk of this context. On success, only the result is used.
    pub(super) unsafe fn resize_large(
        &self,
        chunk: NonNull<u8>,
        size: usize,
    ) -> Result<NonNull<u8>, ContextError> {
        let needed = large_block_size(size)?;
        // SAFETY: the caller's promise.
        let old_size = unsafe { large_size(chunk) } + LARGE_OFFSET;
        let growth = needed.saturating_sub(old_size);
        self.charge(growth)?;
        // SAFETY: the block is this context's and has this layout, and `needed` makes a valid one.
        // It is out of the list while it may move. The chunk's header moves with it.
        unsafe {
            let old = self.disown(chunk.sub(LARGE_OFFSET).cast());
            let moved = self
                .heap
                .heap()
                .realloc(old.cast().as_ptr(), layout(old), needed);
            let new = NonNull::new(moved).map(|new| exposed(new, needed));
            let kept = new.unwrap_or(old);
            let chunk = self.adopt(kept).add(LARGE_OFFSET);
            self.refund(old_size + growth - kept.len());
            if new.is_none() && growth > 0 {
                return Err(ContextError::OutOfMemory { needed });
            }
            Ok(chunk)
        }
    }

    /// Gives back every block but the first. The caller keeps the accounts.
    ///
    /// # Safety
    /// Nothing in those blocks is used again.
    pub(super) unsafe fn release_blocks(&self) {
        while let Some(block) = self.blocks.first() {
            // SAFETY: the block is in the list, and the caller's promise.
            unsafe { release(self.heap, self.disown(block)) };
        }
    }

    /// The number of this context's blocks, and their bytes.
    pub(super) fn count_blocks(&self) -> (usize, usize) {
        // SAFETY: blocks in the list are live.
        let get = |block: NonNull<Block>| unsafe { block.as_ref() };
        let first = self.blocks.first().map(get);
        core::iter::successors(first, |block| block.links.next().map(get))
            .fold((1, self.config.first_block), |(count, bytes), block| {
                (count + 1, bytes + block.size)
            })
    }

    /// Makes `memory` one of this context's blocks, and returns its start.
    ///
    /// # Safety
    /// It came from [`acquire`] for this context, holds a header, and is in no list.
    unsafe fn adopt(&self, memory: NonNull<[u8]>) -> NonNull<u8> {
        let (links, size) = (Links::new(), memory.len());
        // SAFETY: the caller's promise.
        unsafe {
            memory.cast().write(Block { links, size });
            self.blocks.push(memory.cast());
        }
        memory.cast()
    }

    /// Takes `block` out of this context's list, and returns its memory.
    ///
    /// # Safety
    /// It is in that list.
    unsafe fn disown(&self, block: NonNull<Block>) -> NonNull<[u8]> {
        // SAFETY: the caller's promise.
        unsafe {
            self.blocks.remove(block);
            NonNull::slice_from_raw_parts(block.cast(), block.as_ref().size)
        }
    }
}

/// The bytes that a large chunk offers.
///
/// # Safety
/// `chunk` is a live large chunk.
pub(super) unsafe fn large_size(chunk: NonNull<u8>) -> usize {
    // SAFETY: the caller's promise.
    unsafe { chunk.sub(LARGE_OFFSET).cast::<Block>().as_ref() }.size - LARGE_OFFSET
}

/// The size of the block for a large chunk of `size` bytes. It makes a valid layout.
fn large_block_size(size: usize) -> Result<usize, ContextError> {
    let layout = Layout::from_size_align(size.saturating_add(LARGE_OFFSET), GRAIN);
    Ok(layout.map_err(|_| ContextError::TooLarge)?.size())
}

/// Tries for a block of `wanted` bytes, then of half as many, and so on down to `needed`.
#[inline(always)]
pub(super) fn largest(
    mut wanted: usize,
    needed: usize,
    attempt: impl Fn(usize) -> Result<NonNull<[u8]>, ContextError>,
) -> Result<NonNull<[u8]>, ContextError> {
    loop {
        match attempt(wanted) {
            Err(_) if wanted > needed => wanted = needed.max(wanted / 2),
            result => return result,
        }
    }
}

/// Takes `size` bytes, which is not zero, from `heap` and charges them to `payer`.
#[inline(always)]
pub(super) fn acquire<H: HeapRef>(
    heap: H,
    payer: Option<&Node<H>>,
    size: usize,
) -> Result<NonNull<[u8]>, ContextError> {
    let layout = Layout::from_size_align(size, GRAIN).map_err(|_| ContextError::TooLarge)?;
    payer.map_or(Ok(()), |payer| payer.charge(size))?;
    // SAFETY: every block holds a header, so the size is not zero.
    let Some(start) = NonNull::new(unsafe { heap.heap().alloc(layout) }) else {
        if let Some(payer) = payer {
            payer.refund(size);
        }
        return Err(ContextError::OutOfMemory { needed: size });
    };
    Ok(exposed(start, size))
}

/// The block of `size` bytes that the heap gave at `start`, with its provenance exposed.
fn exposed(start: NonNull<u8>, size: usize) -> NonNull<[u8]> {
    start.as_ptr().expose_provenance();
    NonNull::slice_from_raw_parts(start, size)
}

/// A pointer to the caller's `chunk` that has the provenance of its whole block.
#[inline(always)]
pub(super) fn rejoin(chunk: NonNull<u8>) -> NonNull<u8> {
    let pointer = ptr::with_exposed_provenance_mut(chunk.addr().get());
    // SAFETY: it has the address of a pointer that is not null.
    unsafe { NonNull::new_unchecked(pointer) }
}

/// Gives `memory` back to `heap`.
///
/// # Safety
/// It is a block of that heap, and is not used again.
pub(super) unsafe fn release<H: HeapRef>(heap: H, memory: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    unsafe { heap.heap().dealloc(memory.cast().as_ptr(), layout(memory)) }
}

/// The layout that `memory` was allocated with.
///
/// # Safety
/// It is a block.
unsafe fn layout(memory: NonNull<[u8]>) -> Layout {
    // SAFETY: the layout was checked when the block was allocated.
    unsafe { Layout::from_size_align_unchecked(memory.len(), GRAIN) }
}
