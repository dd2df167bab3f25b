//! The `Allocator` traits, for zones, contexts and domains.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::context::{Child, Context};
use super::domain::{Domains, Placed};
use super::object::{TypedZone, Zone, uma_zfree};
use crate::core::allocator::{Blocks, impl_allocator};
use crate::core::{AllocFlags, HeapRef, widened};
use crate::platform::Platform;

/// The result of a request: a block's start, unless it was refused.
type Start = Option<NonNull<u8>>;

/// An allocator that never sees a size of 0.
///
/// # Safety
///
/// As for `Allocator`, whose `allocate`, `deallocate` and `grow` or `shrink` these methods are. Their
/// callers make that trait's promises.
unsafe trait NonEmpty {
    unsafe fn take(&self, layout: Layout, zeroed: bool) -> Start;
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout);
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Start;
}

// SAFETY: a block of size 0 is a dangling pointer. `NonEmpty` makes the promises for all others.
unsafe impl<A: NonEmpty> Blocks for A {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        let start = match layout.size() {
            0 => NonNull::new(ptr::without_provenance_mut(layout.align())),
            // SAFETY: the size is not 0.
            _ => unsafe { self.take(layout, zeroed) },
        };
        Some(NonNull::slice_from_raw_parts(start?, layout.size()))
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller gives up a live block, and one that is not empty came from `take`.
            unsafe { self.give(block, layout) }
        }
    }

    unsafe fn resize_block(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<[u8]>> {
        // SAFETY: the caller owns a live block of `old`, and gives it up on success. `resize` gets
        // no size of 0.
        unsafe {
            let start = if old.size() == 0 || new.size() == 0 {
                relocate(self, block, old, new)
            } else {
                self.resize(block, old, new)
            };
            Some(NonNull::slice_from_raw_parts(start?, new.size()))
        }
    }
}

/// Resizes `block` by moving it to a new one.
///
/// # Safety
///
/// As for [`Blocks::resize_block`].
unsafe fn relocate(from: &impl Blocks, block: NonNull<u8>, old: Layout, new: Layout) -> Start {
    let moved = from.allocate_block(new, false)?.cast::<u8>();
    // SAFETY: the two blocks are live and distinct, and each has at least the smaller size. The
    // caller gives the old one up.
    unsafe {
        moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
        from.deallocate_block(block, old);
    }
    Some(moved)
}

/// Makes an allocator of a type from which `$zone` gets a [`Zone`] without hooks.
macro_rules! for_zone {
    ([$($generics:tt)*] $type:ty, |$this:ident| $zone:expr) => {
        // SAFETY: a block is an item that fits its layout, and may hold any bytes: the zone's items
        // keep no state, and a typed zone reads only those that it has put in boxes. Items lie
        // outside the zone's value and are never freed while in use, so they outlast a move or a drop.
        unsafe impl<$($generics)*> NonEmpty for $type {
            #[inline]
            unsafe fn take(&$this, layout: Layout, zeroed: bool) -> Start {
                // A secondary zone's items may hold what its keg's `init` wrote.
                if ($zone).keeps_state() {
                    return None;
                }
                let flags = if zeroed { AllocFlags::ZERO } else { AllocFlags::empty() };
                ($zone).try_alloc(layout, flags).ok()
            }

            #[inline]
            unsafe fn give(&$this, block: NonNull<u8>, _: Layout) {
                // SAFETY: the caller gives up a live item, and `take` saw that it keeps no state.
                unsafe { uma_zfree($zone, block) }
            }

            unsafe fn resize(&$this, block: NonNull<u8>, _: Layout, new: Layout) -> Start {
                // The caller's pointer may have provenance only for the old size, as a `Box`'s does.
                ($zone).fits(new).then(|| widened(block))
            }
        }

        impl_allocator!([$($generics)*] $type);
    };
}

for_zone!([H: HeapRef] Zone<H>, |self| self);
for_zone!([T, H: HeapRef] TypedZone<T, H>, |self| &self.zone);

/// Makes an allocator of a reference to a context. The owner cannot be one: it could reset the
/// context, and so free blocks that the trait promises are valid.
macro_rules! for_context {
    ($type:ty) => {
        // SAFETY: a block is a chunk, which lasts until a reset or a drop. Neither can happen while
        // the context is borrowed, and every copy of the reference leads to the same context.
        unsafe impl<H: HeapRef> NonEmpty for $type {
            #[inline]
            unsafe fn take(&self, layout: Layout, zeroed: bool) -> Start {
                if zeroed { self.alloc_zeroed(layout) } else { self.alloc(layout) }.ok()
            }

            #[inline]
            unsafe fn give(&self, block: NonNull<u8>, _: Layout) {
                // SAFETY: the caller gives up a live chunk of this context.
                unsafe { self.free(block) }
            }

            unsafe fn resize(&self, block: NonNull<u8>, _: Layout, new: Layout) -> Start {
                // SAFETY: the caller owns a live chunk of this context, and gives it up on success.
                unsafe { self.realloc(block, new) }.ok()
            }
        }

        impl_allocator!([H: HeapRef] $type);
    };
}

for_context!(&Context<H>);
for_context!(&Child<'_, H>);

/// Makes an allocator of a set of domains, by way of its `GlobalAlloc`.
macro_rules! for_domains {
    ($type:ty) => {
        // SAFETY: blocks lie outside the set's value and are never freed while in use, so they outlast
        // a move or a drop. Every `Placed` of a set frees to the same heaps.
        unsafe impl<P: Platform, const N: usize, const CPUS: usize> NonEmpty for $type {
            #[inline]
            unsafe fn take(&self, layout: Layout, zeroed: bool) -> Start {
                // SAFETY: the size is not 0.
                NonNull::new(unsafe { if zeroed { self.alloc_zeroed(layout) } else { self.alloc(layout) } })
            }

            #[inline]
            unsafe fn give(&self, block: NonNull<u8>, layout: Layout) {
                // SAFETY: the caller gives up a live block of this layout.
                unsafe { self.dealloc(block.as_ptr(), layout) }
            }

            unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Start {
                // SAFETY: the caller owns a live block of `old`, and gives it up on success. `new` is
                // a valid layout that is not empty.
                unsafe {
                    if old.align() != new.align() {
                        return relocate(self, block, old, new);
                    }
                    NonNull::new(self.realloc(block.as_ptr(), old, new.size()))
                }
            }
        }

        impl_allocator!([P: Platform, const N: usize, const CPUS: usize] $type);
    };
}

for_domains!(Domains<P, N, CPUS>);
for_domains!(Placed<'_, P, N, CPUS>);
