//! An allocator under test, and the one out-of-line call that every allocator sits behind.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::process;
use std::ptr::NonNull;

/// Names an allocator by a type, so that calls to it are direct.
pub trait Subject: 'static {
    /// Whether the allocator is a C library. Its entry point is then the one out-of-line call:
    /// a wrapper of ours would be a second.
    const FOREIGN: bool = false;

    /// The allocator. Every call must give the same heap.
    fn allocator() -> &'static (impl GlobalAlloc + Sync);
}

/// The alignment of every workload, hidden from the optimiser as it is in `__rust_alloc`.
#[derive(Clone, Copy, Debug)]
pub struct Align(usize);

impl Align {
    /// Eight bytes.
    pub fn eight() -> Self {
        Self(black_box(8))
    }

    /// The layout of `size` bytes.
    #[inline(always)]
    pub fn layout(self, size: u32) -> Layout {
        debug_assert!(size < 1 << 30);
        // SAFETY: the alignment is 8. Only 32-bit sizes from 2 GiB could pass `isize::MAX`, and
        // the mask, which 64-bit builds drop, rules those out.
        unsafe { Layout::from_size_align_unchecked(size as usize & (usize::MAX >> 2), self.0) }
    }
}

/// A live block. It does not remember its layout, since real callers do not store one either.
#[derive(Debug)]
pub struct Block(NonNull<u8>);

// SAFETY: a block is owned memory, and a `GlobalAlloc` takes it back on any thread.
unsafe impl Send for Block {}

impl Block {
    /// Allocates from `S` and writes the first byte. Ends the process if `S` refuses.
    ///
    /// # Safety
    /// `layout` is not empty.
    #[inline(always)]
    pub unsafe fn new<S: Subject>(layout: Layout) -> Self {
        // SAFETY: the layout is not empty, so the answer is null or at least one byte.
        unsafe {
            Self::written(match S::FOREIGN {
                true => S::allocator().alloc(layout),
                false => counted_alloc::<S>(layout),
            })
        }
    }

    /// Reallocates to `size` bytes and writes the first.
    ///
    /// # Safety
    /// The block came from `S` with `layout`, and `size` is a valid size other than zero.
    #[inline(always)]
    pub unsafe fn resize<S: Subject>(&mut self, layout: Layout, size: usize) {
        // SAFETY: the caller's promise is `realloc`'s contract.
        *self = unsafe {
            Self::written(match S::FOREIGN {
                true => S::allocator().realloc(self.as_ptr(), layout, size),
                false => counted_realloc::<S>(self.as_ptr(), layout, size),
            })
        };
    }

    /// Frees the block.
    ///
    /// # Safety
    /// The block came from `S` with `layout`, and is not used again.
    #[inline(always)]
    pub unsafe fn free<S: Subject>(&self, layout: Layout) {
        // SAFETY: the caller's promise is `dealloc`'s contract.
        unsafe {
            match S::FOREIGN {
                true => S::allocator().dealloc(self.as_ptr(), layout),
                false => counted_dealloc::<S>(self.as_ptr(), layout),
            }
        }
    }

    /// The block's address.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// Takes an allocator's answer and writes its first byte. Ends the process on null.
    ///
    /// # Safety
    /// `answer` is null, or at least one byte that the caller owns.
    #[inline(always)]
    pub unsafe fn written(answer: *mut u8) -> Self {
        let Some(block) = NonNull::new(answer) else {
            refused()
        };
        // SAFETY: the caller owns the byte.
        unsafe { block.write_volatile(1) };
        Self(block)
    }
}

/// Ends the process: unwinding would leave a workload's other thread waiting for ever.
#[cold]
fn refused() -> ! {
    eprintln!("error: an allocator refused a request of a workload");
    process::exit(1)
}

// `umalloc-stress instructions` counts what runs inside functions named `counted_*`.

/// [`GlobalAlloc::alloc`], out of line.
///
/// # Safety
/// As for that method.
#[inline(never)]
unsafe fn counted_alloc<S: Subject>(layout: Layout) -> *mut u8 {
    // SAFETY: the same contract.
    unsafe { S::allocator().alloc(layout) }
}

/// [`GlobalAlloc::dealloc`], out of line.
///
/// # Safety
/// As for that method.
#[inline(never)]
unsafe fn counted_dealloc<S: Subject>(block: *mut u8, layout: Layout) {
    // SAFETY: the same contract.
    unsafe { S::allocator().dealloc(block, layout) }
}

/// [`GlobalAlloc::realloc`], out of line.
///
/// # Safety
/// As for that method.
#[inline(never)]
unsafe fn counted_realloc<S: Subject>(block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
    // SAFETY: the same contract.
    unsafe { S::allocator().realloc(block, layout, size) }
}
