//! The global allocator. Copy this file into your own module.

use core::alloc::Layout;
use core::arch::wasm32::memory_grow;
use core::ptr::{self, NonNull};

use umalloc::HeapOn;
use umalloc::platform::Portable;
use umalloc::source::{Policy, Source};

/// Bytes in a page of WebAssembly's memory.
const PAGE: usize = 64 << 10;

/// The heap, with one cache, since the module has one thread.
#[global_allocator]
static HEAP: HeapOn<Portable, MemoryGrow, 1> = HeapOn::with_source(MemoryGrow);

/// Lends new pages at the end of the module's memory.
struct MemoryGrow;

// SAFETY: nobody else has the pages that `memory.grow` adds. They are zero, and last for ever.
unsafe impl Source for MemoryGrow {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if layout.align() > PAGE {
            return None;
        }
        let pages = layout.size().div_ceil(PAGE);
        // A failure is `usize::MAX`, which overflows here.
        let start = memory_grow::<0>(pages).checked_mul(PAGE)?;
        let start = NonNull::new(ptr::with_exposed_provenance_mut(start))?;
        Some(NonNull::slice_from_raw_parts(start, pages * PAGE))
    }

    /// WebAssembly's memory cannot shrink, and the policy tells the heap so.
    unsafe fn release(&self, _chunk: NonNull<[u8]>, _layout: Layout) {}

    fn policy(&self) -> Policy {
        // Growing is cheap and chunks join, so take no more than is needed.
        let policy = Policy::new().chunk_sizes(PAGE, PAGE);
        policy.contiguous().never_uses_heap().zeroed()
    }
}
