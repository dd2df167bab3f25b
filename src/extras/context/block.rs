//! Blocks: what a context takes from the heap.
//!
//! A pointer that comes back from a caller may have provenance only for the bytes that were asked
//! for, as a `Box`'s does. But the context needs the header before those bytes, and the rest of the
//! chunk for its next user. Searching for the block would make a free slow. So each block's
//! provenance is exposed when the heap gives it, and [`rejoin`] recovers it from the address.
//! Neither step costs an instruction.

use super::chunk::{Class, GRAIN, Header};
use super::error::ContextError;
use super::list::Links;
use super::node::Node;
use crate::HeapRef;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

/// The header at the start of every block, except a context's first, which starts with its
/// [`Node`].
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
    /// Takes a new block for small chunks to share, and carves a chunk of `class` from it.
    #[cold]
    pub(super) fn refill(&self, class: Class) -> Result<NonNull<u8>, ContextError> {
        let needed = size_of::<Block>() + class.footprint();
        let mut wanted = self.next_block.get();
        while wanted < needed {
            wanted *= 2;
        }
        // SAFETY: `largest` asks for at least `needed` bytes, which is not zero.
        let attempt = |size| unsafe { acquire(self.heap, Some(self), size) };
        let memory = largest(wanted, needed, attempt)?;
        self.grow_from(memory.len());
        // SAFETY: the block was just acquired for this context, and has at least `needed` bytes, so
        // it holds a header. The header's size is a multiple of the grain, so the rest is aligned.
        // The block stays until a reset, which clears the chunks first.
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
        // SAFETY: the size includes the headers, so it is not zero.
        let memory = unsafe { acquire(self.heap, Some(self), large_block_size(size)?) }?;
        // SAFETY: the block was just acquired for this context. `large_block_size` made room for
        // the block's header and the chunk's, which end at `LARGE_OFFSET`, a multiple of the grain.
        unsafe {
            let chunk = self.adopt(memory).add(LARGE_OFFSET);
            Header::Large.write(chunk);
            Ok(chunk)
        }
    }

    /// Gives a large chunk's block back.
    ///
    /// # Safety
    /// `chunk` is a live large chunk of this context, has its block's provenance, and is not used
    /// again.
    pub(super) unsafe fn free_large(&self, chunk: NonNull<u8>) {
        // SAFETY: the caller gives up a live large chunk of this context. Such a chunk lies
        // `LARGE_OFFSET` into a block that is in this context's list and holds nothing else.
        unsafe {
            let memory = self.disown(chunk.sub(LARGE_OFFSET).cast());
            self.refund(memory.len());
            release(self.heap, memory);
        }
    }

    /// Has the heap resize a large chunk's block, in place if it can.
    ///
    /// # Safety
    /// `chunk` is a live large chunk of this context, and has its block's provenance. On success,
    /// only the result is used.
    pub(super) unsafe fn resize_large(
        &self,
        chunk: NonNull<u8>,
        size: usize,
    ) -> Result<NonNull<u8>, ContextError> {
        let needed = large_block_size(size)?;
        // SAFETY: the caller promises that `chunk` is a live large chunk.
        let old_size = unsafe { large_size(chunk) } + LARGE_OFFSET;
        let growth = needed.saturating_sub(old_size);
        self.charge(growth)?;
        // SAFETY: the caller promises a live large chunk of this context, so its block is listed
        // and came from this heap with `layout(old)`. `large_block_size` checked that `needed`
        // makes a valid layout and holds both headers. The block is out of the list while it may
        // move, and the chunk's header moves with it.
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

    /// Gives back every block but the first. The caller must refund their bytes itself.
    ///
    /// # Safety
    /// Nothing in those blocks is used again.
    pub(super) unsafe fn release_blocks(&self) {
        while let Some(block) = self.blocks.first() {
            // SAFETY: the block heads the list, so it came from this heap. The caller promises that
            // nothing in it is used again.
            unsafe { release(self.heap, self.disown(block)) };
        }
    }

    /// The number of this context's blocks, and their bytes.
    pub(super) fn count_blocks(&self) -> (usize, usize) {
        // SAFETY: by the invariant of `List` its members are live. Nothing frees one during this
        // walk.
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
    /// `memory` is a whole block that this context's heap gave it. It has room for a header, and is
    /// in no list.
    unsafe fn adopt(&self, memory: NonNull<[u8]>) -> NonNull<u8> {
        let (links, size) = (Links::new(), memory.len());
        // SAFETY: the caller promises that `memory` is an unlisted block of this context with room
        // for a header, and blocks are aligned to the grain. A block is taken out of the list
        // before it moves or is freed.
        unsafe {
            memory.cast().write(Block { links, size });
            self.blocks.push(memory.cast());
        }
        memory.cast()
    }

    /// Takes `block` out of this context's list, and returns its memory.
    ///
    /// # Safety
    /// `block` is in this context's list.
    unsafe fn disown(&self, block: NonNull<Block>) -> NonNull<[u8]> {
        // SAFETY: the caller promises that `block` is in this list, so it is live and has a header.
        unsafe {
            self.blocks.remove(block);
            NonNull::slice_from_raw_parts(block.cast(), block.as_ref().size)
        }
    }
}

/// The bytes that a large chunk offers.
///
/// # Safety
/// `chunk` is a live large chunk, and has its block's provenance.
pub(super) unsafe fn large_size(chunk: NonNull<u8>) -> usize {
    // SAFETY: the caller promises a live large chunk with its block's provenance. The block's
    // header is `LARGE_OFFSET` bytes before it.
    unsafe { chunk.sub(LARGE_OFFSET).cast::<Block>().as_ref() }.size - LARGE_OFFSET
}

/// The size of the block for a large chunk of `size` bytes, checked to make a valid layout.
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

/// Takes a block of `size` bytes from `heap`, and charges it to `payer`.
///
/// # Safety
/// `size` is not zero.
#[inline(always)]
pub(super) unsafe fn acquire<H: HeapRef>(
    heap: H,
    payer: Option<&Node<H>>,
    size: usize,
) -> Result<NonNull<[u8]>, ContextError> {
    let layout = Layout::from_size_align(size, GRAIN).map_err(|_| ContextError::TooLarge)?;
    payer.map_or(Ok(()), |payer| payer.charge(size))?;
    // SAFETY: the caller promises that the size is not zero.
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
    // SAFETY: `pointer` has the address of `chunk`, which is not null.
    unsafe { NonNull::new_unchecked(pointer) }
}

/// Gives `memory` back to `heap`.
///
/// # Safety
/// `memory` is a whole block that `heap` gave a context, and is not used again.
pub(super) unsafe fn release<H: HeapRef>(heap: H, memory: NonNull<[u8]>) {
    // SAFETY: the caller gives up a whole block of this heap, and `layout` is what it was allocated
    // with.
    unsafe { heap.heap().dealloc(memory.cast().as_ptr(), layout(memory)) }
}

/// The layout that `memory` was allocated with.
///
/// # Safety
/// `memory` is a whole block that a heap gave a context.
unsafe fn layout(memory: NonNull<[u8]>) -> Layout {
    // SAFETY: the caller promises a whole block, and `acquire` or `large_block_size` checked this
    // layout before it was allocated.
    unsafe { Layout::from_size_align_unchecked(memory.len(), GRAIN) }
}
