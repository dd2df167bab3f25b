//! `kmalloc` and its kin: blocks that are freed without their size.

use core::alloc::Layout;
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use super::abi::{M_NOWAIT, M_WAITOK, M_ZERO};
use super::{Answer, Library, Refusal, request_flags};
use crate::core::size_class::MAX_SIZE;
use crate::core::source::Source;
use crate::core::{AllocError, AllocFlags, block_len, debug, until_served};
use crate::platform::Platform;

/// The alignment of every block, however small: that of `max_align_t`.
const ALIGN: usize = 16;

/// The layout of a block of `size` bytes aligned to `align`. An empty one takes a byte, so that its
/// address is its own.
#[inline]
pub(super) fn layout(size: usize, align: usize) -> Answer<Layout> {
    if !align.is_power_of_two() {
        return Err(Refusal::Invalid("the alignment is not a power of two"));
    }
    Layout::from_size_align(size.max(1), align.max(ALIGN)).map_err(|_| Refusal::Unserved)
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// A block of `size` bytes from this CPU's bucket, if `flags` say at most whether to wait.
    #[inline(always)] // A hit calls nothing.
    fn hit(self, size: usize, flags: c_int) -> Option<NonNull<u8>> {
        if size.wrapping_sub(1) >= MAX_SIZE || !matches!(flags, 0 | M_NOWAIT | M_WAITOK) {
            return None;
        }
        self.heap.hit(Layout::from_size_align(size, ALIGN).ok()?)
    }

    /// The rest of `call`, after a miss. It explains its own refusal, so that a hit needs no stack.
    #[cold]
    #[inline(never)]
    fn miss(self, size: usize, flags: c_int, call: &'static str) -> *mut c_void {
        self.answer(call, || self.kmalloc_aligned(size, ALIGN, flags))
    }

    /// `block`, of `size` bytes, zeroed from byte `start` to its usable size if `flags` ask for that.
    ///
    /// It works that size out and does not ask the heap, whose lock a handler's caller may be holding.
    ///
    /// # Safety
    ///
    /// The block is the caller's, has just been given that size, and `start` is within it.
    #[inline]
    unsafe fn zeroed(block: NonNull<u8>, size: usize, start: usize, flags: c_int) -> *mut c_void {
        if flags & M_ZERO != 0 {
            let usable = if debug::ON { size } else { block_len(size) };
            // SAFETY: the caller promises that the block is its own, and that `start` is within it.
            unsafe { block.add(start).write_bytes(0, usable - start) };
        }
        block.as_ptr().cast()
    }

    #[inline(always)] // A hit calls nothing.
    pub fn kmalloc(self, size: usize, flags: c_int) -> Answer<*mut c_void> {
        match self.hit(size, flags) {
            Some(block) => Ok(block.as_ptr().cast()),
            None => Ok(self.miss(size, flags, "kmalloc")),
        }
    }

    #[inline(always)] // A frame of its own would lie under every shortage.
    pub fn kmalloc_aligned(self, size: usize, align: usize, flags: c_int) -> Answer<*mut c_void> {
        let (layout, mut ours) = (layout(size, align)?, request_flags(flags, false)?);
        ours.set(AllocFlags::ZERO, flags & M_ZERO != 0);
        let block = self
            .heap
            .try_alloc(layout, ours)
            .or(Err(Refusal::Unserved))?;
        // SAFETY: the block has just been allocated, with at least that size.
        Ok(unsafe { Self::zeroed(block, layout.size(), layout.size(), flags) })
    }

    #[inline]
    pub fn kcalloc(self, count: usize, size: usize, flags: c_int) -> Answer<*mut c_void> {
        // A product that overflows saturates, and no block can have that size.
        let size = count.saturating_mul(size);
        match self.hit(size, flags & !M_ZERO) {
            // SAFETY: the block has just been allocated.
            Some(block) => Ok(unsafe { Self::zeroed(block, size, 0, M_ZERO) }),
            None => Ok(self.miss(size, flags | M_ZERO, "kcalloc")),
        }
    }

    #[inline]
    pub unsafe fn krealloc(
        self,
        old: *mut c_void,
        size: usize,
        flags: c_int,
    ) -> Answer<*mut c_void> {
        let Some(block) = NonNull::new(old.cast()) else {
            let hit = self.hit(size, flags).map(|block| block.as_ptr().cast());
            return Ok(hit.unwrap_or_else(|| self.miss(size, flags, "krealloc")));
        };
        let (new, ours) = (layout(size, ALIGN)?, request_flags(flags, false)?);
        // SAFETY: the header requires a live block, which a failed attempt leaves so. The heap accepts
        // its usable size as its old one. Even a block from Rust is aligned to `ALIGN`, but for one with
        // red zones, which is moved without regard to that. Zeroing starts within the smaller size.
        unsafe {
            if size == 0 {
                return self.kfree(old).map(|()| ptr::null_mut());
            }
            let old = Layout::from_size_align_unchecked(self.heap.usable_size(block), ALIGN);
            let resize = |flags| {
                (self.heap.realloc_now(block, old, new, flags)).ok_or(AllocError::OutOfMemory)
            };
            let pause = |is_first| self.heap.core().wait_for(new, ours, is_first);
            let resized = until_served(ours, pause, resize);
            let resized = resized.or(Err(Refusal::Unserved))?;
            Ok(Self::zeroed(resized, size, old.size().min(size), flags))
        }
    }

    #[inline(always)] // A hit calls nothing.
    pub unsafe fn kfree(self, block: *mut c_void) -> Answer {
        if let Some(block) = NonNull::new(block) {
            // SAFETY: the header requires a live block of this heap, which is not used again.
            unsafe { self.heap.free(block.cast()) }
        }
        Ok(())
    }

    #[inline]
    pub unsafe fn ksize(self, block: *const c_void) -> Answer<usize> {
        let block = NonNull::new(block.cast_mut());
        // SAFETY: the header requires a live block of this heap.
        Ok(block.map_or(0, |block| unsafe { self.heap.usable_size(block.cast()) }))
    }
}
