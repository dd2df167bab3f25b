//! `kmalloc` and its kin: blocks that are freed without their size. The contracts are those in the
//! header.

#![allow(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function that calls it"
)]

use core::alloc::Layout;
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use super::abi::{M_NOWAIT, M_WAITOK, M_ZERO};
use super::refusal::request_flags;
use super::{Library, Refusal};
use crate::core::size_class::MAX_SIZE;
use crate::core::source::Source;
use crate::core::{AllocError, AllocFlags, until_served};
use crate::platform::{Fault, Platform};

/// The alignment of every block, however small: that of `max_align_t`.
const ALIGN: usize = 16;

/// The layout of a block of `size` bytes aligned to `align`. An empty one takes a byte, so that its
/// address is its own.
#[inline(always)]
pub(super) fn layout(size: usize, align: usize) -> Result<Layout, Refusal> {
    if !align.is_power_of_two() {
        return Err(Refusal::Invalid("the alignment is not a power of two"));
    }
    Layout::from_size_align(size.max(1), align.max(ALIGN)).map_err(|_| Refusal::Unserved)
}

/// Whether a hit can serve a request: it is for a size class, and its flags say at most whether to wait.
#[inline(always)]
fn is_plain(size: usize, flags: c_int) -> bool {
    (1..=MAX_SIZE).contains(&size) && matches!(flags, 0 | M_NOWAIT | M_WAITOK)
}

impl<P: Platform, S: Source, const CPUS: usize> Library<P, S, CPUS> {
    /// The block of `layout` that `attempt` gives, after waiting if `flags` ask for that.
    #[inline(always)]
    fn serve(
        self,
        layout: Layout,
        flags: c_int,
        attempt: impl Fn(AllocFlags) -> Option<NonNull<u8>>,
    ) -> Result<NonNull<u8>, Refusal> {
        let attempt = |flags| attempt(flags).ok_or(AllocError::OutOfMemory);
        until_served(
            [self.heap.core()],
            request_flags(flags, 0)?,
            (Some(layout), Fault::HEAP),
            attempt,
        )
        .map_err(|_| Refusal::Unserved)
    }

    /// Zeroes `block` from byte `start` to its usable size, if `flags` ask for that.
    ///
    /// # Safety
    ///
    /// The block is live and the caller's, and `start` is at most its usable size.
    #[inline(always)]
    unsafe fn zero_from(self, block: NonNull<u8>, start: usize, flags: c_int) {
        if flags & M_ZERO != 0 {
            // SAFETY: the caller promises that the block is its own, and that `start` is within it.
            unsafe { (block.add(start)).write_bytes(0, self.heap.usable_size(block) - start) };
        }
    }

    /// A block of `size` bytes aligned to `align`. A refusal is not explained.
    #[inline]
    pub fn try_alloc(
        self,
        size: usize,
        align: usize,
        flags: c_int,
    ) -> Result<NonNull<u8>, Refusal> {
        let layout = layout(size, align)?;
        // SAFETY: the layout is not empty, and the block that is served has at least its size.
        unsafe {
            let block = self.serve(layout, flags, |mut ours| {
                ours.set(AllocFlags::ZERO, flags & M_ZERO != 0);
                self.heap.alloc_now(layout, ours)
            })?;
            self.zero_from(block, layout.size(), flags);
            Ok(block)
        }
    }

    /// What C gets for the `result` of `call`.
    #[inline(always)]
    fn block(self, call: &'static str, result: Result<NonNull<u8>, Refusal>) -> *mut c_void {
        let result = result.map(|block| block.as_ptr().cast());
        self.answer(call, result, ptr::null_mut())
    }

    /// `kmalloc`.
    #[inline(always)]
    pub fn alloc(self, size: usize, flags: c_int) -> *mut c_void {
        match self.hit(size, flags) {
            Some(block) => block.as_ptr().cast(),
            None => self.alloc_slowly(size, flags),
        }
    }

    /// A block of `size` bytes from this CPU's bucket, if the request is plain.
    #[inline(always)]
    fn hit(self, size: usize, flags: c_int) -> Option<NonNull<u8>> {
        if !is_plain(size, flags) {
            return None;
        }
        self.heap.hit(Layout::from_size_align(size, ALIGN).ok()?)
    }

    /// `kmalloc`, after a miss.
    #[cold]
    #[inline(never)]
    fn alloc_slowly(self, size: usize, flags: c_int) -> *mut c_void {
        self.block("kmalloc", self.try_alloc(size, ALIGN, flags))
    }

    /// `kmalloc_aligned`.
    pub fn alloc_aligned(self, size: usize, align: usize, flags: c_int) -> *mut c_void {
        self.block("kmalloc_aligned", self.try_alloc(size, align, flags))
    }

    /// `kcalloc`. A product that overflows saturates, and no block can have that size.
    #[inline(always)]
    pub fn alloc_array(self, count: usize, size: usize, flags: c_int) -> *mut c_void {
        let size = count.saturating_mul(size);
        let block = match self.hit(size, flags & !M_ZERO) {
            Some(block) => {
                // SAFETY: the block has just been allocated.
                unsafe { self.zero_from(block, 0, M_ZERO) };
                Ok(block)
            }
            None => self.try_alloc(size, ALIGN, flags | M_ZERO),
        };
        self.block("kcalloc", block)
    }

    /// Resizes `block` to `size` bytes, as `flags` allow. A failure leaves it as it was.
    ///
    /// # Safety
    ///
    /// The block is live and the caller's. `size` is not 0, and makes a layout with [`ALIGN`].
    #[inline(always)]
    unsafe fn resize(
        self,
        block: NonNull<u8>,
        size: usize,
        flags: AllocFlags,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller promises a live block and a valid size. The heap accepts a block's usable
        // size as its old one. Even a block from Rust is aligned to `ALIGN`, but for one with red zones,
        // which is moved without regard to its alignment.
        unsafe {
            let old = Layout::from_size_align_unchecked(self.heap.usable_size(block), ALIGN);
            let new = Layout::from_size_align_unchecked(size, ALIGN);
            self.heap.realloc_now(block, old, new, flags)
        }
    }

    /// `krealloc`.
    #[inline(always)]
    pub unsafe fn realloc(self, block: *mut c_void, size: usize, flags: c_int) -> *mut c_void {
        let quick = match NonNull::new(block.cast()) {
            None => self.hit(size, flags),
            // SAFETY: the header requires a live block, and a size class's size is valid.
            Some(live) if is_plain(size, flags) => unsafe {
                self.resize(live, size, AllocFlags::empty())
            },
            Some(_) => None,
        };
        // SAFETY: the header requires a null or live block, and a failed attempt has left it so.
        quick.map_or_else(
            || unsafe { self.realloc_slowly(block, size, flags) },
            |new| new.as_ptr().cast(),
        )
    }

    /// `krealloc`, in every case.
    #[cold]
    #[inline(never)]
    unsafe fn realloc_slowly(self, block: *mut c_void, size: usize, flags: c_int) -> *mut c_void {
        let Some(live) = NonNull::new(block.cast()) else {
            return self.block("krealloc", self.try_alloc(size, ALIGN, flags));
        };
        // SAFETY: the header requires a live block, and `layout` checks the size before any attempt.
        // Zeroing starts within the smaller of the two sizes.
        unsafe {
            if size == 0 {
                let freed = request_flags(flags, 0).map(|_| self.free(block));
                self.answer("krealloc", freed, ());
                return ptr::null_mut();
            }
            let old = self.heap.usable_size(live);
            let attempt = |flags| self.resize(live, size, flags);
            let resized = layout(size, ALIGN).and_then(|new| self.serve(new, flags, attempt));
            if let Ok(new) = resized {
                self.zero_from(new, old.min(size), flags);
            }
            self.block("krealloc", resized)
        }
    }

    /// `kfree`.
    #[inline(always)]
    pub unsafe fn free(self, block: *mut c_void) {
        if let Some(block) = NonNull::new(block) {
            // SAFETY: the header requires a live block of this heap, which is not used again.
            unsafe { self.heap.free(block.cast()) }
        }
    }

    /// `ksize`.
    #[inline(always)]
    pub unsafe fn usable_size(self, block: *const c_void) -> usize {
        // SAFETY: the header requires a null or live block of this heap.
        NonNull::new(block.cast_mut())
            .map_or(0, |block| unsafe { self.heap.usable_size(block.cast()) })
    }
}
