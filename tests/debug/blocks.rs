//! Correct code sees no fault, and the heap keeps its promises.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::Mutex;

use umalloc::Reclaim;

use crate::support::fatal::{Heap, heap, layout};
use crate::support::sim::move_to;
use crate::support::{self, Block, on_threads, serves};

/// Allocates, resizes and frees at random, and returns what is still live.
fn churn(heap: &Heap, seed: u64) -> Vec<Block> {
    let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Vec::<Block>::new());
    for _ in 0..2500 {
        let bits = rng.u32(2..18);
        let (size, align) = (rng.usize(1..1 << bits), 1 << rng.u32(..bits));
        if live.is_empty() || rng.bool() {
            live.extend(Block::new(heap, support::layout(size, align), true));
        } else {
            let mut block = live.swap_remove(rng.usize(..live.len()));
            match rng.u8(..4) {
                0 | 1 if block.resize(heap, size) => live.push(block),
                2 => unsafe { heap.free(block.into_raw()) },
                _ => block.free(heap),
            }
        }
        if let Some(block) = live.last() {
            assert!(heap.contains(block.start.as_ptr()));
            assert_eq!(
                unsafe { heap.usable_size(block.start) },
                block.layout.size()
            );
        }
    }
    live
}

#[test]
fn random_use_on_three_cpus_is_listed_exactly_and_all_comes_back() {
    for bytes in [4 << 10, 100 << 10, 32 << 20] {
        let heap = heap(bytes);
        let (empty, live) = (heap.totals(), Mutex::new(Vec::new()));
        on_threads(3, &|cpu| {
            move_to(cpu);
            let blocks = churn(heap, cpu as u64);
            live.lock().unwrap().extend(blocks);
        });
        assert_eq!(heap.check(), Ok(()));
        let mut live = live.into_inner().unwrap();
        live.sort_by_key(Block::address);
        let listed = heap.live_items(..).map(|item| (item.address, item.size));
        let expected = live.iter().map(|it| (it.address(), it.layout.size()));
        assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected));
        live.into_iter().for_each(|block| block.free(heap));
        assert_eq!(heap.totals().used, 0, "the quarantine counts as cached");
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(heap.totals(), empty);
    }
}

#[test]
fn no_request_fails_for_memory_in_quarantine() {
    let heap = heap(1 << 20);
    (0..3).for_each(|_| assert!(serves(heap, 900 << 10)));
}

#[test]
fn layouts_with_no_room_for_a_frame_fail() {
    let (heap, most) = (heap(1 << 20), isize::MAX as usize);
    for (size, align) in [(most, 1), (most - 127, 8), (1, most / 2 + 1)] {
        assert!(unsafe { heap.alloc(Layout::from_size_align(size, align).unwrap()) }.is_null());
    }
    assert_eq!(heap.check(), Ok(()));
}

#[test]
#[cfg(feature = "allocator-api2")]
fn an_allocator_returns_the_length_that_may_be_used() {
    use allocator_api2::alloc::Allocator;

    let heap = heap(1 << 20);
    let block = heap.allocate_zeroed(layout(361)).unwrap();
    let grown = unsafe { heap.grow_zeroed(block.cast(), layout(361), layout(999)) }.unwrap();
    assert_eq!(
        (block.len(), unsafe { grown.as_ref() }),
        (361, &[0; 999][..])
    );
    unsafe { heap.deallocate(grown.cast(), layout(999)) };
}

#[test]
fn the_default_heap_stays_small() {
    let size = size_of::<umalloc::Heap>();
    assert!(size <= 16 << 10, "{size}");
}

#[test]
fn the_largest_free_block_leaves_room_for_its_frame() {
    let heap = heap(1 << 20);
    let largest = Layout::from_size_align(heap.totals().largest_free, 8).unwrap();
    assert!(largest.size() > 1 << 19);
    assert!(!unsafe { heap.alloc(largest) }.is_null());
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_frame_adds_what_the_manual_says() {
    let heap = heap(1 << 20);
    assert!(!unsafe { heap.alloc(layout(40_008)) }.is_null());
    assert_eq!(heap.totals().used, 40_008 + 248);
}
