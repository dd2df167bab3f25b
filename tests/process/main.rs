//! `HostedHeap` as the global allocator of a process, which these tests have to themselves.

#[cfg(target_os = "linux")]
mod resident;
mod threads;

use std::sync::{Mutex, MutexGuard, PoisonError};

use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// Keeps the other tests from running, since all read the figures of one heap.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
