//! Taking back the free end of a region, or a whole free region.

use std::ptr;

use umalloc::platform::{Platform, Portable};
use umalloc::{HeapOn, Reclaim, ShrinkError, Totals, TypedZone};

use crate::support::sim::{HintedSim, on_cpu};
use crate::support::{Arena, KIB, Lender, MIB, PAGE, Reach, Shadow, on_both_guards, totals};

/// Fills `heap` with blocks of several sizes, and frees them into its caches.
fn use_it_all<P: Platform>(heap: &HeapOn<P>) {
    let mut shadow = Shadow::new(heap);
    shadow.exhaust(heap.totals().free / 7 + 8, 8);
    shadow.free_where(|at| at % 3 != 0);
    for size in [40 * KIB, 3000, 360, 64] {
        shadow.alloc_up_to(300, size, 8);
    }
    shadow.fill_up();
}

#[test]
fn an_extension_that_was_used_and_freed_can_be_taken_back() {
    for (base, added, step) in [
        (MIB, 16 * MIB, 16 * MIB),
        (MIB, 8 * MIB, 2 * MIB),
        (64 * KIB, MIB, PAGE),
        (100_003, 70_000, 7000),
    ] {
        let (arena, heap) = (Arena::new(base + added), HeapOn::<HintedSim>::new());
        arena.give(&heap, 0..base).unwrap();
        let mut kept = Shadow::new(&heap);
        kept.alloc_many(1, base / 2 + 8);
        let (before, ends) = (heap.totals(), (base..base + added).step_by(step));
        for _ in 0..2 {
            for end in ends.clone() {
                arena.extend(&heap, end..end + step).unwrap();
            }
            use_it_all(&heap);
            for end in ends.clone().rev() {
                assert_eq!(arena.take_back(&heap, end..end + step), Ok(()), "{end}");
            }
            assert_eq!(totals(&heap).total, base);
            assert!(!heap.contains(arena.at(base)));
            use_it_all(&heap);
            assert!(arena.is_untouched(base..base + added));
        }
        heap.reclaim(Reclaim::DrainCpu);
        assert!(totals(&heap).free + PAGE >= before.free, "{before:?}");
    }
}

#[test]
fn a_region_can_shrink_below_what_was_added_and_grow_again() {
    for (len, cut) in [(MIB, 1), (MIB, 4097), (MIB, 900 * KIB), (8 * MIB, 4 * MIB)] {
        let (arena, heap) = Arena::with_heap::<HintedSim>(len);
        use_it_all(&heap);
        assert_eq!(arena.take_back(&heap, len - cut..len), Ok(()));
        assert_eq!(totals(&heap).total, len - cut);
        let mut shadow = Shadow::judged(&heap, Reach::AllCpus, &|| 0);
        shadow.fill_up();
        assert!(shadow.used() + len / 40 >= len - cut && arena.is_untouched(len - cut..len));
        arena.extend(&heap, len - cut..len).unwrap();
        shadow.clear();
        shadow.alloc_many(1, len / 20 * 19);
    }
}

#[test]
fn a_free_region_can_be_removed_and_added_again() {
    // There are more regions than can be found without a lock.
    let (count, len) = (40, 64 * KIB + 3);
    let (arena, heap) = (Arena::new(count * len), HeapOn::<HintedSim>::new());
    let part = |nth: usize| nth * len..(nth + 1) * len;
    for _ in 0..2 {
        for nth in 0..count {
            let half = part(nth).start + len / 2;
            // Every other one is extended.
            let end = [half, part(nth).end][nth % 2];
            arena.give(&heap, part(nth).start..end).unwrap();
            if end == half {
                arena.extend(&heap, half..part(nth).end).unwrap();
            }
        }
        use_it_all(&heap);
        for step in 0..count {
            let nth = step * 7 % count;
            assert_eq!(arena.remove(&heap, part(nth).start), Ok(len), "{nth}");
            assert!(!heap.contains(arena.at(part(nth).start + len / 2)));
            assert_eq!(totals(&heap).total, (count - step - 1) * len);
            if step % 10 == 0 {
                use_it_all(&heap);
            }
        }
        assert_eq!(totals(&heap), Totals::default());
        assert_eq!(Shadow::new(&heap).alloc(8, 8), None);
        assert!(arena.is_untouched(0..count * len));
    }
}

#[test]
fn the_bytes_in_use_are_named_and_nothing_changes() {
    for size in [40_000, 200_000, 5000, 360] {
        let (arena, heap) = Arena::with_heap::<HintedSim>(MIB);
        let mut shadow = Shadow::new(&heap);
        shadow.exhaust(size, 8);
        let addresses = shadow.addresses();
        let last = addresses[addresses.len() - 1];
        shadow.free_where(|at| at != last);
        let used = shadow.used();
        let cut = arena.take_back(&heap, MIB / 2..MIB);
        for result in [cut, arena.remove(&heap, 0).map(drop)] {
            let Err(ShrinkError::InUse { bytes }) = result else {
                panic!("{result:?} with a block of {size}");
            };
            // A small block may be counted with its slab.
            let slack = if size > 32 * KIB { 16 } else { 128 * KIB };
            assert!((size..=used + slack).contains(&bytes), "{bytes} for {size}");
        }
        assert_eq!((totals(&heap).total, totals(&heap).used), (MIB, used));
        Shadow::new(&heap).alloc_many(1, MIB / 2);
        shadow.clear();
        assert_eq!(arena.take_back(&heap, MIB / 2..MIB), Ok(()));
        assert_eq!(arena.remove(&heap, 0), Ok(MIB / 2));
    }
}

#[test]
fn the_end_of_a_region_is_given_back_if_no_live_block_need_lie_there() {
    for len in [256 * KIB, 2 * MIB, 16 * MIB] {
        let (arena, heap) = Arena::with_heap::<HintedSim>(len);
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

fn other_cpus_caches_are_emptied_for_it<P: Platform>() {
    let (arena, heap) = Arena::with_heap::<P>(8 * MIB);
    for cpu in [1, 2, 3] {
        on_cpu(Some(cpu), || Shadow::new(&heap).alloc_many(500, 100 * cpu));
    }
    assert_eq!(arena.remove(&heap, 0), Ok(8 * MIB));
}

on_both_guards!(other_cpus_caches_are_emptied_for_it);

#[test]
fn a_zone_keeps_the_region_that_its_record_is_in() {
    let (arena, heap) = Arena::with_heap::<HintedSim>(MIB);
    let zone = TypedZone::new(&heap, "resident");
    drop(zone.alloc(1_u64));
    let result = arena.remove(&heap, 0);
    assert!(matches!(result, Err(ShrinkError::InUse { bytes: 1.. })));
    assert_eq!(*zone.alloc(2).unwrap(), 2);
    drop(zone);
    assert_eq!(arena.remove(&heap, 0), Ok(MIB));
}

#[test]
fn the_record_of_an_empty_zone_does_not_keep_a_later_region() {
    let (arena, heap) = (Arena::new(9 * MIB), HeapOn::<Portable>::new());
    // The oldest region has room for only a few records.
    for part in [MIB - PAGE..MIB, MIB..9 * MIB, 0..MIB / 2] {
        arena.give(&heap, part).unwrap();
    }
    let zones = [(); 20].map(|()| TypedZone::new(&heap, "late"));
    let use_all = || (zones.iter()).for_each(|zone| drop(zone.alloc([0_u8; 100]).unwrap()));
    use_all();
    assert_eq!(heap.remove_region(arena.at(0)), Ok(MIB / 2));
    use_all();
}

#[test]
fn bad_calls_are_refused_by_name() {
    let (arena, lender) = (Arena::new(256 * KIB), Lender::new(MIB));
    let heap = lender.heap::<Portable>();
    arena.give(&heap, PAGE..64 * KIB).unwrap();
    arena.give(&heap, 64 * KIB..128 * KIB).unwrap();
    let mut shadow = Shadow::new(&heap);
    let borrowed = shadow.alloc(200 * KIB, 8).unwrap();
    let before = heap.totals();
    for (part, error) in [
        (60 * KIB..64 * KIB - 1, ShrinkError::NoSuchRegion),
        (60 * KIB..64 * KIB + 1, ShrinkError::NoSuchRegion),
        (0..PAGE, ShrinkError::NoSuchRegion),
        (200 * KIB..256 * KIB, ShrinkError::NoSuchRegion),
        (PAGE..64 * KIB, ShrinkError::TooLong),
        (PAGE + 16..64 * KIB, ShrinkError::TooLong),
        (PAGE..128 * KIB, ShrinkError::TooLong),
    ] {
        assert_eq!(arena.take_back(&heap, part.clone()), Err(error), "{part:?}");
    }
    for start in [0, PAGE - 1, PAGE + 1, 32 * KIB, 128 * KIB] {
        assert_eq!(arena.remove(&heap, start), Err(ShrinkError::NoSuchRegion));
    }
    // The pages of a borrowed chunk, one of which is its start and another its end.
    let pages = (0..100).map(|page| (borrowed / PAGE + page - 10) * PAGE);
    let too_long = heap.shrink_region(arena.at(64 * KIB), usize::MAX);
    assert_eq!(too_long, Err(ShrinkError::TooLong));
    let elsewhere = |at: &usize| !(arena.at(0).addr()..=arena.at(256 * KIB).addr()).contains(at);
    for address in pages.filter(elsewhere).chain([0, usize::MAX]) {
        let (pointer, error) = (
            ptr::without_provenance_mut(address),
            ShrinkError::NoSuchRegion,
        );
        assert_eq!(heap.shrink_region(pointer, PAGE), Err(error));
        assert_eq!(heap.remove_region(pointer), Err(error));
    }
    assert_eq!(arena.take_back(&heap, 64 * KIB..64 * KIB), Ok(()));
    assert_eq!(totals(&heap), before);
}
