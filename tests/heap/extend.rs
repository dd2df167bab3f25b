//! Extending a region at its end.

use umalloc::platform::Portable;
use umalloc::{Heap, HeapOn, RegionError};

use crate::support::{Arena, KIB, Lender, MIB, PAGE, Shadow, totals};

#[test]
fn one_block_may_span_the_old_end() {
    let (arena, heap) = (Arena::new(256 * KIB), Heap::new());
    arena.give(&heap, 0..64 * KIB + 5).unwrap();
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(3, 100);
    assert_eq!(shadow.alloc(230 * KIB, 8), None);
    arena.extend(&heap, 64 * KIB + 5..256 * KIB).unwrap();
    assert!(shadow.alloc(230 * KIB, 8).unwrap() < arena.at(64 * KIB).addr());
}

#[test]
fn page_steps_are_as_usable_as_one_region_less_the_stated_overhead() {
    for (len, step) in [(100 * KIB, PAGE), (16 * MIB, PAGE), (70 * KIB, 7)] {
        let (_whole, at_once) = Arena::with_heap::<Portable>(len);
        let (arena, heap) = (Arena::new(len), Heap::new());
        arena.give(&heap, 0..PAGE).unwrap();
        for end in (PAGE..len).step_by(step) {
            arena.extend(&heap, end..len.min(end + step)).unwrap();
        }
        let stepped = totals(&heap);
        assert_eq!(stepped.total, len);
        // The figure in docs/memory.md.
        let overhead = len / 250 + 5 * KIB;
        assert!(
            stepped.largest_free + overhead >= at_once.totals().free,
            "{stepped:?}"
        );
        Shadow::new(&heap).alloc_many(1, stepped.largest_free);
    }
}

#[test]
fn a_heap_that_is_extended_whenever_it_is_full_keeps_its_blocks() {
    let (arena, heap) = (Arena::new(MIB), Heap::new());
    arena.give(&heap, 0..PAGE).unwrap();
    let (mut shadow, mut served) = (Shadow::new(&heap), 0);
    for end in (PAGE..MIB).step_by(PAGE) {
        arena.extend(&heap, end..end + PAGE).unwrap();
        served += shadow.exhaust(384, 8);
    }
    assert!(served > MIB / 10 * 9, "{served}");
}

#[test]
fn bad_extensions_are_refused_by_name() {
    let (arena, heap) = (Arena::new(64 * KIB), Heap::new());
    assert_eq!(
        arena.extend(&heap, PAGE..2 * PAGE),
        Err(RegionError::NotAnEnd)
    );
    arena.give(&heap, 0..16 * KIB).unwrap();
    arena.give(&heap, 32 * KIB..48 * KIB).unwrap();
    let mut shadow = Shadow::new(&heap);
    shadow.exhaust(100, 4);
    let before = heap.totals();
    for (part, error) in [
        (16 * KIB - 1..20 * KIB, RegionError::NotAnEnd),
        (16 * KIB + 1..20 * KIB, RegionError::NotAnEnd),
        (16 * KIB..32 * KIB + 1, RegionError::Overlaps),
        (16 * KIB..64 * KIB, RegionError::Overlaps),
        (16 * KIB..16 * KIB, RegionError::TooSmall),
    ] {
        assert_eq!(arena.extend(&heap, part), Err(error));
    }
    // SAFETY: an extension that is refused need not be valid.
    unsafe {
        assert_eq!(
            heap.extend(arena.at(48 * KIB), usize::MAX),
            Err(RegionError::Wraps)
        );
        assert_eq!(
            heap.extend(std::ptr::null_mut(), PAGE),
            Err(RegionError::Null)
        );
    }
    assert_eq!(heap.totals(), before);
    assert!(arena.is_untouched(16 * KIB..32 * KIB) && arena.is_untouched(48 * KIB..64 * KIB));
    arena.extend(&heap, 16 * KIB..32 * KIB).unwrap();
}

#[test]
fn a_borrowed_chunk_cannot_be_extended() {
    let heap = HeapOn::<Portable, _>::with_source(Lender::new(MIB));
    let mut shadow = Shadow::new(&heap);
    let block = shadow.alloc(8, 8).unwrap();
    let inside = |&address: &usize| heap.contains(std::ptr::without_provenance::<u8>(address));
    let end = (block..)
        .step_by(8)
        .find(|address| !inside(address))
        .unwrap();
    // SAFETY: an extension that is refused need not be valid.
    let refused = unsafe { heap.extend(std::ptr::without_provenance_mut(end), PAGE) };
    assert_eq!(refused, Err(RegionError::NotAnEnd));
}
