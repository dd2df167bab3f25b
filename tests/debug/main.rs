//! The `debug` feature. The test harness itself runs on it, as the global allocator.

#![cfg(not(miri))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "misuse is the subject")]

mod blocks;
mod callers;
mod failures;
mod faults;
mod hosted;
mod leaks;
mod pages;
mod zones;

use umalloc_support as support;

#[global_allocator]
static HEAP: umalloc::hosted::HostedHeap = umalloc::hosted::HostedHeap::new();
