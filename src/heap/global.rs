//! `GlobalAlloc`: the hit, and the calls into the slow path after a miss.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::HeapOn;
use super::resize::{Resize, Resized};
use super::route::{Route, slot_of};
use crate::cache::{self, SlotAt};
use crate::debug::{self, Site};
use crate::extent::{Source, widened};
use crate::platform::{Platform, asan};
use crate::policy;
use crate::zone::{AllocError, AllocFlags};

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// A block of `layout` from this CPU's bucket.
    #[inline(always)]
    pub(crate) fn hit(&self, layout: Layout) -> Option<NonNull<u8>> {
        if debug::ON {
            return None;
        }
        // SAFETY: the offset is `slot_of` this layout, as `hit_at` requires.
        unsafe { self.hit_at(slot_of(layout)?, layout) }
    }

    /// [`HeapOn::hit`], for a caller that knows the slot's `offset`.
    ///
    /// # Safety
    ///
    /// `offset` is [`slot_of`] the `layout`.
    #[inline(always)]
    unsafe fn hit_at(&self, offset: usize, layout: Layout) -> Option<NonNull<u8>> {
        // In a crowded heap a block may lack its class's alignment, so the address is tested.
        let aligned = |block: NonNull<u8>| {
            // SAFETY: every class's items are aligned to 8. Saying so lets the test fold away for
            // most constant layouts.
            unsafe { core::hint::assert_unchecked(block.addr().get().is_multiple_of(8)) };
            block.addr().get() & (layout.align() - 1) == 0
        };
        // SAFETY: the caller promises a size class's offset, and the ports are this platform's.
        let block = unsafe { cache::pop::<P>(self.ports(), SlotAt::Fixed(offset), aligned) }?;
        if asan::ON {
            asan::unpoison(block.addr().get(), Route::of(layout).size());
        }
        Some(block)
    }

    /// Frees `block` to this CPU's bucket, if that has room, and says whether it did.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap with this `layout`. If it is freed, it is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free_hit(&self, block: NonNull<u8>, layout: Layout) -> bool {
        // SAFETY: the caller gives up a live block of `layout`, and the offset is that layout's.
        !debug::ON && unsafe { self.free_hit_at(widened(block), slot_of(layout), layout) }
    }

    /// [`HeapOn::free_hit`], for a caller that knows the slot's `offset`.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free_hit`], and `offset` is [`slot_of`] the `layout`.
    #[inline(always)]
    unsafe fn free_hit_at(
        &self,
        block: NonNull<u8>,
        offset: Option<usize>,
        layout: Layout,
    ) -> bool {
        if asan::ON {
            asan::poison(block.addr().get(), Route::of(layout).size());
        }
        // SAFETY: the caller gives up a block of this slot's class, and the ports are this platform's.
        offset.is_some_and(|offset| unsafe {
            cache::push::<P>(self.ports(), SlotAt::Fixed(offset), block)
        })
    }

    /// Allocates a block of `layout` as `flags` say, for a caller that can cope with a refusal.
    ///
    /// The block is freed as one from [`GlobalAlloc`] is, and so is one of size 0.
    /// [`USE_RESERVE`](AllocFlags::USE_RESERVE) and [`NO_GROW`](AllocFlags::NO_GROW) concern only
    /// zones, and change nothing here.
    ///
    /// ```
    /// use core::alloc::Layout;
    /// use umalloc::{AllocError, AllocFlags, Heap};
    ///
    /// let heap = Heap::new();
    /// heap.add_memory(vec![0; 100 << 10].leak()).unwrap();
    /// let ask = |size| heap.try_alloc(Layout::array::<u8>(size).unwrap(), AllocFlags::NO_RECLAIM);
    /// assert_eq!(ask(1 << 20), Err(AllocError::OutOfMemory));
    /// let packet = ask(1500)?;
    /// // SAFETY: the block is this heap's, and is not used again.
    /// unsafe { heap.free(packet) };
    /// # Ok::<(), AllocError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no memory. With [`WAIT`](AllocFlags::WAIT), only if the heap could never hold it.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_alloc(&self, layout: Layout, flags: AllocFlags) -> Result<NonNull<u8>, AllocError> {
        self.try_alloc_at(layout, flags, Site::here())
    }

    /// [`HeapOn::try_alloc`], for a request from `site`.
    #[inline(always)]
    pub(crate) fn try_alloc_at(
        &self,
        layout: Layout,
        flags: AllocFlags,
        site: Site,
    ) -> Result<NonNull<u8>, AllocError> {
        let mut waited = false;
        loop {
            let block = if debug::ON {
                self.core().alloc_framed(layout, flags, site)
            } else {
                self.alloc_now(layout, flags)
            };
            match block {
                Some(block) => return Ok(block),
                None if self.core().wait_for(layout, flags, &mut waited) => {}
                None => return Err(AllocError::OutOfMemory),
            }
        }
    }

    /// Allocates a block of `layout` as `flags` say, without waiting.
    #[inline(always)]
    pub(crate) fn alloc_now(&self, layout: Layout, flags: AllocFlags) -> Option<NonNull<u8>> {
        if debug::ON {
            return self.core().alloc_framed(layout, flags, Site::UNKNOWN);
        }
        // SAFETY: the size and the alignment come from one layout. A block from a hit is ours, and
        // has at least that size.
        unsafe {
            let Some(block) = self.hit(layout) else {
                return Self::alloc_slowly(layout.align(), layout.size(), flags.bits(), self);
            };
            if flags.contains(AllocFlags::ZERO) {
                block.write_bytes(0, layout.size());
            }
            Some(block)
        }
    }

    /// Resizes `block` from `old` to `new` as `flags` allow, without waiting.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`], where the block has the alignment of `new`.
    #[inline(always)]
    pub(crate) unsafe fn realloc_now(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<NonNull<u8>> {
        let block = widened(block);
        // SAFETY: the caller has a live block of `old`, and uses only what this returns.
        unsafe {
            if debug::ON {
                self.core().move_framed(block, old.size(), new, flags)
            } else {
                self.resize(block, old, new, flags)
            }
        }
    }

    /// Allocates after a miss. The C ABI, which cannot unwind, lets this be a tail call. The
    /// alignment comes before the size, as in the registers that pass a `Layout`, so the hit path
    /// need not swap them.
    ///
    /// # Safety
    ///
    /// `size` and `align` are the parts of a layout.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_slowly(
        align: usize,
        size: usize,
        flags: u32,
        heap: &Self,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller promises that `size` and `align` come from a valid layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
        let flags = AllocFlags::from_bits_retain(flags);
        heap.core().alloc(layout, flags)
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
        align: usize,
        size: usize,
        heap: &Self,
    ) {
        // SAFETY: the caller promises that `size` and `align` come from a valid layout, and gives
        // up a live block of it.
        unsafe {
            heap.core().free(
                block,
                Route::of_inline(Layout::from_size_align_unchecked(size, align)),
            )
        }
    }

    /// Resizes a block, in a build without the `debug` feature.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::realloc_now`].
    #[inline(never)]
    unsafe fn resize(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<NonNull<u8>> {
        let (from, to) = (slot_of(old), slot_of(new));
        let cached = match (from, to) {
            (Some(from), Some(to)) if from == to => return Some(block),
            // Between small size classes a cached block and a short copy beat the extent lock.
            // SAFETY: `to` is `slot_of` the new layout, as `hit_at` requires.
            (Some(_), Some(to)) if !policy::grows_in_ranges(old.size(), new.size()) => unsafe {
                self.hit_at(to, new)
            },
            _ => None,
        };
        let moved = match cached {
            Some(moved) => moved,
            None => {
                let mut request = Resize::new(block, old, new, flags);
                // SAFETY: the caller has the live block, and uses only what this returns.
                match unsafe { self.core().resize(&mut request) }? {
                    Resized::Done(resized) => return Some(resized),
                    Resized::MoveTo(moved) => moved,
                }
            }
        };
        // SAFETY: both blocks are ours, distinct, and have at least the smaller size.
        unsafe {
            moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
            if !self.free_hit_at(block, from, old) {
                Self::dealloc_slowly(block, old.align(), old.size(), self);
            }
        }
        Some(moved)
    }
}

// SAFETY: a block has at least its route's size and the layout's alignment, each is handed out once,
// and nothing unwinds: every call to a user's code aborts if it panics.
unsafe impl<P: Platform, S: Source, const CPUS: usize> GlobalAlloc for HeapOn<P, S, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::empty()))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this layout, which is not null.
        unsafe {
            let block = widened(NonNull::new_unchecked(block));
            if debug::ON {
                return self.core().free_framed(block, Some(layout.size()));
            }
            if !self.free_hit(block, layout) {
                Self::dealloc_slowly(block, layout.align(), layout.size(), self);
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::ZERO))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        // SAFETY: the caller promises a live block of `layout`, which is not null and has the
        // alignment of `new`.
        raw(unsafe {
            self.realloc_now(
                NonNull::new_unchecked(block),
                layout,
                new,
                AllocFlags::empty(),
            )
        })
    }
}

/// `block`, or null.
#[inline(always)]
pub(super) fn raw(block: Option<NonNull<u8>>) -> *mut u8 {
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}
