//! What the hosted heap needs from the operating system.
//!
//! Building with `--cfg umalloc_portable` picks the implementation for other systems, so that it can
//! be tested on Linux.

mod exit;
#[cfg_attr(all(target_os = "linux", not(umalloc_portable)), path = "linux.rs")]
#[cfg_attr(
    not(all(target_os = "linux", not(umalloc_portable))),
    path = "portable.rs"
)]
mod imp;

use core::alloc::Layout;
use core::ptr::NonNull;

pub(super) use exit::ExitKey;
pub(super) use imp::{
    FORKS, at_fork, barrier_on_all_threads, has_barrier, has_ended, map, this_thread,
};

use crate::core::source::{Policy, Source};

/// The smallest chunk that is taken.
const MIN_CHUNK: usize = 8 << 20;

/// The largest chunk that is taken ahead of need. Pages cost nothing until they are touched.
const MAX_CHUNK: usize = if usize::BITS >= 64 { 1 << 30 } else { 64 << 20 };

/// The memory that the system is assumed to have. Slabs and the threads' caches are sized for it.
const EXPECTED: usize = 4 * MAX_CHUNK;

/// Memory from the operating system: `mmap` on Linux, and the system allocator elsewhere.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OsSource;

// SAFETY: each chunk is a fresh, zeroed mapping, which stays until it is released.
unsafe impl Source for OsSource {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let start =
            (layout.align() <= 4096 && layout.size() > 0).then(|| imp::map(layout.size()))??;
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _layout: Layout) {
        // SAFETY: `release`'s caller promises a whole chunk from `acquire`, which is no longer in use.
        unsafe { imp::unmap(chunk) }
    }

    fn policy(&self) -> Policy {
        // The system's allocator may be this very heap.
        let policy = if imp::MAPS_DIRECTLY {
            Policy::new().never_uses_heap()
        } else {
            Policy::new()
        };
        policy
            .chunk_sizes(MIN_CHUNK, MAX_CHUNK)
            .expects(EXPECTED)
            .releases_after(256 << 20)
            .zeroed()
            .discards()
    }

    unsafe fn discard(&self, unused: NonNull<[u8]>) {
        // SAFETY: `discard`'s caller promises memory within a chunk, whose contents do not matter.
        unsafe { imp::discard(unused) }
    }
}
