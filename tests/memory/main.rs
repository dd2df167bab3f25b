//! One memory: pages move between a heap and frames, through the public interface.

#![allow(clippy::single_range_in_vec_init, reason = "a map may have one range")]

mod model;
mod pages;
mod setup;
mod stats;

use std::alloc::{GlobalAlloc, Layout};
use std::iter;
use std::ops::{Deref, Range};

use umalloc::Memory;
use umalloc::frames::{FrameConfig, Frames};
use umalloc::platform::{Platform, Portable};
use umalloc_support as support;

use support::frames::{CPUS, GIB, Ram};

/// A [`Memory`] with RAM behind its physical addresses, which start at 1 GiB.
struct Machine<P: Platform = Portable> {
    /// It is dropped before its RAM.
    memory: Box<Memory<P, CPUS>>,
    /// The RAM.
    ram: Ram,
}

impl<P: Platform> Machine<P> {
    /// One that has not been set up.
    fn cold(config: FrameConfig, bytes: u64) -> Self {
        Self {
            memory: Box::new(Memory::with_config(config)),
            ram: Ram::new(bytes),
        }
    }

    /// The offset of its direct map.
    fn offset(&self) -> usize {
        self.ram.addresses().start.wrapping_sub(GIB) as usize
    }

    /// Its physical addresses.
    fn physical(&self) -> Range<u64> {
        GIB..GIB + (self.ram.addresses().end - self.ram.addresses().start)
    }

    /// One with `bytes` in frames as `config` says.
    fn with(config: FrameConfig, bytes: u64) -> Self {
        let machine = Self::cold(config, bytes);
        // SAFETY: the RAM is ours, and the box does not move its contents.
        unsafe { machine.init(machine.offset(), || [machine.physical()], &[]) }.unwrap();
        machine
    }

    /// One with `bytes` in frames of 4 KiB.
    fn new(bytes: u64) -> Self {
        Self::with(FrameConfig::new(), bytes)
    }
}

impl<P: Platform> Deref for Machine<P> {
    type Target = Memory<P, CPUS>;

    fn deref(&self) -> &Self::Target {
        &self.memory
    }
}

/// Blocks of `layout`, until `heap` refuses.
fn fill(heap: &impl GlobalAlloc, layout: Layout) -> Vec<*mut u8> {
    // SAFETY: no test's layout is empty.
    iter::from_fn(|| Some(unsafe { heap.alloc(layout) }).filter(|it| !it.is_null())).collect()
}

/// Frees `blocks` of `layout`.
fn empty(heap: &impl GlobalAlloc, layout: Layout, blocks: impl IntoIterator<Item = *mut u8>) {
    // SAFETY: the tests pass live blocks.
    (blocks.into_iter()).for_each(|block| unsafe { heap.dealloc(block, layout) });
}

/// The addresses of single frames, until `frames` refuses.
fn take_all<P: Platform>(frames: &Frames<P, CPUS>) -> Vec<u64> {
    iter::from_fn(|| Some(frames.alloc().ok()?.into_raw())).collect()
}

/// Frees single frames.
fn put<P: Platform>(frames: &Frames<P, CPUS>, addresses: &[u64]) {
    // SAFETY: the tests pass frames that they own.
    unsafe { frames.free_many(addresses) }.unwrap();
}
