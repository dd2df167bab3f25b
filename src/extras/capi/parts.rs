//! The blocks in which the C interface keeps its own values: handles, contexts and suppliers. They
//! count as the heap's metadata.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Library;
use crate::core::source::Source;
use crate::core::{AllocFlags, padded};
use crate::platform::Platform;

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// A block for a value of `layout`, which is not empty.
    #[inline(always)]
    pub(super) fn alloc_part(self, layout: Layout) -> Option<NonNull<u8>> {
        let layout = Layout::from_size_align(padded(layout.size()), layout.align()).ok()?;
        self.heap.core().alloc_metadata(layout, AllocFlags::empty())
    }

    /// Moves what `make` returns to a block of its own. `T` is not zero-sized.
    #[inline(always)]
    pub(super) fn new_part<T>(self, make: impl FnOnce() -> T) -> Option<NonNull<T>> {
        let block = self.alloc_part(Layout::new::<T>())?.cast();
        // SAFETY: the block is fresh, and has the layout of a `T`.
        unsafe { block.write(make()) };
        Some(block)
    }

    /// Frees `block`, without dropping its value.
    ///
    /// # Safety
    ///
    /// It was allocated here for a `T`, and is not used again.
    pub(super) unsafe fn free_part<T>(self, block: NonNull<T>) {
        let extents = self.heap.core().arena();
        // SAFETY: the caller gives up a block that `alloc_part` allocated with this size.
        unsafe { extents.free_metadata::<P>(block.cast(), padded(size_of::<T>())) }
    }
}
