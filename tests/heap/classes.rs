//! Size classes, against a plain loop.

use umalloc::platform::Portable;
use umalloc::size_class::SizeClass;

use crate::support::{Arena, Block, KIB, MIB, assert_all_returned, layout};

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
    let sizes = class_sizes();
    assert!(
        SizeClass::all()
            .map(SizeClass::size)
            .eq(sizes.iter().copied())
    );
    for size in (0..=33 * KIB).chain([usize::MAX / 2, usize::MAX]) {
        let expected = sizes.iter().position(|&class| class >= size);
        assert_eq!(
            SizeClass::of(size).map(SizeClass::index),
            expected,
            "{size}"
        );
    }
}

#[test]
fn every_size_gets_a_block_of_its_class() {
    let (_arena, heap) = Arena::with_heap::<Portable>(8 * MIB);
    let (before, mut size) = (heap.totals(), 0);
    for class_size in class_sizes() {
        while size < class_size {
            size += 1;
            let block = Block::new(&heap, layout(size, 1), false).unwrap();
            // SAFETY: the block is live.
            let usable = unsafe { heap.usable_size(block.start) };
            assert_eq!(usable, class_size, "{size}");
            assert!(block.address().is_multiple_of(16), "{size}");
            block.free(&heap);
        }
    }
    assert_all_returned(&heap, before);
}
