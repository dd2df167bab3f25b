//! `HostedHeap` as the global allocator of a process, of which each test has its own.

mod growth;
#[cfg(target_os = "linux")]
mod resident;
mod threads;

use umalloc::hosted::HostedHeap;
use umalloc_support::process::alone;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();
