//! Allocating, resizing and freeing a context's chunks.

use super::chunk::{Class, GRAIN, Header, MAX_SMALL};
use super::{Context, ContextError, block};
use crate::HeapRef;
use core::alloc::Layout;
use core::ptr::NonNull;

impl<H: HeapRef> Context<H> {
    /// Allocates a chunk, which lives until it is freed or the context is reset or dropped.
    ///
    /// Any alignment works, and so does a size of zero.
    ///
    /// # Errors
    /// The heap is exhausted, a limit would be exceeded, or the layout is too large.
    #[inline]
    pub fn alloc(&self, layout: Layout) -> Result<NonNull<u8>, ContextError> {
        if layout.align() <= GRAIN
            && let Some(class) = Class::of(layout.size())
            && let Some(chunk) = self.node().chunks.take(class)
        {
            return Ok(chunk);
        }
        self.alloc_slow(layout)
    }

    /// As [`alloc`](Self::alloc), with `layout.size()` bytes set to zero.
    ///
    /// # Errors
    /// Those of [`alloc`](Self::alloc).
    #[inline]
    pub fn alloc_zeroed(&self, layout: Layout) -> Result<NonNull<u8>, ContextError> {
        let chunk = self.alloc(layout)?;
        // SAFETY: the chunk was just allocated with at least `layout.size()` bytes.
        unsafe { chunk.write_bytes(0, layout.size()) };
        Ok(chunk)
    }

    /// Frees a chunk early. A small one waits for the next request of its class, and a large one
    /// goes back to the heap.
    ///
    /// # Safety
    /// `chunk` has an address that this context returned, and has not been freed by any means.
    /// It is not used again.
    #[inline]
    pub unsafe fn free(&self, chunk: NonNull<u8>) {
        let chunk = block::rejoin(chunk);
        // SAFETY: the caller gives up a live chunk of this context, so it has a header that names
        // its class. `rejoin` gave it its block's provenance.
        unsafe {
            match Header::read(chunk) {
                Header::Small(class) => self.node().chunks.give(chunk, class),
                _ => self.free_slow(chunk),
            }
        }
    }

    /// Makes a chunk fit `layout`, moving it if need be. Its bytes are kept, up to the new size.
    ///
    /// Shrinking without a stricter alignment never fails.
    ///
    /// # Errors
    /// Those of [`alloc`](Self::alloc). The chunk is then as it was.
    ///
    /// # Safety
    /// As for [`free`](Self::free), except that `chunk` stays valid on an error.
    #[inline]
    pub unsafe fn realloc(
        &self,
        chunk: NonNull<u8>,
        layout: Layout,
    ) -> Result<NonNull<u8>, ContextError> {
        let chunk = block::rejoin(chunk);
        // SAFETY: the caller promises a live chunk of this context, so it has a header. `rejoin`
        // gave it its block's provenance.
        let (header, usable) = unsafe { (Header::read(chunk), self.usable_size(chunk)) };
        if matches!(header, Header::Large) && layout.align() <= GRAIN {
            // SAFETY: the caller promises a live chunk of this context, and gives it up on success.
            // Its header says that it is large.
            return unsafe { self.node().resize_large(chunk, layout.size()) };
        }
        let fits = layout.size() <= usable && chunk.addr().get() & (layout.align() - 1) == 0;
        // A chunk that already fits is moved only if that frees over 8 KiB and over half of it.
        if fits && usable - layout.size() <= MAX_SMALL.max(usable / 2) {
            return Ok(chunk);
        }
        let new = match self.alloc(layout) {
            Err(_) if fits => return Ok(chunk),
            result => result?,
        };
        // SAFETY: `new` was just allocated while `chunk` was live, so they do not overlap, and each
        // has at least the bytes that are copied. The caller gives up `chunk` on success.
        unsafe {
            new.copy_from_nonoverlapping(chunk, usable.min(layout.size()));
            self.free(chunk);
        }
        Ok(new)
    }

    /// The bytes that a chunk offers: at least those that were asked for.
    ///
    /// # Safety
    /// `chunk` has an address that this context returned, and has not been freed by any means.
    #[inline]
    pub unsafe fn usable_size(&self, chunk: NonNull<u8>) -> usize {
        let chunk = block::rejoin(chunk);
        // SAFETY: the caller promises a live chunk of this context, and `rejoin` gave it its
        // block's provenance. `outer` is that chunk or contains it, and is large if it has no
        // class.
        unsafe {
            let (outer, class) = outermost(chunk);
            let size = class.map_or_else(|| block::large_size(outer), Class::size);
            size - chunk.offset_from_unsigned(outer)
        }
    }

    /// Serves a request that needs a block or padding.
    #[cold]
    fn alloc_slow(&self, layout: Layout) -> Result<NonNull<u8>, ContextError> {
        let node = self.node();
        // This cannot overflow, since a `Layout` keeps its size, rounded up to its alignment,
        // within `isize::MAX`.
        let size = layout.size() + layout.align().saturating_sub(GRAIN);
        let outer = match Class::of(size) {
            Some(class) => match node.chunks.take(class) {
                Some(chunk) => chunk,
                None => node.refill(class)?,
            },
            None => node.alloc_large(size)?,
        };
        let distance = outer.addr().get().wrapping_neg() & (layout.align() - 1);
        if distance == 0 {
            return Ok(outer);
        }
        // SAFETY: `outer` is aligned to the grain, so `distance` is a multiple of the grain that is
        // at most the padding added above. It is not 0, so the inner chunk's header lies in
        // `outer`, which was just allocated.
        unsafe {
            let chunk = outer.add(distance);
            Header::Inside(distance).write(chunk);
            Ok(chunk)
        }
    }

    /// Frees a chunk that is large or padded.
    ///
    /// # Safety
    /// As for [`Self::free`], and `chunk` has its block's provenance.
    #[cold]
    unsafe fn free_slow(&self, chunk: NonNull<u8>) {
        // SAFETY: the caller gives up a live chunk of this context, with its block's provenance. An
        // outer chunk holds only that one, so it is given up too.
        unsafe {
            match outermost(chunk) {
                (outer, Some(class)) => self.node().chunks.give(outer, class),
                (outer, None) => self.node().free_large(outer),
            }
        }
    }
}

/// The outer chunk that contains `chunk` if that was padded for alignment, and otherwise `chunk`
/// itself. The second result is its class, or `None` if it is large.
///
/// # Safety
/// `chunk` is live, and has its block's provenance.
#[inline]
unsafe fn outermost(mut chunk: NonNull<u8>) -> (NonNull<u8>, Option<Class>) {
    loop {
        // SAFETY: the caller promises a live chunk, which has a header, with its block's
        // provenance. `Inside` gives the distance back to an outer chunk, which is live for as long
        // as the inner one.
        unsafe {
            match Header::read(chunk) {
                Header::Small(class) => return (chunk, Some(class)),
                Header::Large => return (chunk, None),
                Header::Inside(distance) => chunk = chunk.sub(distance),
            }
        }
    }
}
