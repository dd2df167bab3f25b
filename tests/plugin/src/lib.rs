//! A library with a hosted heap of its own, for `plugin-host` to load and unload.

use std::hint::black_box;

use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// Allocates and frees a block, and says whether the calling thread's cache kept it.
#[unsafe(no_mangle)]
pub extern "C" fn use_the_heap() -> bool {
    drop(black_box(Box::new([0u8; 100])));
    HEAP.totals().cached > 0
}
