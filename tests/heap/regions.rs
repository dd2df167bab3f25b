//! Giving a heap memory, good and bad: adding regions, and extending them at their ends.

use std::mem::MaybeUninit;
use std::{iter, ptr};

use fastrand::Rng;
use umalloc::platform::{Platform, Portable};
use umalloc::{BareHeap, Cause, Heap, HeapOn, Reclaim, RegionError, StaticMemory};

use crate::support::sim::on_cpu;
use crate::support::{
    Arena, Block, KIB, Lender, MIB, PAGE, Shadow, assert_all_comes_back, assert_all_returned,
    layout, memory, on_both_guards, on_threads, serves, totals,
};

fn a_heap_starts_empty_and_serves_from_a_boot_page_before_cpus_have_numbers<P: Platform>() {
    let (boot, heap) = (Arena::new(PAGE), HeapOn::<P>::new());
    for (size, align) in [(1, 1), (360, 8), (64, 8192), (PAGE, PAGE), (MIB, 8)] {
        assert!(Block::new(&heap, layout(size, align), false).is_none());
        assert!(Block::new(&heap, layout(size, align), true).is_none());
    }
    assert_all_comes_back(&heap);
    boot.give(&heap, 0..PAGE).unwrap();
    let (ram, mut early) = (Arena::new(4 * MIB), Shadow::new(&heap));
    on_cpu(None, || {
        [16, 48, 100, 256, 700, 1500].map(|size| early.alloc_many(1, size))
    });
    ram.give(&heap, 0..4 * MIB).unwrap();
    let mut late = Shadow::new(&heap);
    late.alloc_many(2000, 100);
    on_cpu(Some(2), || early.clear());
    late.clear();
    heap.reclaim(Reclaim::DrainCpu);
    let after = totals(&heap);
    assert_eq!((after.used, after.cached), (0, 0));
}

on_both_guards!(a_heap_starts_empty_and_serves_from_a_boot_page_before_cpus_have_numbers);

#[test]
fn tiny_regions_at_every_offset_are_used_or_refused_by_name() {
    for len in (0..=64).chain((65..640).step_by(23)) {
        for start in 64..64 + 16 {
            let (arena, heap) = (Arena::new(KIB), Heap::new());
            match arena.give(&heap, start..start + len) {
                Ok(()) => assert!(Shadow::new(&heap).exhaust(8, 1) > 0, "{len} at {start}"),
                Err(error) => {
                    assert_eq!(error, RegionError::TooSmall);
                    assert!(len < 512 && arena.is_untouched(0..KIB));
                }
            }
            assert!(arena.is_untouched(0..start) && arena.is_untouched(start + len..KIB));
        }
    }
}

#[test]
fn repeated_overlapping_null_and_wrapping_regions_are_refused_by_name() {
    let (arena, heap) = (Arena::new(192 * KIB), Heap::new());
    let (start, end) = (64 * KIB + 3, 128 * KIB - 3);
    arena.give(&heap, start..end).unwrap();
    let mut live = Shadow::new(&heap);
    live.alloc_many(100, 360);
    let before = heap.totals();
    for part in [
        start..end,
        0..start + 1,
        end - 1..192 * KIB,
        start + PAGE..end - PAGE,
        0..192 * KIB,
    ] {
        assert_eq!(arena.give(&heap, part), Err(RegionError::Overlaps));
    }
    for (address, len, error) in [
        (0, MIB, RegionError::Null),
        (usize::MAX - PAGE, 2 * PAGE, RegionError::Wraps),
        (usize::MAX - PAGE + 1, PAGE + 1, RegionError::Wraps),
        (PAGE, usize::MAX, RegionError::Wraps),
        (PAGE, isize::MAX as usize + 1, RegionError::TooLarge),
        (usize::MAX, 1, RegionError::TooSmall),
        (usize::MAX - 63, 64, RegionError::TooSmall),
    ] {
        // SAFETY: a region that is refused need not be valid.
        let refused = unsafe { heap.add_region(ptr::without_provenance_mut(address), len) };
        assert_eq!(refused, Err(error), "{len:#x} bytes at {address:#x}");
    }
    assert_eq!(heap.totals(), before);
    assert!(arena.is_untouched(0..start) && arena.is_untouched(end..192 * KIB));
    // Touching is not overlapping.
    arena.give(&heap, 0..start).unwrap();
    arena.give(&heap, end..192 * KIB).unwrap();
}

#[test]
fn a_firmware_map_of_100_ranges_in_any_order_is_all_used() {
    const STRIDE: usize = 40 * KIB;
    let mut orders = [(); 3].map(|()| Vec::from_iter(0..100));
    orders[1].reverse();
    Rng::with_seed(3).shuffle(&mut orders[2]);
    for order in orders {
        let (arena, heap) = (Arena::new(100 * STRIDE), Heap::new());
        let part = |nth: usize| nth * STRIDE + nth..nth * STRIDE + 16 * KIB + nth * 200;
        let (mut shadow, mut served) = (Shadow::new(&heap), [0; 100]);
        let mut count = |address: usize| served[(address - arena.at(0).addr()) / STRIDE] += KIB;
        for nth in order {
            arena.give(&heap, part(nth)).unwrap();
            count(shadow.alloc(KIB, 8).unwrap());
        }
        iter::from_fn(|| shadow.alloc(KIB, 8)).for_each(count);
        for (nth, served) in served.into_iter().enumerate() {
            assert!(served > part(nth).len() * 2 / 3, "{served} in {nth}");
            assert!(arena.is_untouched(part(nth).end..(nth + 1) * STRIDE));
        }
    }
}

#[test]
fn regions_that_touch_are_not_merged() {
    let (arena, heap) = (Arena::new(128 * KIB), Heap::new());
    arena.give(&heap, 0..64 * KIB).unwrap();
    arena.give(&heap, 64 * KIB..128 * KIB).unwrap();
    let mut shadow = Shadow::new(&heap);
    assert_eq!(shadow.alloc(65 * KIB, 8), None);
    shadow.alloc_many(2, 60 * KIB);
}

#[test]
fn blocks_are_freed_without_a_size_in_any_number_of_regions() {
    let (arena, heap) = (Arena::new(100 * 64 * KIB), Heap::new());
    for start in (0..100 * 64 * KIB).step_by(64 * KIB) {
        arena.give(&heap, start..start + 64 * KIB).unwrap();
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
fn adding_a_region_writes_little_of_it() {
    let (arena, heap) = Arena::with_heap::<Portable>(32 * MIB);
    assert!(arena.written() <= 12 * PAGE, "{}", arena.written());
    assert!(heap.totals().metadata < 32 * MIB / 1000 * 19);
}

#[test]
fn a_static_mut_array_is_handed_over_safely() {
    let (heap, uninit) = (Heap::new(), vec![MaybeUninit::new(1); 8 * KIB]);
    heap.add_memory(memory(8 * KIB)).unwrap();
    heap.add_memory(uninit.leak()).unwrap();
    assert_eq!(heap.add_memory::<u8>(&mut []), Err(RegionError::TooSmall));
    Shadow::new(&heap).alloc_many(2, 6 * KIB);
}

#[test]
fn a_static_heap_over_a_static_array_needs_no_init_call() {
    static MEMORY: StaticMemory<{ 256 * KIB }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    static RIVAL: Heap = Heap::with_memory(&MEMORY);
    for size in [0, 100] {
        assert_eq!(HEAP.diagnose(layout(size, 1)).cause, Cause::Available);
    }
    // Whichever thread comes first, all are served.
    let sizes = [8, 360, PAGE, 40 * KIB];
    on_threads(4, &|nth| Shadow::new(&HEAP).alloc_many(2, sizes[nth]));
    assert_eq!(totals(&HEAP).total, 256 * KIB);
    assert_eq!(Shadow::new(&RIVAL).alloc(8, 8), None);
}

#[test]
fn static_memory_that_a_type_names_goes_to_the_first_heap_to_use_it() {
    umalloc::static_memory!(Ram, 64 * KIB);
    umalloc::static_memory!(OtherRam, 8 * KIB);
    let heap = HeapOn::<Portable, _>::with_source(Ram);
    let bare = BareHeap::<Portable, _>::with_source(OtherRam);
    assert!(serves(&heap, 60 * KIB) && serves(&bare, 7 * KIB));
    assert_eq!(heap.totals().total, 64 * KIB);
    assert_eq!(bare.totals().total, 8 * KIB);
    assert_eq!(heap.diagnose(layout(64 * KIB, 8)).cause, Cause::OutOfMemory);
    assert!(!serves(&BareHeap::<Portable, _>::with_source(Ram), 1));
}

#[test]
fn a_heap_may_move_while_it_has_live_blocks() {
    let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
    let before = heap.totals();
    let sizes = [24, 360, 3000].into_iter().cycle().take(600);
    let blocks: Vec<_> = sizes
        .map(|size| Block::new(&heap, layout(size, 8), false).unwrap())
        .collect();
    let mut homes = Box::new([heap, Heap::new()]);
    homes.swap(0, 1);
    blocks.into_iter().for_each(|block| block.free(&homes[1]));
    assert_all_returned(&homes[1], before);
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
        let overhead = at_once.totals().free.saturating_sub(stepped.largest_free);
        assert!(overhead <= len / 250 + 5 * KIB, "{stepped:?}");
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
fn an_emptied_heap_is_one_range_again_though_it_was_extended_among_blocks() {
    let (arena, heap) = (Arena::new(MIB), Heap::new());
    arena.give(&heap, 0..64 * KIB).unwrap();
    let mut shadow = Shadow::new(&heap);
    for end in (64 * KIB..MIB).step_by(64 * KIB) {
        shadow.exhaust(3000, 8);
        arena.extend(&heap, end..end + 64 * KIB).unwrap();
    }
    shadow.clear();
    shadow.alloc_many(1, MIB / 10 * 9);
}

#[test]
fn extending_writes_to_few_of_the_new_pages() {
    const LEN: usize = 64 * MIB;
    for (step, blocks) in [(MIB + 24, 0), (16 * MIB, 0), (2 * MIB, 1)] {
        let (arena, heap) = (Arena::new(LEN), Heap::new());
        arena.give(&heap, 0..step).unwrap();
        let mut shadow = Shadow::new(&heap);
        for end in (step..LEN).step_by(step) {
            arena.extend(&heap, end..LEN.min(end + step)).unwrap();
            shadow.alloc_many(blocks, 3000);
        }
        assert!(arena.written() < LEN / 20, "by {step}");
        assert!(totals(&heap).free > LEN / 20 * 19);
    }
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
    let refusal = |end, len| unsafe { heap.extend(end, len) }.unwrap_err();
    assert_eq!(refusal(arena.at(48 * KIB), usize::MAX), RegionError::Wraps);
    assert_eq!(refusal(ptr::null_mut(), PAGE), RegionError::Null);
    assert_eq!(heap.totals(), before);
    assert!(arena.is_untouched(16 * KIB..32 * KIB) && arena.is_untouched(48 * KIB..64 * KIB));
    arena.extend(&heap, 16 * KIB..32 * KIB).unwrap();
}

#[test]
fn a_borrowed_chunk_cannot_be_extended() {
    let lender = Lender::new(MIB);
    let heap = lender.heap::<Portable>();
    heap.add_chunk(1).unwrap();
    let end = *heap.picture().regions().next().unwrap().end() as usize + 1;
    // SAFETY: an extension that is refused need not be valid.
    let refused = unsafe { heap.extend(ptr::without_provenance_mut(end), PAGE) };
    assert_eq!(refused, Err(RegionError::NotAnEnd));
}
