//! What the tests share.

use proptest::test_runner::Config;
use std::alloc::Layout;
use umalloc::{Heap, Reclaim};

/// Runs `test` on a new heap of `bytes`, and checks that it gives all its memory back.
pub fn with_heap(bytes: usize, test: impl FnOnce(&Heap)) {
    let mut memory = Vec::<u8>::with_capacity(bytes);
    let heap = Heap::new();
    // SAFETY: nothing else uses the memory, and it outlives the heap.
    unsafe { heap.add_region(memory.as_mut_ptr(), bytes) }.unwrap();
    test(&heap);
    heap.check().unwrap();
    heap.reclaim(Reclaim::Drain);
    assert_eq!(heap.totals().used, 0, "memory was not given back");
}

/// A layout that is known to be valid.
pub fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

/// `len` bytes that differ with `seed` and with their position.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len)
        .map(|at| (seed * 31 + at * 7 + at / 251) as u8)
        .collect()
}

/// Runs `count` cases, unless `PROPTEST_CASES` asks for another number.
pub fn cases(count: u32) -> Config {
    let mut config = Config::default();
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = count;
    }
    config.failure_persistence = None;
    config
}
