//! The set-up for a kernel that already has a small `linked_list_allocator` heap: umalloc owns no
//! memory, borrows chunks from that heap, and gives them back.

use core::ptr;

use umalloc::HeapOn;
use umalloc::source::LinkedListSource;

use super::{HEAP, Platform};
use crate::machine::{MAX_CPUS, MemoryMap};

/// The size of the heap that most hobby kernels start with.
const SIZE: usize = 100 << 10;

/// The heap's type. Its source is the older heap, behind a lock that masks interrupts.
pub type Heap = HeapOn<Platform, LinkedListSource<Platform>, MAX_CPUS>;

/// A heap whose source has no memory.
pub const fn empty_heap() -> Heap {
    Heap::with_source(LinkedListSource::new())
}

/// Gives the source [`SIZE`] bytes of `map`.
///
/// # Safety
/// The map's ranges are mapped RAM that nothing else uses, now or later. This runs once.
pub unsafe fn init(map: &MemoryMap) {
    let range = map.ranges().iter().find(|range| range.len() >= SIZE);
    let start = ptr::with_exposed_provenance_mut(range.expect("RAM for the heap").start);
    // SAFETY: by the caller's promise, the memory is free and nothing is on loan yet.
    unsafe { HEAP.source().with(|list| list.init(start, SIZE)) };
    println!("source: {SIZE} bytes at {start:p}");
}

/// All the bytes that the heap can ever have.
pub fn capacity() -> usize {
    SIZE
}

/// The bytes that the source has not lent.
pub fn unused() -> usize {
    HEAP.source().free_bytes()
}
