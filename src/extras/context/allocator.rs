//! The `Allocator` traits, for references to contexts.
//!
//! Only references implement them. The owner of a context can reset it, which would free blocks
//! that the trait promises are still valid.

use super::{Child, Context};
use crate::HeapRef;
use crate::core::allocator::{Blocks, impl_allocator};
use core::alloc::Layout;
use core::ptr::{self, NonNull};

/// A shared reference to a context.
trait Lends {
    /// The context's heap.
    type Heap: HeapRef;

    /// The context.
    fn context(&self) -> &Context<Self::Heap>;
}

impl<H: HeapRef> Lends for &Context<H> {
    type Heap = H;

    #[inline]
    fn context(&self) -> &Context<H> {
        self
    }
}

impl<H: HeapRef> Lends for &Child<'_, H> {
    type Heap = H;

    #[inline]
    fn context(&self) -> &Context<H> {
        self
    }
}

// SAFETY: a block is a chunk, which lasts until a reset or drop. Neither can happen while the
// context is borrowed, and every copy of the reference leads to the same context. A block of size 0
// is a dangling pointer that the context never sees.
unsafe impl<L: Lends> Blocks for L {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        let start = match (layout.size(), zeroed) {
            (0, _) => NonNull::new(ptr::without_provenance_mut(layout.align())),
            (_, false) => self.context().alloc(layout).ok(),
            (_, true) => self.context().alloc_zeroed(layout).ok(),
        };
        Some(NonNull::slice_from_raw_parts(start?, layout.size()))
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: `Allocator::deallocate` requires a live block of this allocator that is not
            // used again. One that is not empty is a chunk of the context.
            unsafe { self.context().free(block) }
        }
    }

    unsafe fn resize_block(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<[u8]>> {
        // SAFETY: `grow` and `shrink` require a live block of this allocator with the layout `old`,
        // which the caller gives up on success. One that is not empty is a chunk of the context. If
        // either size is 0, there are no bytes to copy.
        unsafe {
            if old.size() == 0 || new.size() == 0 {
                let fresh = self.allocate_block(new, false)?;
                self.deallocate_block(block, old);
                return Some(fresh);
            }
            let start = self.context().realloc(block, new).ok()?;
            Some(NonNull::slice_from_raw_parts(start, new.size()))
        }
    }
}

impl_allocator!([H: HeapRef] &Context<H>);
impl_allocator!([H: HeapRef] &Child<'_, H>);
