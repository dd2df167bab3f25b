//! Sizes and alignments, from the ordinary to the impossible, and the totals that count them.

use umalloc::platform::Portable;
use umalloc::size_class::SizeClass;
use umalloc::source::SourceError;

use crate::support::{
    Arena, Block, KIB, Lender, MIB, PAGE, Shadow, assert_all_returned, layout, totals,
};

/// Every class's size: 16-byte steps, then eight for each doubling.
fn class_sizes() -> Vec<usize> {
    let mut sizes: Vec<usize> = (16..=128).step_by(16).collect();
    for base in (7..15).map(|bit| 1 << bit) {
        sizes.extend((1..=8).map(|step| base + step * base / 8));
    }
    sizes
}

#[test]
fn every_size_gets_the_class_that_a_plain_loop_finds() {
    let (_arena, heap) = Arena::with_heap::<Portable>(8 * MIB);
    let (before, sizes) = (heap.totals(), class_sizes());
    assert_eq!(Vec::from_iter(SizeClass::all().map(SizeClass::size)), sizes);
    for size in (0..=33 * KIB).chain([usize::MAX / 2, usize::MAX]) {
        let index = sizes.iter().position(|&class| class >= size);
        assert_eq!(SizeClass::of(size).map(SizeClass::index), index, "{size}");
        if let (1.., Some(index)) = (size, index) {
            let mut shadow = Shadow::new(&heap);
            let address = shadow.alloc(size, 1).unwrap();
            assert_eq!((shadow.used(), address % 16), (sizes[index], 0), "{size}");
        }
    }
    assert_all_returned(&heap, before);
}

#[test]
fn every_size_to_5000_with_every_alignment_to_4096() {
    let (_arena, heap) = Arena::with_heap::<Portable>(8 * MIB);
    let (before, mut shadow) = (heap.totals(), Shadow::new(&heap));
    for size in 1..=5000 {
        for align in (0..=12).map(|bit| 1 << bit) {
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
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
    let (arena, lender) = (Arena::new(MIB), Lender::new(MIB));
    let heap = lender.heap::<Portable>();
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
