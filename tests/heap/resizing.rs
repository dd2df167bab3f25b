//! Resizing: in place, in a full heap, and what a block that keeps growing costs.

use std::alloc::GlobalAlloc;

use allocator_api2::alloc::Allocator;
use fastrand::Rng;
use umalloc::platform::{Platform, Portable};
use umalloc::source::{Policy, Source};
use umalloc::{HeapOn, Reclaim};

use crate::support::sim::HintedSim;
use crate::support::{
    Arena, Block, KIB, Lender, MIB, PAGE, Shadow, assert_all_returned, layout, on_judged_heap,
    totals,
};

#[test]
fn a_large_block_grows_and_shrinks_in_place() {
    let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
    let before = heap.totals();
    // The second block shows which way the heap carves, and leaves room after the lower one.
    let mut blocks = [(); 2].map(|()| Block::new(&heap, layout(400 * KIB, 8), false).unwrap());
    blocks.sort_by_key(Block::address);
    let [mut block, above] = blocks;
    above.free(&heap);
    let address = block.address();
    for size in [700 * KIB, 40 * KIB, 40 * KIB + 1, 790 * KIB, 33 * KIB] {
        assert!(block.resize(&heap, size));
        assert_eq!(block.address(), address, "{size}");
        assert_eq!(heap.totals().free, before.free - size.next_multiple_of(16));
    }
    block.free(&heap);
    assert_all_returned(&heap, before);
}

#[test]
fn a_block_stays_put_within_its_class() {
    let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
    let mut block = Block::new(&heap, layout(360, 8), false).unwrap();
    let address = block.address();
    for size in [384, 353, 370] {
        assert!(block.resize(&heap, size) && block.address() == address);
    }
    block.free(&heap);
}

#[test]
fn a_vector_can_grow_to_most_of_a_small_heap() {
    let (_arena, heap) = Arena::with_heap::<Portable>(100 * KIB);
    let mut block = Block::new(&heap, layout(8 * KIB, 8), false).unwrap();
    for size in (9..=64).map(|kib| kib * KIB) {
        assert!(block.resize(&heap, size), "{size}");
    }
    block.free(&heap);
}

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

#[test]
fn shrinking_never_fails_and_leaves_a_block_like_any_other() {
    for (from, to, align) in SHRINKS {
        on_judged_heap(4 * MIB, &mut |heap, shadow| {
            // Small blocks come in a number for which slabs are made.
            let count = (MIB / from).clamp(4, 2000);
            (0..count).for_each(|_| _ = shadow.alloc(from, align).unwrap());
            for index in (0..count).rev() {
                if [count - 1, count / 2, 0].contains(&index) {
                    shadow.fill_up();
                    shadow.exhaust(to, align);
                    assert_eq!(totals(heap).used, shadow.used());
                }
                assert!(shadow.resize(index, to), "{from} to {to}");
            }
            let mut rng = Rng::with_seed(from as u64);
            for _ in 0..4 {
                assert_eq!(totals(heap).used, shadow.used());
                (0..300).for_each(|_| shadow.step(&mut rng, 10));
            }
        });
    }
}

#[test]
fn the_allocator_trait_shrinks_in_a_full_heap() {
    for (from, to, align) in SHRINKS {
        for new_align in [align, 1] {
            let (_arena, heap) = Arena::with_heap::<HintedSim>(MIB);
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

#[test]
fn a_block_shrinks_by_steps_to_one_byte_while_others_take_what_it_leaves() {
    on_judged_heap(512 * KIB, &mut |_, shadow| {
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

#[test]
fn what_a_large_block_gives_up_serves_others() {
    for to in [100_000, 32 * KIB, 4096, 2000, 8] {
        on_judged_heap(MIB, &mut |_, shadow| {
            shadow.alloc_many(1, 500_000);
            shadow.fill_up();
            assert!(shadow.resize(0, to));
            assert!(shadow.alloc(499_000 - to * 9 / 8, 8).is_some(), "{to}");
        });
    }
}

#[cfg(not(feature = "debug"))]
#[test]
fn a_block_that_once_shrank_may_be_resized_from_its_usable_size() {
    use crate::support::{fill, heap_of};
    use std::ptr::NonNull;

    let heap = heap_of::<Portable>(8 * MIB);
    let (large, small) = (layout(72, 8), layout(64, 8));
    let spare = layout(5 * MIB, 8);
    // SAFETY: each block is freed or resized once, with a size that its owner may use.
    unsafe {
        let room = heap.alloc(spare);
        let items = fill(heap, large);
        fill(heap, small);
        let mut in_slabs = items[items.len() / 2..].iter();
        let item = *in_slabs.find(|item| item.addr() % 64 == 0).unwrap();
        assert_eq!(heap.realloc(item, large, 64), item);
        heap.dealloc(room, spare);
        // The class gets a bucket again, which then takes the item.
        (0..1000).for_each(|_| heap.dealloc(heap.alloc(small), small));
        heap.dealloc(item, small);

        let block = NonNull::new(heap.alloc(layout(64, 64))).unwrap();
        let grown = heap.realloc(block.as_ptr(), layout(heap.usable_size(block), 64), 128);
        assert!(heap.usable_size(NonNull::new(grown).unwrap()) >= 128);
    }
}

#[test]
fn a_block_grows_into_the_room_that_another_left() {
    for (freed, step) in [(0, KIB), (1, KIB), (0, 140 * KIB), (1, 140 * KIB)] {
        on_judged_heap(256 * KIB, &mut |_, shadow| {
            shadow.alloc_many(2, 100 * KIB);
            shadow.free(freed);
            for size in (100 * KIB..=240 * KIB).step_by(step) {
                assert!(shadow.resize(0, size), "{size} without block {freed}");
            }
        });
    }
}

#[test]
fn a_block_grows_into_both_of_its_neighbours() {
    for (size, align, grown) in [
        (100 * KIB, 8, 300 * KIB),
        (100 * KIB, PAGE, 300 * KIB),
        (40_000, 16, 119_999),
        (20 * KIB, 8, 60 * KIB),
        (10 * KIB, 8, 30 * KIB),
    ] {
        on_judged_heap(MIB, &mut |_, shadow| {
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

#[test]
fn a_growing_block_is_copied_in_proportion_to_its_size() {
    let default = Policy::new();
    let small = default.chunk_sizes(16 * KIB, 256 * KIB);
    let eager = default.releases_after(MIB).expects(256 * MIB);
    for shape in [
        (1, 64 * KIB, false),
        (1, 5000, false),
        (1, 16 * KIB, true),
        (2, 32 * KIB, false),
    ] {
        assert_linear(&Arena::with_heap::<HintedSim>(48 * MIB).1, shape, 8 * MIB);
        for policy in [default, small, eager] {
            let lender = Lender::with_policy(usize::MAX, policy);
            assert_linear(&lender.heap::<HintedSim>(), shape, 8 * MIB);
        }
    }
    let lender = Lender::new(usize::MAX);
    assert_linear(&lender.heap::<HintedSim>(), (1, 64 * KIB, false), 64 * MIB);
}

#[test]
fn room_to_grow_is_not_insisted_on() {
    // There is credit for the block and its copy, with their maps, and no more.
    let lender = Lender::new(9 * MIB);
    let heap = lender.heap::<HintedSim>();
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
