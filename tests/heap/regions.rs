//! Giving a heap memory, good and bad.

use std::mem::MaybeUninit;
use std::ptr;

use umalloc::platform::{Platform, Portable};
use umalloc::{Heap, HeapOn, Reclaim, RegionError, StaticMemory, Totals};

use crate::support::{
    Arena, Block, KIB, MIB, PAGE, Shadow, assert_all_returned, layout, on_both_guards, sim, totals,
};

fn allocation_before_any_region_is_null<P: Platform>() {
    let (arena, heap) = (Arena::new(PAGE), HeapOn::<P>::new());
    for (size, align) in [(1, 1), (360, 8), (64, 8192), (PAGE, PAGE), (MIB, 8)] {
        assert!(Block::new(&heap, layout(size, align), false).is_none());
        assert!(Block::new(&heap, layout(size, align), true).is_none());
    }
    assert_all_returned(&heap, Totals::default());
    arena.give(&heap, 0..PAGE).unwrap();
    Shadow::new(&heap).alloc_many(1, 360);
}

fn a_logger_runs_on_a_boot_page_before_cpus_have_numbers<P: Platform>() {
    let (_boot, heap) = Arena::with_heap::<P>(4 * KIB);
    let (ram, mut early) = (Arena::new(4 * MIB), Shadow::new(&heap));
    sim::on_cpu(None, || {
        [16, 48, 100, 256, 700, 1500].map(|size| early.alloc_many(1, size))
    });
    ram.give(&heap, 0..4 * MIB).unwrap();
    let mut late = Shadow::new(&heap);
    late.alloc_many(2000, 100);
    sim::on_cpu(Some(2), || early.clear());
    late.clear();
    heap.reclaim(Reclaim::DrainCpu);
    let after = totals(&heap);
    assert_eq!((after.used, after.cached), (0, 0));
}

#[test]
fn tiny_regions_at_every_offset_are_used_or_refused_by_name() {
    let mut used = 0;
    for len in (0..=64).chain((65..640).step_by(23)) {
        for start in 64..64 + 16 {
            let (arena, heap) = (Arena::new(KIB), Heap::new());
            match arena.give(&heap, start..start + len) {
                Ok(()) => {
                    assert!(Shadow::new(&heap).exhaust(8, 1) > 0, "{len} at {start}");
                    used += 1;
                }
                Err(error) => {
                    assert_eq!(error, RegionError::TooSmall);
                    assert!(len < 512 && arena.is_untouched(0..KIB));
                }
            }
            assert!(arena.is_untouched(0..start) && arena.is_untouched(start + len..KIB));
        }
    }
    assert!(used > 0);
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
    fastrand::Rng::with_seed(3).shuffle(&mut orders[2]);
    for order in orders {
        let (arena, heap) = (Arena::new(100 * STRIDE), Heap::new());
        let part = |nth: usize| nth * STRIDE + nth..nth * STRIDE + 16 * KIB + nth * 200;
        let (mut shadow, mut served) = (Shadow::new(&heap), [0; 100]);
        let mut count = |address: usize| served[(address - arena.at(0).addr()) / STRIDE] += KIB;
        for nth in order {
            arena.give(&heap, part(nth)).unwrap();
            count(shadow.alloc(KIB, 8).unwrap());
        }
        std::iter::from_fn(|| shadow.alloc(KIB, 8)).for_each(count);
        for (nth, served) in served.into_iter().enumerate() {
            assert!(
                served > part(nth).len() * 2 / 3,
                "range {nth} served {served}"
            );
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
fn adding_a_region_writes_little_of_it() {
    let (arena, heap) = Arena::with_heap::<Portable>(32 * MIB);
    let pages = (0..32 * MIB).step_by(PAGE);
    let written = pages
        .filter(|&page| !arena.is_untouched(page..page + PAGE))
        .count();
    assert!(written <= 12, "{written} pages");
    assert!(heap.totals().metadata < 32 * MIB / 1000 * 19);
}

#[test]
fn a_static_mut_array_is_handed_over_safely() {
    let heap = Heap::new();
    heap.add_memory(Box::leak(Box::new([0_u8; 8 * KIB])))
        .unwrap();
    heap.add_memory(Box::leak(Box::new([MaybeUninit::new(1); 8 * KIB])))
        .unwrap();
    assert_eq!(heap.add_memory::<u8>(&mut []), Err(RegionError::TooSmall));
    Shadow::new(&heap).alloc_many(2, 6 * KIB);
}

#[test]
fn a_static_heap_over_a_static_array_needs_no_init_call() {
    static MEMORY: StaticMemory<{ 256 * KIB }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    static RIVAL: Heap = Heap::with_memory(&MEMORY);
    // Whichever thread comes first, all are served.
    std::thread::scope(|scope| {
        for size in [8, 360, PAGE, 40 * KIB] {
            scope.spawn(move || Shadow::new(&HEAP).alloc_many(2, size));
        }
    });
    assert_eq!(totals(&HEAP).total, 256 * KIB);
    assert_eq!(Shadow::new(&RIVAL).alloc(8, 8), None);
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

on_both_guards!(
    allocation_before_any_region_is_null,
    a_logger_runs_on_a_boot_page_before_cpus_have_numbers,
);
