//! Blocks known only by their address.

use core::ptr::NonNull;

use super::HeapOn;
use super::route::Route;
use crate::cache::{self, slot_offset};
use crate::extent::Source;
use crate::platform::Platform;
use crate::zone::debug;

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Frees `block` without its layout, as C's `free` does. The size comes from the address map.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated, not a zone's item, and is not used again.
    #[inline]
    pub unsafe fn free(&self, block: NonNull<u8>) {
        // SAFETY: by the caller's promise; the offset is that of the block's class.
        unsafe {
            if debug::ON {
                return self.domain().free_framed(block, None);
            }
            let route = self.domain().route_of(block);
            let push = |index| cache::push::<P>(&self.ports, slot_offset(index), block);
            if !route.class().is_some_and(|class| push(class.index())) {
                self.free_slowly(block, route);
            }
        }
    }

    /// Frees after a miss.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free`], and `route` is the block's.
    #[cold]
    #[inline(never)]
    unsafe fn free_slowly(&self, block: NonNull<u8>, route: Route) {
        // SAFETY: by the caller's promise.
        unsafe { self.domain().free(block, route) }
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
            return self.domain().framed_size(block, None);
        }
        // SAFETY: by the caller's promise.
        unsafe { self.domain().route_of(block) }.size()
    }

    /// Whether `pointer` is in the memory that this heap hands out, in use or not.
    pub fn contains<T: ?Sized>(&self, pointer: *const T) -> bool {
        self.domain().claim_initial();
        self.shared.extents.contains::<P>(pointer.addr())
    }
}
