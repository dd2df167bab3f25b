//! The usual set-up: a [`Memory`] gets the firmware's memory map, and serves the heap and frames from it.

use umalloc::Memory;
use umalloc::frames::Frames;

use super::{HEAP, Platform};
use crate::machine::{MAX_CPUS, MemoryMap};
use crate::stack;

/// Bytes in a frame.
pub const FRAME: usize = 4096;

/// The heap's type.
pub type Heap = Memory<Platform, MAX_CPUS>;

/// Its frames.
pub static FRAMES: &Frames<Platform, MAX_CPUS> = HEAP.frames();

/// A heap with no memory.
pub const fn empty_heap() -> Heap {
    Heap::new()
}

/// Gives it all of `map`.
///
/// # Safety
/// The map's ranges are mapped RAM that nothing else uses, now or later. This runs once.
pub unsafe fn init(map: &MemoryMap) {
    let usable = || (map.ranges().iter()).map(|range| range.start as u64..range.end as u64);
    // RAM may begin at address 0, whose frame would have no pointer.
    let null = 0..FRAME as u64;
    // SAFETY: the caller gives us the RAM, which is mapped at its physical address.
    unsafe { HEAP.init(0, usable, &[null]) }.expect("usable RAM");
    println!("memory: {}", HEAP.stats());
    #[cfg(pooled_stacks)]
    stack::tasks::init();
}

/// All the bytes that the heap can ever have.
pub fn capacity() -> usize {
    HEAP.stats().total
}

/// The bytes that are available, or that the tasks' stacks account for.
pub fn unused() -> usize {
    HEAP.stats().available + stack::tasks::frames() * FRAME
}
