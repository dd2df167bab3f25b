//! One memory: pages move between a heap and frames, through the public interface.

mod model;
mod pages;
mod setup;
mod stats;
mod wired;

use std::alloc::GlobalAlloc;
use std::iter;
use std::ops::{Deref, Range};

use umalloc::Memory;
use umalloc::frames::{FrameConfig, Frames};

use crate::support::frames::{CPUS, GIB, Ram};
use crate::support::sim::HintedSim;
use crate::support::{empty, fill, layout};

/// A [`Memory`] with RAM behind its physical addresses, which start at 1 GiB.
struct Machine {
    /// It is dropped before its RAM.
    memory: Box<Memory<HintedSim, CPUS>>,
    ram: Ram,
}

impl Machine {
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

impl Deref for Machine {
    type Target = Memory<HintedSim, CPUS>;

    fn deref(&self) -> &Self::Target {
        &self.memory
    }
}

/// Fills `heap` with small blocks, and frees them in a random order.
fn burst(heap: &impl GlobalAlloc) {
    let mut blocks = fill(heap, layout(64, 8));
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    empty(heap, layout(64, 8), blocks);
}

/// The percentage of `frames` that can be had. They are freed again.
fn reachable(frames: &Frames<HintedSim, CPUS>) -> u64 {
    let taken = take_all(frames);
    put(frames, &taken);
    taken.len() as u64 * 100 / frames.totals().total
}

/// The addresses of single frames, until `frames` refuses.
fn take_all(frames: &Frames<HintedSim, CPUS>) -> Vec<u64> {
    iter::from_fn(|| Some(frames.alloc().ok()?.into_raw())).collect()
}

/// Frees single frames.
fn put(frames: &Frames<HintedSim, CPUS>, addresses: &[u64]) {
    // SAFETY: the tests pass frames that they own.
    unsafe { frames.free_many(addresses) }.unwrap();
}
