//! Any system with `std`: memory comes from the system allocator. One thread cannot make another
//! run a barrier, so an idle thread keeps its cache, which is bounded.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use std::alloc::System;

/// The alignment of a mapping. It is enough for the seats of threads.
const ALIGN: usize = 4096;

/// [`has_ended`] cannot tell, so only its own thread ever vacates a seat.
#[cfg(unix)]
pub(super) const SEES_ENDED_THREADS: bool = false;

/// Threads have no numbers.
pub(in crate::extras::hosted) fn this_thread() -> [i32; 2] {
    [0; 2]
}

/// No thread is known to be gone.
pub(in crate::extras::hosted) fn has_ended(_: [i32; 2]) -> bool {
    false
}

/// [`map`] calls the system's allocator, which may be this very heap.
pub(super) const MAPS_DIRECTLY: bool = false;

/// [`at_fork`] does nothing, so threads skip the fork gate.
pub(in crate::extras::hosted) const FORKS: bool = false;

/// Does nothing.
pub(in crate::extras::hosted) fn at_fork(
    _: extern "C" fn(),
    _: extern "C" fn(),
    _: extern "C" fn(),
) {
}

/// There is no barrier.
pub(in crate::extras::hosted) fn has_barrier() -> bool {
    false
}

/// There is no barrier.
pub(in crate::extras::hosted) fn barrier_on_all_threads() -> bool {
    false
}

/// Allocates `len` zeroed bytes, which is not 0.
pub(in crate::extras::hosted) fn map(len: usize) -> Option<NonNull<u8>> {
    // Asking for more alignment than `malloc` gives would have every page written to zero it, so
    // the mapping is aligned here, and the block's own pointer is kept just before it.
    let layout = Layout::array::<u8>(len.checked_add(2 * ALIGN)?).ok()?;
    // SAFETY: the layout is not empty, and has room for the pointer and `len` aligned bytes.
    unsafe {
        let block = NonNull::new(System.alloc_zeroed(layout))?;
        let start = block.add(ALIGN + block.addr().get().wrapping_neg() % ALIGN);
        start.cast::<NonNull<u8>>().sub(1).write(block);
        Some(start)
    }
}

/// Frees `memory`.
///
/// # Safety
///
/// It is all of what [`map`] gave, and is not used again.
pub(super) unsafe fn unmap(memory: NonNull<[u8]>) {
    // SAFETY: the caller promises a whole, unused result of `map`, which stored the block's pointer
    // just before it and allocated the block with this layout.
    unsafe {
        let block = memory.cast::<NonNull<u8>>().sub(1).read();
        System.dealloc(
            block.as_ptr(),
            Layout::from_size_align_unchecked(memory.len() + 2 * ALIGN, 1),
        );
    }
}

/// Does nothing: the system allocator takes back only whole blocks.
///
/// # Safety
///
/// None is needed here.
pub(super) unsafe fn discard(_memory: NonNull<[u8]>) {}
