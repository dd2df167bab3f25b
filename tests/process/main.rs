//! `HostedHeap` as the global allocator of a process, of which each test has its own.

#[path = "../common/alone.rs"]
mod alone;
mod growth;
#[cfg(target_os = "linux")]
mod resident;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[allow(dead_code, reason = "these tests only count instructions")]
#[path = "../trust/stepper.rs"]
mod stepper;
mod threads;

use alone::alone;
use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();
