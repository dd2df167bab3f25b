//! The set-up for a kernel that needs no frames: the heap gets every free range of the firmware's memory map.

use core::ptr;

use umalloc::HeapOn;
use umalloc::source::NoSource;

use super::{HEAP, Platform};
use crate::machine::{MAX_CPUS, MemoryMap};

/// The heap's type. With the hinted guard, it is `KernelHeap<ThisCpu>`.
pub type Heap = HeapOn<Platform, NoSource, MAX_CPUS>;

/// A heap with no memory.
pub const fn empty_heap() -> Heap {
    Heap::new()
}

/// Gives the heap all of `map`.
///
/// # Safety
/// The map's ranges are mapped RAM that nothing else uses, now or later.
pub unsafe fn init(map: &MemoryMap) {
    for range in map.ranges() {
        let start = ptr::with_exposed_provenance_mut(range.start);
        // SAFETY: by the caller's promise.
        match unsafe { HEAP.add_region(start, range.len()) } {
            Ok(()) => println!("region: {range:x?}"),
            // Real maps have slivers that are too small to use.
            Err(error) => println!("skipped {range:x?}: {error}"),
        }
    }
}

/// All the bytes that the heap can ever have.
pub fn capacity() -> usize {
    let ranges = crate::machine().memory.ranges();
    ranges.iter().map(|range| range.len()).sum()
}

/// The bytes that are neither in use, nor cached, nor the heap's own records.
pub fn unused() -> usize {
    HEAP.totals().free
}
