//! The `Allocator` traits, for a set of domains.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::{Domains, Placed};
use crate::core::allocator::{Blocks, impl_allocator};
use crate::platform::Platform;

/// Implements [`Blocks`] and the traits for a type of this module, by way of its `GlobalAlloc`.
macro_rules! over_global {
    ($type:ty) => {
        // SAFETY: blocks lie outside the `Domains` value, and a set never frees one in use, so they
        // stay valid when it is moved or dropped. Every `Placed` of a set frees to the same heaps.
        // A block of size 0 is a dangling pointer that the set never sees.
        unsafe impl<P: Platform, const N: usize, const CPUS: usize> Blocks for $type {
            #[inline]
            fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
                // SAFETY: `GlobalAlloc` requires a size above 0, and the first arm takes 0.
                let start = unsafe {
                    match (layout.size(), zeroed) {
                        (0, _) => ptr::without_provenance_mut(layout.align()),
                        (_, false) => self.alloc(layout),
                        (_, true) => self.alloc_zeroed(layout),
                    }
                };
                NonNull::new(ptr::slice_from_raw_parts_mut(start, layout.size()))
            }

            #[inline]
            unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
                if layout.size() > 0 {
                    // SAFETY: `Allocator::deallocate` requires a live block of this layout that is
                    // not used again. One that is not empty came from `GlobalAlloc`.
                    unsafe { self.dealloc(block.as_ptr(), layout) }
                }
            }

            unsafe fn resize_block(
                &self,
                block: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Option<NonNull<[u8]>> {
                let kept = old.size().min(new.size());
                // SAFETY: `grow` and `shrink` require a live block with the layout `old`, which the
                // caller gives up on success. `realloc` gets only sizes above 0, and `new` is a
                // valid layout. Otherwise `moved` is a separate block, and both have at least
                // `kept` bytes.
                unsafe {
                    if kept > 0 && old.align() == new.align() {
                        let start = self.realloc(block.as_ptr(), old, new.size());
                        return NonNull::new(ptr::slice_from_raw_parts_mut(start, new.size()));
                    }
                    let moved = self.allocate_block(new, false)?;
                    moved.cast::<u8>().copy_from_nonoverlapping(block, kept);
                    self.deallocate_block(block, old);
                    Some(moved)
                }
            }
        }

        impl_allocator!([P: Platform, const N: usize, const CPUS: usize] $type);
    };
}

over_global!(Domains<P, N, CPUS>);
over_global!(Placed<'_, P, N, CPUS>);
