//! `export_c!` over a heap that Rust uses too. The C functions' own tests are in `tests/c`.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;

use umalloc::{Heap, Reclaim, StaticMemory};

static MEMORY: StaticMemory<{ 8 << 20 }> = StaticMemory::new();
static HEAP: Heap = Heap::with_memory(&MEMORY);

umalloc::export_c!(HEAP, |line| panic!("{line}"));

unsafe extern "C" {
    fn krealloc(block: *mut u8, size: usize, flags: c_int) -> *mut u8;
    fn ksize(block: *const u8) -> usize;
    fn kfree(block: *mut u8);
}

#[test]
fn c_resizes_and_frees_the_blocks_of_rust() {
    for old in (1..140).chain([40_000, 40_008]) {
        for new in [1, 16, 24, 32, 100, 50_000] {
            // SAFETY: no size is 0, and each block is given up once.
            unsafe {
                let block = HEAP.alloc(Layout::from_size_align(old, 1).unwrap());
                block.write_bytes(7, old);
                let block = krealloc(block, new, 0);
                assert!(
                    block.addr().is_multiple_of(16) && ksize(block) >= new,
                    "{old} to {new}"
                );
                assert!((0..old.min(new)).all(|at| *block.add(at) == 7));
                kfree(block);
            }
        }
    }
    assert_eq!(HEAP.check(), Ok(()));
    HEAP.reclaim(Reclaim::DrainCpu);
    assert_eq!(HEAP.totals().used, 0);
}
