//! Correct code sees no fault, and the heap keeps its promises.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::{slice, thread};

use umalloc::Reclaim;

use crate::support::fatal::{Heap, heap, layout};
use crate::support::sim::move_to;

/// Allocates, resizes and frees at random, and returns what is still live.
fn churn(heap: &Heap, seed: u64) -> Vec<(usize, Layout)> {
    let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
    let is_all =
        |block: *mut u8, len, byte| unsafe { slice::from_raw_parts(block, len) == vec![byte; len] };
    for _ in 0..2500 {
        let bits = rng.u32(2..18);
        let (size, align) = (rng.usize(1..1 << bits), 1 << rng.u32(..bits));
        let (block, new) = if live.is_empty() || rng.bool() {
            let new = Layout::from_size_align(size, align).unwrap();
            let block = unsafe { heap.alloc_zeroed(new) };
            assert!(block.is_null() || is_all(block, size, 0));
            (block, new)
        } else {
            let (block, old): (*mut u8, Layout) = live.swap_remove(rng.usize(..live.len()));
            let how = rng.u8(..4);
            let moved = match how {
                0 | 1 => unsafe { heap.realloc(block, old, size) },
                _ => std::ptr::null_mut(),
            };
            match how {
                _ if !moved.is_null() => assert!(is_all(moved, size.min(old.size()), 7)),
                2 => unsafe { heap.free(NonNull::new(block).unwrap()) },
                _ => unsafe { heap.dealloc(block, old) },
            }
            (moved, Layout::from_size_align(size, old.align()).unwrap())
        };
        if let Some(start) = NonNull::new(block) {
            assert!(block.addr().is_multiple_of(new.align()) && heap.contains(block));
            assert_eq!(unsafe { heap.usable_size(start) }, size);
            unsafe { block.write_bytes(7, size) };
            live.push((block, new));
        }
    }
    live.into_iter()
        .map(|(block, layout)| (block.expose_provenance(), layout))
        .collect()
}

#[test]
fn random_use_on_three_cpus_is_listed_exactly_and_all_comes_back() {
    for bytes in [4 << 10, 100 << 10, 32 << 20] {
        let heap = heap(bytes);
        let empty = heap.totals();
        let workers = [0, 1, 2].map(|cpu| {
            thread::spawn(move || {
                move_to(cpu);
                churn(heap, cpu as u64)
            })
        });
        let live: BTreeMap<_, _> = workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect();
        assert_eq!(heap.check(), Ok(()));
        let listed: Vec<_> = heap
            .live_items(..)
            .map(|item| (item.address, item.size))
            .collect();
        assert_eq!(
            listed,
            Vec::from_iter(
                live.iter()
                    .map(|(&address, layout)| (address, layout.size()))
            )
        );
        for (address, layout) in live {
            unsafe { heap.dealloc(std::ptr::with_exposed_provenance_mut(address), layout) };
        }
        assert_eq!(heap.totals().used, 0, "the quarantine counts as cached");
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(heap.totals(), empty);
    }
}

#[test]
fn no_request_fails_for_memory_in_quarantine() {
    let heap = heap(1 << 20);
    for _ in 0..3 {
        let block = unsafe { heap.alloc(layout(900 << 10)) };
        assert!(!block.is_null());
        unsafe { heap.dealloc(block, layout(900 << 10)) };
    }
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
    assert!(
        size_of::<umalloc::Heap>() <= 16 << 10,
        "{}",
        size_of::<umalloc::Heap>()
    );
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
