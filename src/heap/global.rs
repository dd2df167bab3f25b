//! `GlobalAlloc`: the hit, and the way down when it misses.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::HeapOn;
use super::route::{Route, slot_of};
use crate::cache;
use crate::extent::Source;
use crate::platform::{Platform, asan};
use crate::zone::debug;

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// A block of `layout` from this CPU's bucket.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn hit(&self, layout: Layout) -> Option<NonNull<u8>> {
        if debug::ON {
            return None;
        }
        // SAFETY: the offset is a size class's, and the ports are this platform's.
        let block = unsafe { cache::pop::<P>(&self.ports, slot_of(layout)?) }?;
        if asan::ON {
            asan::unpoison(block.addr().get(), Route::of(layout).size());
        }
        Some(block)
    }

    /// Allocates after a miss. The C ABI, which cannot unwind, lets this be a tail call.
    #[cold]
    #[inline(never)]
    extern "C" fn alloc_slowly(size: usize, align: usize, zeroed: bool, heap: &Self) -> *mut u8 {
        let layout = Layout::from_size_align(size, align).ok();
        let block = layout.and_then(|layout| {
            if debug::ON {
                heap.view().alloc_framed(layout, zeroed)
            } else {
                heap.view().alloc(layout, zeroed)
            }
        });
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// Frees after a miss.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::dealloc`], with the layout in its two parts.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn dealloc_slowly(
        block: NonNull<u8>,
        size: usize,
        align: usize,
        heap: &Self,
    ) {
        // SAFETY: by the caller's promise.
        unsafe {
            heap.view().free(
                block,
                Route::of(Layout::from_size_align_unchecked(size, align)),
            )
        }
    }

    /// Resizes a block whose usable size changes.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`], where `new` has the old alignment.
    #[inline(never)]
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> *mut u8 {
        // SAFETY: the block is live, and if it is resized, its old extent is not used again.
        let in_place = || unsafe { self.view().resize(block, Route::of(old), Route::of(new)) };
        // Between size classes a cached block and a short copy beat the extent lock.
        let cached = slot_of(old).and_then(|_| self.hit(new));
        let moved = match cached {
            Some(moved) => moved.as_ptr(),
            None => match in_place() {
                Some(resized) => return resized.as_ptr(),
                // SAFETY: the new size is not zero.
                None => unsafe { self.alloc(new) },
            },
        };
        if moved.is_null() {
            // Looking for memory emptied the caches, which may have freed the block's neighbour.
            return in_place().map_or(moved, NonNull::as_ptr);
        }
        // SAFETY: both blocks are ours, distinct, and have at least the smaller size.
        unsafe {
            moved.copy_from_nonoverlapping(block.as_ptr(), old.size().min(new.size()));
            self.dealloc(block.as_ptr(), old);
        }
        moved
    }
}

// SAFETY: a route's blocks have at least the layout's size and alignment, each is handed out once,
// and nothing unwinds: every call to a user's code aborts if it panics.
unsafe impl<P: Platform, S: Source, const CPUS: usize> GlobalAlloc for HeapOn<P, S, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.hit(layout) {
            Some(block) => block.as_ptr(),
            None => Self::alloc_slowly(layout.size(), layout.align(), false, self),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this layout, which is not null.
        unsafe {
            let block = NonNull::new_unchecked(block);
            if debug::ON {
                return self.view().free_framed(block, Some(layout.size()));
            }
            if asan::ON {
                asan::poison(block.addr().get(), Route::of(layout).size());
            }
            if !slot_of(layout).is_some_and(|offset| cache::push::<P>(&self.ports, offset, block)) {
                Self::dealloc_slowly(block, layout.size(), layout.align(), self);
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match self.hit(layout) {
            Some(block) => {
                // SAFETY: the block is ours, and has this size.
                unsafe { block.write_bytes(0, layout.size()) };
                block.as_ptr()
            }
            None => Self::alloc_slowly(layout.size(), layout.align(), true, self),
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        if debug::ON {
            // SAFETY: by the caller's promise, and a live block is not null.
            let moved = unsafe {
                self.view()
                    .move_framed(NonNull::new_unchecked(block), layout.size(), new)
            };
            return moved.map_or(ptr::null_mut(), NonNull::as_ptr);
        }
        if slot_of(layout).is_some_and(|offset| slot_of(new) == Some(offset)) {
            return block;
        }
        // SAFETY: by the caller's promise, and a live block is not null.
        unsafe { self.resize(NonNull::new_unchecked(block), layout, new) }
    }
}
