//! The `Allocator` trait, from two versions of `allocator-api2` and from nightly Rust.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::{BareHeap, HeapOn, bare_len, block_len};
use crate::core::debug;
use crate::core::source::Source;
use crate::core::zone::AllocFlags;
use crate::platform::Platform;

/// A heap whose blocks are those of [`GlobalAlloc`], which gives it [`Blocks`].
///
/// # Safety
///
/// Blocks lie outside the heap's value. Each has [`usable_for`](Self::usable_for) its layout, and may
/// be freed or resized with any size up to that.
pub(super) unsafe trait LayoutHeap: GlobalAlloc {
    /// The bytes that may be used in a block of `layout`, which is not empty.
    fn usable_for(layout: Layout) -> usize;

    /// [`GlobalAlloc::realloc`], to a layout that may have another alignment.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`], and the block has the alignment of `new`.
    unsafe fn resize_to(&self, block: NonNull<u8>, old: Layout, new: Layout)
    -> Option<NonNull<u8>>;
}

// SAFETY: every size up to a block's length has that length, and blocks are in regions. With `debug`, only
// the size that was asked for is usable.
unsafe impl<P: Platform, S: Source, const CPUS: usize> LayoutHeap for HeapOn<P, S, CPUS> {
    #[inline]
    fn usable_for(layout: Layout) -> usize {
        if debug::ON {
            layout.size()
        } else {
            block_len(layout.size())
        }
    }

    #[inline(always)]
    unsafe fn resize_to(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller owns a live block of `old` that has the alignment of `new`.
        unsafe { self.realloc_now(block, old, new, AllocFlags::empty()) }
    }
}

// SAFETY: every size up to a block's length has that length, and blocks are in regions.
unsafe impl<P: Platform, S: Source> LayoutHeap for BareHeap<P, S> {
    fn usable_for(layout: Layout) -> usize {
        bare_len(layout.size())
    }

    unsafe fn resize_to(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller owns a live block of `old` that has the alignment of `new`.
        unsafe { self.resize(block, old, new) }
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
    /// `block` is a live block of this allocator that `layout` fits, and is not used again.
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout);

    /// `grow` or `shrink`.
    ///
    /// # Safety
    ///
    /// `block` is a live block of this allocator that `old` fits. Unless this fails, only the
    /// result is used afterwards.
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
        $crate::core::allocator::impl_allocator!(@one [allocator_api2] [$($generics)*] $type);
        #[cfg(feature = "allocator-api2-v02")]
        $crate::core::allocator::impl_allocator!(@one [allocator_api2_v02] [$($generics)*] $type);
        #[cfg(feature = "nightly")]
        $crate::core::allocator::impl_allocator!(@one [core] [$($generics)*] $type);
    };
    (@one [$krate:ident] [$($generics:tt)*] $type:ty) => {
        const _: () = {
            use core::alloc::Layout;
            use core::ptr::NonNull;
            use $krate::alloc::{AllocError, Allocator};
            use $crate::core::allocator::Blocks;

            /// What each method returns.
            type Allocated = Result<NonNull<[u8]>, AllocError>;

            // SAFETY: whoever implements `Blocks` promises all that `Allocator` asks.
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
                    // SAFETY: the caller gives up a live block of this allocator, which `layout`
                    // fits.
                    unsafe { self.deallocate_block(block, layout) }
                }

                #[inline]
                unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
                    // SAFETY: the caller owns a live block that `old` fits, and uses only the
                    // result if there is one.
                    unsafe { self.resize_block(block, old, new) }.ok_or(AllocError)
                }

                unsafe fn grow_zeroed(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
                    // SAFETY: the caller owns a live block that `old` fits, and `new` is no
                    // smaller. The grown block has all of the length returned.
                    unsafe {
                        let grown = self.resize_block(block, old, new).ok_or(AllocError)?;
                        grown.cast::<u8>().add(old.size()).write_bytes(0, grown.len() - old.size());
                        Ok(grown)
                    }
                }

                #[inline]
                unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocated {
                    // SAFETY: the caller owns a live block that `old` fits, and uses only the
                    // result if there is one.
                    unsafe { self.resize_block(block, old, new) }.ok_or(AllocError)
                }
            }
        };
    };
}
pub(crate) use impl_allocator;

/// Implements [`Blocks`], and so each `Allocator` trait, for a [`LayoutHeap`].
macro_rules! impl_for_heap {
    ([$($generics:tt)*] $type:ty) => {
        // SAFETY: `LayoutHeap` promises that blocks outlast a move of the heap, and may be freed with any
        // size up to the usable one. A block of size 0 is a dangling pointer that the heap never sees.
        unsafe impl<$($generics)*> Blocks for $type {
            #[inline]
            fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
                let size = if layout.size() == 0 {
                    0
                } else {
                    Self::usable_for(layout)
                };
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
                    // SAFETY: the caller gives up a live block, and one that is not empty came from `alloc`.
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
                // SAFETY: the caller owns a live block of `old`, and uses only the result if there is one.
                // Both blocks have at least `kept` bytes.
                unsafe {
                    if kept > 0 && block.addr().get().is_multiple_of(new.align()) {
                        let start = self.resize_to(block, old, new)?;
                        return Some(NonNull::slice_from_raw_parts(start, Self::usable_for(new)));
                    }
                    let moved = self.allocate_block(new, false)?;
                    moved.cast::<u8>().copy_from_nonoverlapping(block, kept);
                    self.deallocate_block(block, old);
                    Some(moved)
                }
            }
        }

        impl_allocator!([$($generics)*] $type);
    };
}

impl_for_heap!([P: Platform, S: Source, const CPUS: usize] HeapOn<P, S, CPUS>);
impl_for_heap!([P: Platform, S: Source] BareHeap<P, S>);
