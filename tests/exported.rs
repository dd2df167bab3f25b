//! `export_c!` over a heap that Rust uses too. The C functions' own tests are in `tests/c`.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;
use std::ptr;

use umalloc::{Heap, Reclaim, StaticMemory};
use umalloc_support::process::alone;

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

#[test]
fn c_shrinks_in_a_full_heap() {
    alone(|| {
        // SAFETY: no size is 0, and each block is used within its size and given up once.
        unsafe {
            let shrinks = [
                (500_000, 4096),
                (500_000, 2000),
                (20_000, 4000),
                (4600, 4096),
                (256, 100),
                (48, 1),
            ];
            // These put the small sizes in slabs.
            for size in [256, 48].repeat(1000) {
                assert!(!krealloc(ptr::null_mut(), size, 0).is_null());
            }
            let blocks = shrinks.map(|(from, to)| (krealloc(ptr::null_mut(), from, 0), to));
            for (block, to) in blocks {
                block.write_bytes(7, to);
                for size in [40_000, 4096, 512, to, 16] {
                    while !krealloc(ptr::null_mut(), size, 0).is_null() {}
                }
                let block = krealloc(block, to, 0);
                assert!(!block.is_null() && ksize(block) >= to, "{to}");
                assert!((0..to).all(|at| *block.add(at) == 7));
                kfree(block);
            }
        }
        assert_eq!(HEAP.check(), Ok(()));
    });
}
