//! The `Allocator` traits, for zones without hooks.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::TypedZone;
use crate::core::allocator::{Blocks, impl_allocator};
use crate::core::{AllocFlags, HeapRef, widened};
use crate::extras::object::{Zone, uma_zfree};

// SAFETY: a block is an item that fits its layout, from a zone whose free items keep no state, so
// the caller may write anything to it. Items lie outside the `Zone` value, and a zone never frees
// an item in use, so blocks stay valid when the zone is moved or dropped. A block of size 0 is a
// dangling pointer that the zone never sees.
unsafe impl<H: HeapRef> Blocks for Zone<H> {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        let start = if layout.size() == 0 {
            NonNull::new(ptr::without_provenance_mut(layout.align()))?
        } else if self.keeps_state() {
            // A zone without hooks keeps state only if it is a secondary zone. Its items then hold
            // what the keg's `init` wrote, which the caller would overwrite.
            return None;
        } else {
            let mut flags = AllocFlags::empty();
            flags.set(AllocFlags::ZERO, zeroed);
            self.try_alloc(layout, flags).ok()?
        };
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: `Allocator::deallocate` requires a live block of this zone that is not used
            // again. One that is not empty is an item, and `allocate_block` saw that it keeps no
            // state.
            unsafe { uma_zfree(self, block) }
        }
    }

    unsafe fn resize_block(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<[u8]>> {
        if old.size() == 0 || new.size() == 0 {
            let fresh = self.allocate_block(new, false)?;
            // SAFETY: `grow` and `shrink` require a live block of this zone with the layout `old`,
            // which the caller gives up on success. One size is 0, so there are no bytes to copy.
            unsafe { self.deallocate_block(block, old) };
            return Some(fresh);
        }
        // The item stays where it is. The caller's pointer may have provenance only for the old
        // size, as a `Box`'s does, so the result gets that of the whole region.
        (self.fits(new)).then(|| NonNull::slice_from_raw_parts(widened(block), new.size()))
    }
}

// SAFETY: every call is forwarded to the raw zone, which meets the same contract. A typed zone
// never reads an item that it did not hand out as a box, so a block may hold any bytes.
unsafe impl<T, H: HeapRef> Blocks for TypedZone<T, H> {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        self.zone.allocate_block(layout, zeroed)
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a live block of this allocator, and those all come from the
        // raw zone.
        unsafe { self.zone.deallocate_block(block, layout) }
    }

    #[inline]
    unsafe fn resize_block(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<[u8]>> {
        // SAFETY: the caller passes a live block of this allocator with the layout `old`, and those
        // all come from the raw zone.
        unsafe { self.zone.resize_block(block, old, new) }
    }
}

impl_allocator!([H: HeapRef] Zone<H>);
impl_allocator!([T, H: HeapRef] TypedZone<T, H>);
