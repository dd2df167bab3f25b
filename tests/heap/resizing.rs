//! Resizing in a full heap, and the cost of a block that keeps growing.

use std::alloc::GlobalAlloc;

use allocator_api2::alloc::Allocator;
use umalloc::platform::Platform;
use umalloc::source::{Policy, Source};
use umalloc::{HeapOn, Reclaim};

use crate::support::{
    Arena, KIB, Lender, MIB, PAGE, Shadow, layout, on_both_guards, on_judged_heap, totals,
};

/// Sizes before and after shrinking, with the alignment.
const SHRINKS: [(usize, usize, usize); 14] = [
    (500_000, 4096, 8),
    (500_000, 2000, 8),
    (500_000, 1, 1),
    (500_000, 32 * KIB, 16),
    (40_000, 39_990, 8),
    (20_000, 4000, 8),
    (4600, 4096, 8),
    (2300, 1024, 8),
    (256, 100, 8),
    (360, 256, 16),
    (72, 64, 8),
    (24, 8, 8),
    (8192, 100, PAGE),
    (1024, 64, 64),
];

fn shrinking_never_fails<P: Platform>() {
    for (from, to, align) in SHRINKS {
        on_judged_heap::<P>(4 * MIB, |heap, shadow| {
            // Small blocks come in a number that earns them slabs.
            let count = (MIB / from).clamp(4, 2000);
            (0..count).for_each(|_| _ = shadow.alloc(from, align).unwrap());
            for index in [count - 1, count / 2, 0] {
                shadow.fill_up();
                shadow.exhaust(to, align);
                assert!(shadow.resize(index, to), "{from} to {to}");
                assert_eq!(totals(heap).used, shadow.used());
            }
        });
    }
}

fn a_shrunk_block_can_be_resized_and_freed_in_every_way<P: Platform>() {
    for (from, to, align) in SHRINKS {
        on_judged_heap::<P>(MIB, |heap, shadow| {
            let count = (512 * KIB / from).min(600);
            (0..count).for_each(|_| _ = shadow.alloc(from, align).unwrap());
            shadow.fill_up();
            (0..count)
                .rev()
                .for_each(|index| assert!(shadow.resize(index, to), "{from} to {to}"));
            let mut rng = fastrand::Rng::with_seed(from as u64);
            for _ in 0..4 {
                (0..300).for_each(|_| shadow.step(&mut rng, 10));
                assert_eq!(totals(heap).used, shadow.used());
            }
        });
    }
}

fn a_block_shrinks_by_steps_to_one_byte_while_others_take_what_it_leaves<P: Platform>() {
    on_judged_heap::<P>(512 * KIB, |_, shadow| {
        let (mut size, mut index) = (200_000, 0);
        shadow.alloc_many(1, size);
        while size > 1 {
            shadow.fill_up();
            size = size * 7 / 8;
            assert!(shadow.resize(index, size), "{size}");
            index = shadow.count() - 1;
        }
    });
}

fn what_a_large_block_gives_up_serves_others<P: Platform>() {
    for to in [100_000, 32 * KIB, 4096, 2000, 8] {
        on_judged_heap::<P>(MIB, |_, shadow| {
            shadow.alloc_many(1, 500_000);
            shadow.fill_up();
            assert!(shadow.resize(0, to));
            assert!(shadow.alloc(499_000 - to * 9 / 8, 8).is_some(), "{to}");
        });
    }
}

fn the_allocator_trait_shrinks_in_a_full_heap<P: Platform>() {
    for (from, to, align) in SHRINKS {
        for new_align in [align, 1] {
            let (_arena, heap) = Arena::with_heap::<P>(MIB);
            let (old, new) = (layout(from, align), layout(to, new_align));
            let block = heap.allocate(old).unwrap().cast();
            let mut others = Shadow::new(&heap);
            others.fill_up();
            others.exhaust(to, new_align);
            // SAFETY: the block is live with the first layout, and then with the second.
            unsafe {
                let shrunk = heap.shrink(block, old, new);
                let shrunk = shrunk.unwrap_or_else(|_| panic!("{old:?} to {new:?}"));
                assert!(shrunk.len() >= to);
                heap.deallocate(shrunk.cast(), new);
            }
            assert_eq!(totals(&heap).used, others.used());
        }
    }
}

fn a_block_grows_into_the_room_that_another_left<P: Platform>() {
    for (freed, step) in [(0, KIB), (1, KIB), (0, 140 * KIB), (1, 140 * KIB)] {
        on_judged_heap::<P>(256 * KIB, |_, shadow| {
            shadow.alloc_many(2, 100 * KIB);
            shadow.free(freed);
            for size in (100 * KIB..=240 * KIB).step_by(step) {
                assert!(shadow.resize(0, size), "{size} without block {freed}");
            }
        });
    }
}

fn a_block_grows_into_both_of_its_neighbours<P: Platform>() {
    for (size, align, grown) in [
        (100 * KIB, 8, 300 * KIB),
        (100 * KIB, PAGE, 300 * KIB),
        (40_000, 16, 119_999),
        (20 * KIB, 8, 60 * KIB),
        (10 * KIB, 8, 30 * KIB),
    ] {
        on_judged_heap::<P>(MIB, |_, shadow| {
            shadow.exhaust(size, align);
            let addresses = shadow.addresses();
            let mut rows = addresses.windows(3);
            let row = rows.rfind(|row| row[2] - row[0] == 2 * size).unwrap();
            shadow.fill_up();
            shadow.free_where(|at| at == row[0] || at == row[2]);
            let index = (0..shadow.count()).find(|&index| shadow.extent(index).start == row[1]);
            assert!(shadow.resize(index.unwrap(), grown), "{size} to {grown}");
        });
    }
}

/// Grows `count` blocks in turn to `len` bytes each, `step` at a time, with a small block kept
/// after each step if `litter`. At most five times their final size may be copied.
fn assert_linear<P: Platform, S: Source>(
    heap: &HeapOn<P, S>,
    (count, step, litter): (usize, usize, bool),
    len: usize,
) {
    let (mut small, mut copied) = (Shadow::new(heap), 0);
    // SAFETY: no size is 0, and each block is used with its latest layout, within its size.
    unsafe {
        let mut blocks = Vec::from_iter((0..count).map(|_| heap.alloc(layout(step, 8))));
        for size in (step..len).step_by(step) {
            for block in &mut blocks {
                block.add(size - 1).write(size as u8 | 1);
                let grown = heap.realloc(*block, layout(size, 8), size + step);
                assert!(!grown.is_null(), "{count} of {size}");
                assert_eq!(grown.add(size - 1).read(), size as u8 | 1);
                if std::mem::replace(block, grown) != grown {
                    copied += size;
                }
            }
            let shape = (count, step, litter);
            assert!(copied <= 5 * count * len, "{shape:?}: {copied} at {size}");
            if litter {
                small.alloc_many(1, 100 + size / step % 50 * 100);
            }
        }
        let last = layout(len.next_multiple_of(step), 8);
        blocks.into_iter().for_each(|it| heap.dealloc(it, last));
    }
}

/// Ways to grow: how many blocks, by what step, and whether small ones come between.
const SHAPES: [(usize, usize, bool); 4] = [
    (1, 64 * KIB, false),
    (1, 5000, false),
    (1, 16 * KIB, true),
    (2, 32 * KIB, false),
];

fn a_growing_block_on_a_source_is_copied_in_proportion_to_its_size<P: Platform>() {
    let default = Policy::new();
    let heap = HeapOn::<P, _>::with_source(Lender::new(usize::MAX));
    assert_linear(&heap, SHAPES[0], 64 * MIB);
    drop(heap);
    for policy in [
        default,
        default.chunk_sizes(16 * KIB, 256 * KIB),
        default.releases_after(MIB).expects(256 * MIB),
    ] {
        for shape in SHAPES {
            let heap = HeapOn::<P, _>::with_source(Lender::with_policy(usize::MAX, policy));
            assert_linear(&heap, shape, 8 * MIB);
        }
    }
}

fn a_growing_block_in_a_region_is_copied_in_proportion_to_its_size<P: Platform>() {
    for shape in SHAPES {
        let (_arena, heap) = Arena::with_heap::<P>(48 * MIB);
        assert_linear(&heap, shape, 8 * MIB);
    }
}

fn room_to_grow_is_not_insisted_on<P: Platform>() {
    // There is credit for the block and its copy, with their maps, and no more.
    let lender = Lender::new(9 * MIB);
    let heap = HeapOn::<P, _>::with_source(&lender);
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(1, MIB);
    for size in (MIB..=3 * MIB).step_by(256 * KIB) {
        assert!(shadow.resize(0, size), "{size}");
    }
    shadow.clear();
    heap.reclaim(Reclaim::Drain);
    shadow.alloc_many(1, 4 * MIB);
    assert!(shadow.resize(0, 4 * MIB + 256 * KIB));
}

on_both_guards!(
    shrinking_never_fails,
    a_shrunk_block_can_be_resized_and_freed_in_every_way,
    a_block_shrinks_by_steps_to_one_byte_while_others_take_what_it_leaves,
    what_a_large_block_gives_up_serves_others,
    the_allocator_trait_shrinks_in_a_full_heap,
    a_block_grows_into_the_room_that_another_left,
    a_block_grows_into_both_of_its_neighbours,
    a_growing_block_on_a_source_is_copied_in_proportion_to_its_size,
    a_growing_block_in_a_region_is_copied_in_proportion_to_its_size,
    room_to_grow_is_not_insisted_on,
);
