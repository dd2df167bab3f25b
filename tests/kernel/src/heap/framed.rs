//! The set-up for a kernel with nothing else: umalloc's frame allocator gets the firmware's memory
//! map, and the heap borrows from that.

use umalloc::Reclaim;
use umalloc::frames::{FrameConfig, Frames};

use super::{HEAP, Heap, Platform};
use crate::machine::{MAX_CPUS, MemoryMap};
use crate::stack;

/// Bytes in a frame.
pub const FRAME: usize = 4096;

/// All free RAM. It has none until [`init`].
pub static FRAMES: Frames<Platform, MAX_CPUS> = Frames::new(FrameConfig::new());

/// The frame allocator, as the heap has it.
pub type Source = &'static Frames<Platform, MAX_CPUS>;

/// A heap whose source has no memory.
pub const fn empty_heap() -> Heap {
    Heap::with_source(&FRAMES)
}

/// Gives the frame allocator all of `map`.
///
/// # Safety
/// The map's ranges are mapped RAM that nothing else uses, now or later.
pub unsafe fn init(map: &MemoryMap) {
    let usable = (map.ranges().iter()).map(|range| range.start as u64..range.end as u64);
    // SAFETY: the caller gives us the RAM, which is mapped at its physical address.
    let added = unsafe {
        FRAMES.set_direct_map(0, u64::MAX).expect("one direct map");
        FRAMES.add_mapped(usable, [])
    };
    println!("frames: {}", added.expect("RAM for the tables"));
    // Not `DrainCpu`: a handler may be the one that is short, and must not wait for other CPUs.
    FRAMES.on_shortage(|_| HEAP.reclaim(Reclaim::Drain));
    stack::tasks::init();
}

/// All the bytes that the heap can ever have.
pub fn capacity() -> usize {
    FRAMES.totals().total as usize * FRAME
}

/// The bytes of the frames that are free, or that the tasks' stacks account for.
pub fn unused() -> usize {
    (FRAMES.totals().free as usize + stack::tasks::frames()) * FRAME
}
