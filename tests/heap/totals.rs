//! What a heap says about itself and its blocks.

use std::ptr;

use umalloc::platform::Portable;
use umalloc::{Heap, Reclaim};

use crate::support::{Arena, KIB, MIB, Shadow, assert_all_returned, totals};

#[test]
fn totals_follow_bytes_from_free_to_used_to_cached_and_back() {
    let (_arena, heap) = Arena::with_heap::<Portable>(4 * MIB);
    let new = totals(&heap);
    assert_eq!((new.total, new.used, new.cached), (4 * MIB, 0, 0));
    assert!(new.metadata > 0 && new.largest_free == new.free);

    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(1000, 360);
    shadow.alloc_many(1, 100_000);
    let busy = totals(&heap);
    assert_eq!(busy.used, 1000 * 384 + 100_000);
    assert!(busy.metadata > new.metadata && busy.metadata < new.metadata + busy.used / 10);

    shadow.clear();
    let idle = totals(&heap);
    assert!(idle.used == 0 && idle.cached >= 384, "{idle:?}");
    assert_all_returned(&heap, new);
}

#[test]
fn the_largest_free_block_can_always_be_allocated() {
    let mut rng = fastrand::Rng::with_seed(9);
    for len in [600, 4 * KIB, 40 * KIB, 100 * KIB, MIB] {
        let (_arena, heap) = Arena::with_heap::<Portable>(len);
        let mut shadow = Shadow::new(&heap);
        for _ in 0..100 {
            (0..20).for_each(|_| shadow.step(&mut rng, len.ilog2() - 2));
            let largest = heap.totals().largest_free;
            if largest > 0 {
                Shadow::new(&heap).alloc_many(1, largest);
            }
            // With nothing cached, nothing much larger can be had.
            heap.reclaim(Reclaim::DrainCpu);
            let more = heap.totals().largest_free / 7 * 9 + 2 * KIB;
            assert_eq!(Shadow::new(&heap).alloc(more, 8), None, "{heap:?}");
        }
    }
}

#[test]
fn contains_knows_the_heaps_memory_from_all_other() {
    let (arena, heap) = (Arena::new(192 * KIB), Heap::new());
    assert!(!heap.contains(arena.at(100 * KIB)));
    arena.give(&heap, 64 * KIB..128 * KIB).unwrap();
    assert!(heap.contains(arena.at(100 * KIB)) && heap.contains(arena.at(128 * KIB - 1)));
    for outside in [64 * KIB - 1, 128 * KIB, 150 * KIB] {
        assert!(!heap.contains(arena.at(outside)));
    }
    for address in [0, 1, usize::MAX] {
        assert!(!heap.contains(ptr::without_provenance::<u8>(address)));
    }
    arena.extend(&heap, 128 * KIB..192 * KIB).unwrap();
    assert!(heap.contains(arena.at(150 * KIB)) && !heap.contains(&heap));
}

#[test]
fn blocks_are_freed_without_a_size_in_any_number_of_regions() {
    let (arena, heap) = (Arena::new(100 * 64 * KIB), Heap::new());
    for nth in 0..100 {
        arena
            .give(&heap, nth * 64 * KIB..(nth + 1) * 64 * KIB)
            .unwrap();
    }
    let (before, mut shadow) = (heap.totals(), Shadow::new(&heap));
    shadow.alloc_many(100, 40 * KIB);
    for size in [8, 24, 360, 3000] {
        shadow.alloc_many(400, size);
    }
    while shadow.count() > 0 {
        // SAFETY: the block is live, and is not used again.
        unsafe { heap.free(shadow.take(0).start) };
    }
    assert_all_returned(&heap, before);
}
