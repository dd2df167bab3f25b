//! The `Allocator` trait, from two versions of `allocator-api2` and from nightly Rust.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::HeapOn;
use super::route::Route;
use crate::debug;
use crate::extent::Source;
use crate::platform::Platform;
use crate::zone::AllocFlags;

/// The bytes that may be used in a block of `layout`.
#[inline]
fn usable_size(layout: Layout) -> usize {
    if debug::ON || layout.size() == 0 {
        layout.size()
    } else {
        Route::of_inline(layout).size()
    }
}

/// `Allocator` without its error type, so that one implementation serves all three traits.
///
/// # Safety
///
/// As for `Allocator`.
pub(crate) unsafe trait Blocks {
    /// `allocate` or `allocate_zeroed`.
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>>;

    /// `deallocate`.
    ///
    /// # Safety
    ///
    /// As there.
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout);

    /// `grow` or `shrink`.
    ///
    /// # Safety
    ///
    /// As there.
    unsafe fn resize_block(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<[u8]>>;
}

/// Implements each enabled `Allocator` trait for a type that implements [`Blocks`].
macro_rules! impl_allocator {
    ([$($generics:tt)*] $type:ty) => {
        #[cfg(feature = "allocator-api2")]
        $crate::heap::allocator::impl_allocator!(@one [allocator_api2] [$($generics)*] $type);
        #[cfg(feature = "allocator-api2-v02")]
        $crate::heap::allocator::impl_allocator!(@one [allocator_api2_v02] [$($generics)*] $type);
        #[cfg(feature = "nightly")]
        $crate::heap::allocator::impl_allocator!(@one [core] [$($generics)*] $type);
    };
    (@one [$krate:ident] [$($generics:tt)*] $type:ty) => {
        const _: () = {
            use core::alloc::Layout;
            use core::ptr::NonNull;
            use $krate::alloc::{AllocError, Allocator};
            use $crate::heap::allocator::Blocks;

            /// What each method returns.
            type Allocated = Result<NonNull<[u8]>, AllocError>;

            // SAFETY: `Blocks` makes the same promises.
            unsafe impl<$($generics)*> Allocator for $type {
                #[inline]
                fn allocate(&self, layout: Layout) -> Allocated {
                    self.allocate_block(layout, false).ok_or(AllocError)
                }

                #[inline]
                fn allocate_zeroed(&self, layout: Layout) -> Allocated {
                    self.allocate_block(layout, true).ok_or(AllocError)
                }

                #[inline]
                unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
                    // SAFETY: the contract is the same.
                    unsafe { self.deallocate_block(block, layout) }
                }

                #[inline]
                unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
                    // SAFETY: the contract is the same.
                    unsafe { self.resize_block(block, old, new) }.ok_or(AllocError)
                }

                unsafe fn grow_zeroed(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
                    // SAFETY: the contract is the same, and the grown block has its whole length.
                    unsafe {
                        let grown = self.resize_block(block, old, new).ok_or(AllocError)?;
                        grown.cast::<u8>().add(old.size()).write_bytes(0, grown.len() - old.size());
                        Ok(grown)
                    }
                }

                #[inline]
                unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
                    // SAFETY: the contract is the same.
                    unsafe { self.resize_block(block, old, new) }.ok_or(AllocError)
                }
            }
        };
    };
}
pub(crate) use impl_allocator;

// SAFETY: blocks come from `GlobalAlloc`, lie outside the heap's value, and may be freed with any
// size up to the usable one. A block of size 0 is a dangling pointer that the heap never sees.
unsafe impl<P: Platform, S: Source, const CPUS: usize> Blocks for HeapOn<P, S, CPUS> {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        let size = usable_size(layout);
        let usable = Layout::from_size_align(size, layout.align()).ok()?;
        // SAFETY: a layout that reaches the heap is not empty.
        let start = unsafe {
            match (size, zeroed) {
                (0, _) => ptr::without_provenance_mut(layout.align()),
                (_, false) => self.alloc(layout),
                (_, true) => self.alloc_zeroed(usable),
            }
        };
        NonNull::new(ptr::slice_from_raw_parts_mut(start, size))
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: by the caller's promise.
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
        // SAFETY: by the caller's promise; both blocks have at least `kept` bytes.
        unsafe {
            if kept > 0 && block.addr().get().is_multiple_of(new.align()) {
                let start = self.realloc_now(block, old, new, AllocFlags::empty())?;
                return Some(NonNull::slice_from_raw_parts(start, usable_size(new)));
            }
            let moved = self.allocate_block(new, false)?;
            moved.cast::<u8>().copy_from_nonoverlapping(block, kept);
            self.deallocate_block(block, old);
            Some(moved)
        }
    }
}

impl_allocator!([P: Platform, S: Source, const CPUS: usize] HeapOn<P, S, CPUS>);
