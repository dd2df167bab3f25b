//! Blocks known only by their address.

use core::ptr::NonNull;

use super::HeapOn;
use super::route::Route;
use crate::cache::{self, SlotAt, slot_offset};
use crate::debug;
use crate::extent::{Source, widened};
use crate::platform::{Platform, asan};
use crate::size_class::SizeClass;

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Frees `block` without its layout, as C's `free` does. The size comes from the address map.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated, not a zone's item, and is not used again.
    #[inline]
    pub unsafe fn free(&self, block: NonNull<u8>) {
        let block = widened(block);
        // SAFETY: the caller gives up a live block of this heap.
        unsafe {
            if debug::ON {
                return self.core().free_framed(block, None);
            }
            if asan::ON {
                asan::poison(block.addr().get(), self.usable_size(block));
            }
            if !self
                .slab_class(block)
                .is_some_and(|class| self.push(class, block))
            {
                Self::free_slowly(block, self);
            }
        }
    }

    /// The class of the live `block`, if it is in a slab that is quickly found.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap.
    #[inline(always)]
    unsafe fn slab_class(&self, block: NonNull<u8>) -> Option<SizeClass> {
        // SAFETY: the caller promises a live block. A slab's tag is its class's index, unless it is
        // a named zone's, which is too high for `slab_tag` to give.
        unsafe {
            let tag = self.core().extents().slab_tag(block.addr().get())?;
            Some(SizeClass::at(tag).unwrap_unchecked())
        }
    }

    /// Puts `block` in this CPU's bucket for `class`, and says whether that had room.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free`], and the class is the block's.
    #[inline(always)]
    unsafe fn push(&self, class: SizeClass, block: NonNull<u8>) -> bool {
        // SAFETY: the caller gives up a live block of `class`, every table has that class's slot,
        // and the ports are this platform's.
        unsafe {
            cache::push::<P>(
                self.ports(),
                SlotAt::Fixed(slot_offset(class.index())),
                block,
            )
        }
    }

    /// Frees a block that is in no slab, or whose bucket is full. The C ABI, which cannot unwind,
    /// lets this be a tail call.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free`].
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_slowly(block: NonNull<u8>, heap: &Self) {
        // SAFETY: the caller gives up a live block of this heap, and the route is that block's.
        unsafe {
            let route = heap.core().route_of(block);
            if !matches!(route, Route::Class(class) if heap.push(class, block)) {
                heap.core().free(block, route);
            }
        }
    }

    /// The bytes of `block` that may be used: at least what was asked for. The block may be freed
    /// or resized with any size from that to this.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated, not a zone's item.
    #[inline]
    pub unsafe fn usable_size(&self, block: NonNull<u8>) -> usize {
        if debug::ON {
            return self.core().framed_size(block, None);
        }
        // SAFETY: the caller promises a live block of this heap, which is all that both lookups
        // need.
        unsafe {
            self.slab_class(block)
                .map_or_else(|| self.core().route_of(block).size(), SizeClass::size)
        }
    }

    /// Whether `pointer` is in the memory that this heap hands out, in use or not.
    pub fn contains<T: ?Sized>(&self, pointer: *const T) -> bool {
        self.core().claim_initial();
        self.core().extents().contains::<P>(pointer.addr())
    }
}
