//! Sizes and alignments, from the ordinary to the impossible, and resizing.

use umalloc::platform::Portable;
use umalloc::source::SourceError;
use umalloc::{HeapOn, NoHooks, TypedZone, Zone, ZoneConfig};

use crate::support::{Arena, Block, KIB, Lender, MIB, PAGE, Shadow, assert_all_returned, layout};

#[test]
fn every_size_to_5000_with_every_alignment_to_4096() {
    let (_arena, heap) = Arena::with_heap::<Portable>(8 * MIB);
    let (before, mut shadow) = (heap.totals(), Shadow::new(&heap));
    for size in 1..=5000 {
        for align in (0..=12).map(|bit| 1 << bit) {
            assert!(
                shadow.alloc(size, align).is_some(),
                "{size} aligned to {align}"
            );
            if shadow.count() > 40 {
                shadow.free((size + align) % 41);
            }
        }
    }
    shadow.clear();
    assert_all_returned(&heap, before);
}

#[test]
fn two_mib_aligned_to_two_mib_gives_its_padding_back() {
    let (_arena, heap) = Arena::with_heap::<Portable>(5 * MIB);
    let (before, mut shadow) = (heap.totals(), Shadow::new(&heap));
    shadow.alloc(2 * MIB, 2 * MIB).unwrap();
    assert_eq!(heap.totals().free, before.free - 2 * MIB);
    assert!(shadow.exhaust(PAGE, 8) > before.free - 2 * MIB - 4 * PAGE);
    shadow.clear();
    shadow.alloc(1, 2 * MIB).unwrap();
    assert!(heap.totals().used <= 16);
    shadow.clear();
    assert_all_returned(&heap, before);
}

#[test]
fn sizes_near_isize_max_are_null_and_change_nothing() {
    const MAX: usize = isize::MAX as usize;
    let (arena, heap) = (
        Arena::new(MIB),
        HeapOn::<Portable, _>::with_source(Lender::new(MIB)),
    );
    arena.give(&heap, 0..MIB).unwrap();
    let before = heap.totals();
    for align in [1, 8, 16, PAGE, 64 * KIB, MAX / 4 + 1, MAX / 2 + 1] {
        let most = MAX - (align - 1);
        for size in [0, 1, 7, 8, 15, 16, PAGE, MIB, MAX / 64, MAX / 3].map(|less| most - less) {
            assert!(Block::new(&heap, layout(size, align), false).is_none());
            assert!(Block::new(&heap, layout(size, align), true).is_none());
            for small in [24, 40 * KIB].into_iter().filter(|_| align < MIB) {
                let mut block = Block::new(&heap, layout(small, align), false).unwrap();
                assert!(!block.resize(&heap, size));
                block.free(&heap);
            }
        }
    }
    // In a 32-bit space the arena could happen to hold such an address.
    if usize::BITS > 32 {
        assert!(Block::new(&heap, layout(1, MAX / 2 + 1), false).is_none());
    }
    for bytes in [MAX, MAX + 1, usize::MAX] {
        assert_eq!(heap.add_chunk(bytes), Err(SourceError::TooLarge));
    }
    assert_all_returned(&heap, before);
}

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

#[test]
fn a_long_lived_small_block_leaves_room_for_short_lived_large_ones() {
    for len in [100 * KIB, 4 * MIB] {
        let (_arena, heap) = Arena::with_heap::<Portable>(len);
        let (mut kept, mut rng) = (Shadow::new(&heap), fastrand::Rng::with_seed(5));
        for round in 0..1500 {
            let large = layout(rng.usize(len / 8..len * 2 / 5), 8);
            // SAFETY: the layout is not empty, and the block is freed with it.
            unsafe {
                let block = std::alloc::GlobalAlloc::alloc(&heap, large);
                assert!(!block.is_null(), "{large:?} in round {round}: {heap:?}");
                // Each small block is made while a large one is in the way, and outlives many.
                kept.alloc_many(1, rng.usize(8..200));
                std::alloc::GlobalAlloc::dealloc(&heap, block, large);
            }
            if kept.count() > 50 {
                kept.free(rng.usize(1..kept.count()));
            }
        }
    }
}

#[test]
fn zones_of_awkward_sizes_work() {
    let (_arena, heap) = Arena::with_heap::<Portable>(8 * MIB);
    let before = heap.totals();
    for size in [1, 3, 2049, 4095, 4097, 70_000] {
        let zone = Zone::create(&heap, ZoneConfig::new("awkward", size), NoHooks).unwrap();
        let take = |tag| {
            let item = umalloc::uma_zalloc(&zone, umalloc::AllocFlags::empty()).unwrap();
            // SAFETY: the item is ours, and has this size.
            unsafe { item.write_bytes(tag, size) };
            (tag, item)
        };
        for (tag, item) in (0..80).map(take).collect::<Vec<_>>() {
            // SAFETY: the item is live until it is freed, and was filled above.
            unsafe {
                assert!(std::slice::from_raw_parts(item.as_ptr(), size) == vec![tag; size]);
                umalloc::uma_zfree(&zone, item);
            }
        }
    }
    assert_all_returned(&heap, before);
}

#[test]
fn a_zone_of_a_zero_sized_type_works() {
    let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
    let (before, zone) = (
        heap.totals(),
        TypedZone::<[u64; 0], _>::new(&heap, "nothing"),
    );
    let boxes: Vec<_> = (0..1000).map(|_| zone.alloc([]).unwrap()).collect();
    assert!(boxes.iter().all(|value| value.as_ptr().is_aligned()));
    assert_eq!(zone.stats().used, 1000);
    drop(boxes);
    drop(zone);
    assert_all_returned(&heap, before);
}
