//! The `Allocator` traits, for zones without hooks.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::TypedZone;
use crate::extent::widened;
use crate::heap::HeapRef;
use crate::heap::allocator::{Blocks, impl_allocator};
use crate::object::{Zone, uma_zfree};
use crate::zone::AllocFlags;

// SAFETY: a block is an item that fits its layout, and that nothing else relies on the bytes of. It
// lies outside the zone's value, and a zone never frees an item in use, even when dropped. A block
// of size 0 is a dangling pointer that the zone never sees.
unsafe impl<H: HeapRef> Blocks for Zone<H> {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        let start = if layout.size() == 0 {
            NonNull::new(ptr::without_provenance_mut(layout.align()))?
        } else if self.keeps_state() {
            // A secondary zone's items hold what its keg's `init` wrote.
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
            // SAFETY: the caller gives up a live block of this zone, which is an item.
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
            // SAFETY: the caller gives up the block, and there are no bytes to keep.
            unsafe { self.deallocate_block(block, old) };
            return Some(fresh);
        }
        // A `Box`'s pointer may be good only for the bytes that it asked for.
        (self.fits(new)).then(|| NonNull::slice_from_raw_parts(widened(block), new.size()))
    }
}

// SAFETY: every call goes to its raw zone under the same contract, and its free items hold nothing.
unsafe impl<T, H: HeapRef> Blocks for TypedZone<T, H> {
    #[inline]
    fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
        self.zone.allocate_block(layout, zeroed)
    }

    #[inline]
    unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { self.zone.deallocate_block(block, layout) }
    }

    #[inline]
    unsafe fn resize_block(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<[u8]>> {
        // SAFETY: the contract is the same.
        unsafe { self.zone.resize_block(block, old, new) }
    }
}

impl_allocator!([H: HeapRef] Zone<H>);
impl_allocator!([T, H: HeapRef] TypedZone<T, H>);
