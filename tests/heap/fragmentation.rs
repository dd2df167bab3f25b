//! How much of a heap can be had after use that tends to waste it. A request is served if any hole
//! holds it, whatever the hole's alignment, its place in its bin, or the slab that it is in.

use std::alloc::GlobalAlloc;

use fastrand::Rng;

use umalloc::platform::Portable;

use crate::support::sim::HintedSim;
use crate::support::{
    Arena, Block, Judged, KIB, MIB, PAGE, Shadow, empty, fill, heap_of, layout, on_judged_heap,
    serves, totals,
};

/// Fills the heap with blocks of `size`, frees every other one, and returns how many.
fn make_holes(shadow: &mut Judged<'_>, size: usize) -> usize {
    shadow.exhaust(size, 8);
    let addresses = shadow.addresses();
    shadow.free_where(|at| addresses.binary_search(&at).unwrap() % 2 == 0)
}

#[test]
fn holes_serve_classes_whose_natural_alignment_they_lack() {
    for (hole, request, align) in [
        (4600, 4000, 8),
        (4600, 4096, 8),
        (4600, 4097, 8),
        (4600, 4096, 16),
        (4600, 4096, 64),
        (2300, 2048, 1),
        (9000, 8192, 8),
        (18_000, 16_000, 8),
        (33_000, 32_768, 16),
        (33_000, 30_000, 8),
    ] {
        on_judged_heap(4 * MIB, &mut |_, shadow| {
            let holes = make_holes(shadow, hole);
            let served = shadow.exhaust(request, align) / request;
            assert!(served >= holes, "{served} × {request} in {holes} × {hole}");
        });
    }
}

#[test]
fn a_block_that_lacks_its_natural_alignment_never_reaches_one_who_needs_it() {
    for (hole, size) in [(4600, PAGE), (2300, 2048), (33_000, 1024), (33_000, 256)] {
        on_judged_heap(MIB, &mut |_, shadow| {
            make_holes(shadow, hole);
            let first = shadow.count();
            shadow.exhaust(size, 8);
            let squeezed: Vec<_> = (first..shadow.count()).map(|i| shadow.extent(i)).collect();
            // With room again, the class is cached, and those blocks go to its buckets.
            shadow.free_where(|at| squeezed.iter().all(|block| block.start != at));
            while shadow.count() > 0 {
                shadow.free(0);
                // The shadow checks the alignment.
                shadow.alloc(size, size).unwrap();
                shadow.free(shadow.count() - 1);
            }
        });
    }
}

#[test]
fn a_hole_is_found_behind_any_number_that_are_too_small() {
    for (fitting, size, short, short_size) in [
        (40, 70_000, 8, 66_000),
        (1, 70_000, 60, 69_984),
        (3, 40_000, 200, 37_000),
        (2, 1_000_000, 9, 999_000),
    ] {
        for short_ones_last in [true, false] {
            let len = (fitting * (size + 33 * KIB) + short * (short_size + 33 * KIB)) / 20 * 21;
            on_judged_heap(len + 64 * KIB, &mut |_, shadow| {
                let mut kinds = [(fitting, size), (short, short_size)].map(|(count, size)| {
                    let apart = |_| [size, 33 * KIB].map(|size| shadow.alloc(size, 8).unwrap())[0];
                    Vec::from_iter((0..count).map(apart))
                });
                shadow.fill_up();
                if !short_ones_last {
                    kinds.reverse();
                }
                for holes in kinds {
                    shadow.free_where(|at| holes.contains(&at));
                }
                shadow.alloc_many(fitting, size);
            });
        }
    }
}

#[test]
fn the_one_hole_that_is_aligned_is_found() {
    for (hole, size, align) in [
        (33_008, 32 * KIB, PAGE),
        (33_008, 33_000, 256),
        (41_008, 40_000, 8 * KIB),
        (33_008, 30 * KIB, 64 * KIB),
    ] {
        on_judged_heap(16 * MIB, &mut |_, shadow| {
            shadow.exhaust(hole, 8);
            let addresses = shadow.addresses();
            shadow.fill_up();
            let fits = |at: usize| at.next_multiple_of(align) + size <= at + hole;
            let nth = addresses.iter().position(|&at| fits(at)).unwrap();
            shadow.free_where(|at| at == addresses[nth]);
            let others = Vec::from_iter(addresses[nth % 2..].iter().copied().step_by(2));
            assert!(shadow.free_where(|at| others.binary_search(&at).is_ok() && !fits(at)) > 100);
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
        });
    }
}

#[test]
fn the_gap_after_a_small_block_with_a_large_alignment_serves_others() {
    for (size, align) in [
        (24, PAGE),
        (24, 2 * PAGE),
        (1, 2048),
        (24, 1024),
        (100, PAGE),
        (600, PAGE),
        (PAGE + 8, PAGE),
    ] {
        on_judged_heap(512 * KIB, &mut |_, shadow| {
            let blocks = shadow.exhaust(size, align) / size;
            let stride = size.next_multiple_of(align);
            assert!(blocks >= 480 * KIB / stride, "{blocks} at {align}");
            let (gaps, served) = (blocks * (stride - size), shadow.exhaust(128, 8));
            assert!(served >= gaps / 4 * 3, "{size} at {align}: {served}");
        });
    }
}

#[test]
fn the_largest_free_is_served_and_nothing_larger() {
    let mut rng = Rng::with_seed(9);
    for len in [600, 4 * KIB, 40 * KIB, 100 * KIB, MIB] {
        on_judged_heap(len, &mut |heap, shadow| {
            for _ in 0..100 {
                (0..20).for_each(|_| shadow.step(&mut rng, len.ilog2() - 2));
                let largest = heap.totals().largest_free;
                assert!(largest == 0 || serves(heap, largest), "{largest}");
                // This refusal empties the caches, and dissolves the slabs.
                assert!(!serves(heap, len));
                let largest = heap.totals().largest_free;
                let more = if largest > 32 * KIB {
                    largest
                } else {
                    largest / 8 * 9 + 16
                };
                assert!(!serves(heap, more + 1), "{largest}");
            }
        });
    }
}

#[test]
fn the_free_places_of_sparse_slabs_serve_other_sizes() {
    for (len, size, percent_freed, request) in [
        (8 * MIB, 600, 65, 256),
        (4 * MIB, 1024, 65, 256),
        (4 * MIB, 2048, 70, 600),
        (4 * MIB, 360, 80, 128),
        (2 * MIB, 256, 65, 64),
        (2 * MIB, 128, 95, 512),
        (4 * MIB, 600, 95, 3000),
    ] {
        on_judged_heap(len, &mut |heap, shadow| {
            let mut rng = Rng::with_seed(3);
            shadow.exhaust(size, 8);
            let freed = size * shadow.free_where(|_| rng.u8(..100) < percent_freed);
            let served = shadow.exhaust(request, 8);
            assert!(served >= freed / 10 * 7, "{served} of {freed}, {size}");
            assert_eq!(totals(heap).used, shadow.used());
        });
    }
}

#[test]
fn the_survivors_of_a_sparse_slab_are_blocks_like_any_other() {
    for size in [8, 16, 24, 72, 96, 200, 600, 1500] {
        on_judged_heap(2 * MIB, &mut |heap, shadow| {
            let mut rng = Rng::with_seed(size as u64);
            shadow.alloc_many((MIB / size).min(8000), size);
            let small = shadow.addresses();
            shadow.fill_up();
            shadow.free_where(|at| small.binary_search(&at).is_ok() && rng.u8(..10) > 0);
            shadow.exhaust(2 * size + 40, 8);
            // Adopting a block again asks for its usable size, which must not have changed.
            let used = shadow.used();
            for index in (0..shadow.count()).rev() {
                let block = shadow.take(index);
                shadow.adopt(block);
            }
            assert_eq!((shadow.used(), totals(heap).used), (used, used));
            for _ in 0..4 {
                (0..300).for_each(|_| shadow.step(&mut rng, 11));
                assert_eq!(totals(heap).used, shadow.used());
            }
        });
    }
}

#[test]
fn a_long_lived_small_block_leaves_room_for_short_lived_large_ones() {
    for len in [100 * KIB, 4 * MIB] {
        let (_arena, heap) = Arena::with_heap::<Portable>(len);
        let (mut kept, mut rng) = (Shadow::new(&heap), Rng::with_seed(5));
        // The same numbers on 32 bits as on 64.
        let mut pick = |from: usize, to: usize| rng.u64(from as u64..to as u64) as usize;
        for round in 0..1500 {
            let large = layout(pick(len / 8, len / 3), 8);
            // SAFETY: the layout is not empty, and the block is freed with it.
            unsafe {
                let block = heap.alloc(large);
                assert!(!block.is_null(), "{large:?} in round {round}: {heap:?}");
                // Each small block is made while a large one is in the way, and outlives many.
                kept.alloc_many(1, pick(8, 200));
                heap.dealloc(block, large);
            }
            if kept.count() > 50 {
                kept.free(pick(1, kept.count()));
            }
        }
    }
}

#[test]
fn a_heap_that_is_filled_amid_resizes_is_nearly_full() {
    let heap = heap_of::<HintedSim>(96 * MIB);
    let (mut blocks, mut rng) = (Vec::new(), Rng::with_seed(1));
    loop {
        let (step, index) = (rng.u8(..10), rng.usize(..blocks.len().max(1)));
        if step < 5 || blocks.is_empty() {
            match Block::new(heap, layout(rng.usize(1..=8 * KIB), 8), false) {
                Some(block) => blocks.push(block),
                None => break,
            }
        } else if step == 5 {
            blocks.swap_remove(index).free(heap);
        } else if !blocks[index].resize(heap, rng.usize(1..=80 * KIB)) {
            break;
        }
    }
    let asked: usize = blocks.iter().map(|block| block.layout.size()).sum();
    assert!(asked >= 96 * MIB / 100 * 92, "{asked}");
}

#[test]
fn a_few_tiny_survivors_leave_room_for_other_sizes() {
    for (len, size) in [(4 * MIB, 24), (4 * MIB, 40), (4 * MIB, 56), (12 * MIB, 56)] {
        let (_arena, heap) = Arena::with_heap::<HintedSim>(len);
        let blocks = fill(&heap, layout(size, 8));
        let doomed = blocks.chunks(300).flat_map(|row| &row[1..]);
        empty(&heap, layout(size, 8), doomed.copied());
        let served = Shadow::new(&heap).exhaust(KIB, 8);
        assert!(served >= len / 10 * 7, "{served} of {len} after {size}");
    }
}
