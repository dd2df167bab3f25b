//! `libumalloc_hosted.so`: the functions of `umalloc.h` and the `malloc` family, over the hosted heap.

#![cfg(target_os = "linux")]

mod fork;
mod malloc;
#[cfg(target_env = "gnu")]
mod popen;
mod report;

use umalloc::hosted::HostedHeap;

/// The heap.
static HEAP: HostedHeap = HostedHeap::new();

umalloc::export_c!(HEAP, report::complain);
