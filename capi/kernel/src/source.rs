//! The kernel's page allocator, as the heap's source.

use core::alloc::Layout;
use core::ptr::NonNull;

use umalloc::source::{NoSource, Policy, Source};

use crate::hook::hooks;
use crate::setup::{umalloc_acquire_hook, umalloc_release_hook};

hooks! {
    /// Lends a chunk. It is set once, after `RELEASE`.
    ACQUIRE: umalloc_acquire_hook;
    /// Takes one back.
    RELEASE: umalloc_release_hook;
}

/// The chunks of the two hooks.
pub(crate) struct Chunks;

// SAFETY: whoever set the hooks vouches for their chunks.
unsafe impl Source for Chunks {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        // SAFETY: see above.
        let start = NonNull::new(unsafe { ACQUIRE.get()?(layout.size()) })?;
        Some(NonNull::slice_from_raw_parts(start.cast(), layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _layout: Layout) {
        if let Some(release) = RELEASE.get() {
            // SAFETY: the chunk came from this hook's partner, and is no longer in use.
            unsafe { release(chunk.as_ptr().cast(), chunk.len()) }
        }
    }

    fn policy(&self) -> Policy {
        (ACQUIRE.get()).map_or_else(|| NoSource::default().policy(), |_| Policy::new())
    }
}
