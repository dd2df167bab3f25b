//! How much of a heap can be had, after use that tends to waste it.

use std::alloc::GlobalAlloc;

use umalloc::TypedZone;
use umalloc::platform::Platform;

use crate::support::{Arena, KIB, MIB, Shadow, layout, on_both_guards, totals};

fn a_heap_that_is_filled_amid_resizes_is_nearly_full<P: Platform>() {
    const LEN: usize = 96 * MIB;
    let (_arena, heap) = Arena::with_heap::<P>(LEN);
    let (mut blocks, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    loop {
        let (step, index) = (rng.u8(..10), rng.usize(..blocks.len().max(1)));
        // SAFETY: no size is 0, and each block is used with its latest layout.
        let (block, size) = unsafe {
            if step < 5 || blocks.is_empty() {
                let size = rng.usize(1..=8 * KIB);
                (heap.alloc(layout(size, 8)), size)
            } else if step == 5 {
                let (block, size) = blocks.swap_remove(index);
                heap.dealloc(block, layout(size, 8));
                continue;
            } else {
                let ((block, old), size) = (blocks[index], rng.usize(1..=80 * KIB));
                let resized = heap.realloc(block, layout(old, 8), size);
                if !resized.is_null() {
                    blocks.swap_remove(index);
                }
                (resized, size)
            }
        };
        if block.is_null() {
            break;
        }
        blocks.push((block, size));
    }
    let asked: usize = blocks.iter().map(|&(_, size)| size).sum();
    assert!(asked >= LEN / 100 * 92, "{asked}");
}

fn a_few_tiny_survivors_leave_room_for_other_sizes<P: Platform>() {
    for len in [4 * MIB, 12 * MIB] {
        for size in [24, 40, 56] {
            let (_arena, heap) = Arena::with_heap::<P>(len);
            // SAFETY: the layout is not empty, and each block is freed with it at most once.
            unsafe {
                let blocks = std::iter::repeat_with(|| heap.alloc(layout(size, 8)));
                let blocks = Vec::from_iter(blocks.take_while(|block| !block.is_null()));
                let doomed = blocks.iter().enumerate().filter(|(nth, _)| nth % 300 != 0);
                doomed.for_each(|(_, &block)| heap.dealloc(block, layout(size, 8)));
            }
            let served = Shadow::new(&heap).exhaust(KIB, 8);
            assert!(served >= len / 10 * 7, "{served} of {len} after {size}");
        }
    }
}

fn the_end_of_a_region_is_given_back_if_no_live_block_need_lie_there<P: Platform>() {
    for len in [256 * KIB, 2 * MIB, 32 * MIB] {
        let (arena, heap) = Arena::with_heap::<P>(len);
        let zone = TypedZone::new(&heap, "kept");
        let (_item, mut kept) = (zone.alloc([0_u8; 200]).unwrap(), Shadow::new(&heap));
        for size in [8, 24, 100, 360, 1000, 5000] {
            kept.alloc_many(3, size);
        }
        // These reach the end, and leave buckets, depots and slabs behind.
        for size in [360, 1000, 5000] {
            Shadow::new(&heap).alloc_many(len / 10 * 7 / size, size);
        }
        assert_eq!(arena.take_back(&heap, len / 2..len), Ok(()), "{len}");
        assert_eq!(totals(&heap).total, len / 2);
    }
}

on_both_guards!(
    a_heap_that_is_filled_amid_resizes_is_nearly_full,
    a_few_tiny_survivors_leave_room_for_other_sizes,
    the_end_of_a_region_is_given_back_if_no_live_block_need_lie_there,
);
