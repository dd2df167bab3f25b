//! The `Allocator` traits, for a set of domains.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::{Domains, Placed};
use crate::heap::allocator::{Blocks, impl_allocator};
use crate::platform::Platform;

/// Implements [`Blocks`] and the traits for a type of this module, by way of its `GlobalAlloc`.
macro_rules! over_global {
    ($type:ty) => {
        // SAFETY: blocks lie outside the set's value, which never frees one in use, and any handle
        // on the set can free them. A block of size 0 is a dangling pointer that the set never sees.
        unsafe impl<P: Platform, const N: usize, const CPUS: usize> Blocks for $type {
            #[inline]
            fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
                // SAFETY: a layout that reaches the set is not empty.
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
                    // SAFETY: the caller gives up a live block of this layout.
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
                // SAFETY: the caller gives up a live block of `old`, and both blocks have at least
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
