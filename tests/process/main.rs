//! `HostedHeap` as the global allocator of a process, of which each test has its own.

#[path = "../common/alone.rs"]
mod alone;
#[cfg(target_os = "linux")]
mod resident;
mod threads;

use alone::alone;
use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();
