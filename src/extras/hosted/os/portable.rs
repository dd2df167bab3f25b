//! Any system with `std`: memory comes from the system allocator. One thread cannot make another
//! run a barrier, so an idle thread keeps its cache, which is bounded.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use std::alloc::System;

use crate::core::source::PAGE;

/// See the same names in `linux.rs`.
pub const IS_LINUX: bool = false;

pub fn set_up(_: [extern "C" fn(); 3]) {}

pub fn has_barrier() -> bool {
    false
}

pub fn barrier_on_all_threads() -> bool {
    false
}

pub fn this_thread() -> [i32; 2] {
    [0; 2]
}

pub fn has_ended(_: [i32; 2]) -> bool {
    false
}

/// Allocates `len` zeroed bytes, which is not 0.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    // Asking for more alignment than `malloc` gives would have every page written to zero it, so
    // the mapping is aligned here, and the block's own pointer is kept just before it.
    let layout = Layout::array::<u8>(len.checked_add(2 * PAGE)?).ok()?;
    // SAFETY: the layout is not empty, and has room for the pointer and `len` aligned bytes.
    unsafe {
        let block = NonNull::new(System.alloc_zeroed(layout))?;
        let start = block.add(PAGE + block.addr().get().wrapping_neg() % PAGE);
        start.cast::<NonNull<u8>>().sub(1).write(block);
        Some(start)
    }
}

/// Frees `memory`.
///
/// # Safety
///
/// It is all of what [`map`] gave, and is not used again.
pub unsafe fn unmap(memory: NonNull<[u8]>) {
    // SAFETY: the caller promises a whole, unused result of `map`, which stored the block's pointer
    // just before it and allocated the block with this layout.
    unsafe {
        let block = memory.cast::<NonNull<u8>>().sub(1).read();
        let layout = Layout::from_size_align_unchecked(memory.len() + 2 * PAGE, 1);
        System.dealloc(block.as_ptr(), layout);
    }
}

/// Does nothing: the system allocator takes back only whole blocks.
pub unsafe fn discard(_: NonNull<[u8]>) {}
