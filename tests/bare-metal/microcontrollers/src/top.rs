//! Regions that end at the very top of a 32-bit address space, which no process can map.
//!
//! The board's RAM starts at 2 GiB, and the emulator is given 2 GiB of it.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use semihosting::println;
use umalloc::platform::CriticalSection;
use umalloc::source::NoSource;
use umalloc::{HeapOn, Reclaim, RegionError};

/// A heap at the top.
type Heap = HeapOn<CriticalSection, NoSource, 1>;

/// A heap that is never used, and so can be copied.
static NEW: Heap = Heap::new();

/// The address `len` bytes below the top.
fn below_top(len: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(len.wrapping_neg())
}

/// Fills heaps that reach the top at once, and heaps that are extended to it.
pub fn run() {
    for (len, extension) in [
        (1000, 0),
        (4096, 0),
        (300_001, 0),
        (300_000, 4096),
        (300_000, 200_000),
    ] {
        // SAFETY: the RAM below the regions is unused too, and a heap is too large for the stack.
        let heap = unsafe {
            let place = below_top(1 << 20).cast::<Heap>();
            place.copy_from_nonoverlapping(&raw const NEW, 1);
            &*place
        };
        // SAFETY: nothing else uses the top of RAM, and what is refused is not touched.
        unsafe {
            assert_eq!(
                heap.add_region(below_top(len), len + 1),
                Err(RegionError::Wraps)
            );
            assert_eq!(heap.add_region(below_top(len), len - extension), Ok(()));
            if extension > 0 {
                assert_eq!(heap.extend(below_top(extension), extension), Ok(()));
            }
            assert_eq!(
                heap.add_region(below_top(512), 512),
                Err(RegionError::Overlaps)
            );
            assert!(heap.extend(below_top(0), 4096).is_err());
        }
        let before = heap.totals();
        let sizes = [
            (before.largest_free, 1),
            (len / 200 + 8, 8),
            (384, 128),
            (4096, 4096),
        ];
        for (size, align) in sizes {
            let served = fill(heap, Layout::from_size_align(size, align).unwrap());
            assert!(
                served + 2 * size + 2 * align > before.free / 10 * 7,
                "{served} of {len}"
            );
        }
        // No address up there has this alignment, and rounding one up to it wraps.
        assert_eq!(fill(heap, Layout::from_size_align(8, 1 << 30).unwrap()), 0);
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
    }
    println!("used the top of the address space");
}

/// Allocates until `heap` refuses, tries to grow each block, checks and frees it, and returns the
/// bytes served.
fn fill(heap: &Heap, layout: Layout) -> usize {
    // SAFETY: the layout is not empty, and each block is used within its size until it is freed.
    unsafe {
        let mut blocks = Vec::with_capacity(800);
        while let Some(block) = ptr::NonNull::new(heap.alloc(layout)) {
            block.write_bytes(blocks.len() as u8, layout.size());
            blocks.push(block);
        }
        for (tag, block) in blocks.iter().enumerate().rev() {
            let grown = heap.realloc(block.as_ptr(), layout, layout.size() + 4096);
            let block = ptr::NonNull::new(grown).unwrap_or(*block);
            assert!(heap.contains(block.as_ptr()) && heap.usable_size(block) >= layout.size());
            let bytes = core::slice::from_raw_parts(block.as_ptr(), layout.size());
            assert!(bytes.iter().all(|&byte| byte == tag as u8));
            heap.free(block);
        }
        blocks.len() * layout.size()
    }
}
