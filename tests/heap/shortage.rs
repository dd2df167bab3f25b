//! What a shortage costs: it stops at the first step that helps.

use std::cell::Cell;

use umalloc::platform::Platform;
use umalloc::source::Source;
use umalloc::{AllocError, AllocFlags, HeapOn, TypedZone};

use crate::support::meter::{Metered, cost};
use crate::support::sim::{HintedSim, on_cpu};
use crate::support::{Arena, KIB, Lender, MIB, PAGE, Shadow, on_both_guards};

/// Requests of every route.
pub const REQUESTS: [(usize, usize); 7] = [
    (8, 8),
    (360, 8),
    (3000, 8),
    (PAGE, PAGE),
    (24, 2 * PAGE),
    (32 * KIB, 8),
    (100 * KIB, 8),
];

/// Has each of `cpus` use many size classes, and keep what it can of them in its cache.
pub fn warm_up<P: Platform, S: Source>(heap: &HeapOn<P, S>, cpus: std::ops::Range<usize>) {
    for cpu in cpus {
        for size in [16, 64, 100, 360, 1024] {
            on_cpu(Some(cpu), || Shadow::new(heap).alloc_many(200, size));
        }
    }
}

/// Checks that what `cpu` frees after a refusal serves the next request.
fn freed_memory_is_found<P: Platform>(cpu: usize) {
    for (size, align) in REQUESTS {
        let (_arena, heap) = Arena::with_heap::<P>(MIB);
        let mut shadow = Shadow::new(&heap);
        (0..5).for_each(|_| _ = shadow.alloc(size, align).unwrap());
        shadow.fill_up();
        shadow.exhaust(size, align);
        for index in 0..5 {
            (0..3).for_each(|_| assert_eq!(shadow.alloc(size, align), None));
            on_cpu(Some(cpu), || shadow.free(index));
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
        }
    }
}

fn a_block_freed_after_a_refusal_is_found<P: Platform>() {
    freed_memory_is_found::<P>(0);
}

#[test]
fn with_the_hinted_guard_so_is_one_that_another_cpu_frees() {
    freed_memory_is_found::<HintedSim>(1);
}

fn small_blocks_freed_after_a_refusal_make_room_for_a_large_one<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(8 * MIB);
    let (whole, zone) = (heap.totals().free, TypedZone::new(&heap, "held"));
    let mut shadow = Shadow::new(&heap);
    // The heap is nearly empty, so these frees go no further than a bucket.
    for (count, size) in [(1, 64), (3, 360), (500, 100), (2, 20_000)] {
        shadow.alloc_many(count, size);
        assert_eq!(shadow.alloc(whole, 8), None);
        Shadow::new(&heap).alloc_many(count, size);
        assert_eq!(shadow.alloc(whole, 8), None);
        shadow.clear();
        Shadow::new(&heap).alloc_many(1, whole);
    }
    let items = Vec::from_iter((0..4000).map(|_| zone.alloc([0_u8; 1000]).unwrap()));
    (0..2).for_each(|_| assert_eq!(shadow.alloc(5 * MIB, 8), None));
    drop(items);
    shadow.alloc_many(1, 5 * MIB);
}

fn memory_that_arrives_after_a_refusal_is_found<P: Platform>() {
    for (size, align) in REQUESTS {
        let (arena, lender) = (Arena::new(MIB), Lender::new(0));
        let heap = HeapOn::<P, _>::with_source(&lender);
        let mut shadow = Shadow::new(&heap);
        let arrivals: [&dyn Fn(); 3] = [
            &|| arena.give(&heap, 0..128 * KIB).unwrap(),
            &|| arena.extend(&heap, 128 * KIB..256 * KIB).unwrap(),
            // The heap is not told of this one.
            &|| lender.accounts().limit = 256 * KIB,
        ];
        for arrive in arrivals {
            shadow.fill_up();
            shadow.exhaust(size, align);
            assert_eq!(shadow.alloc(size, align), None);
            arrive();
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
        }
    }
}

thread_local! {
    /// Calls of the low-memory hook on this thread.
    static HOOKED: Cell<usize> = const { Cell::new(0) };
}

fn the_hooks_hear_of_every_refusal<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(256 * KIB);
    heap.on_low_memory(|_| HOOKED.set(HOOKED.get() + 1))
        .unwrap();
    let mut shadow = Shadow::new(&heap);
    shadow.fill_up();
    for (size, align) in REQUESTS {
        HOOKED.set(0);
        (0..3).for_each(|_| assert_eq!(shadow.alloc(size, align), None));
        assert_eq!(HOOKED.get(), 3, "{size} at {align}");
    }
}

fn a_shortage_stops_at_the_first_step_that_frees_enough<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(16 * MIB);
    heap.on_low_memory(|_| HOOKED.set(HOOKED.get() + 1))
        .unwrap();
    let class = |size| heap.zones().find(|zone| zone.size == size).unwrap();
    // Later steps would take another CPU's cache, and break up these sparse slabs.
    let mut sparse = Shadow::new(&heap);
    sparse.alloc_many(4000, 640);
    let mut rng = fastrand::Rng::with_seed(4);
    sparse.free_where(|_| rng.u8(..4) > 0);
    heap.flush_this_cpu();
    heap.reclaim(umalloc::Reclaim::Drain);
    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(300, 64));
    let largest = heap.totals().largest_free;

    Shadow::new(&heap).alloc_many(4000, 1024);
    let (before, slabs) = (heap.totals(), class(640).slabs);
    assert!(slabs > 0 && class(64).cached > 0 && before.largest_free < largest);
    sparse.alloc_many(1, before.largest_free + 16);
    assert!(class(64).cached > 0, "another CPU's cache was emptied");
    assert_eq!((class(640).slabs, HOOKED.get()), (slabs, 0));
}

on_both_guards!(
    a_block_freed_after_a_refusal_is_found,
    small_blocks_freed_after_a_refusal_make_room_for_a_large_one,
    memory_that_arrives_after_a_refusal_is_found,
    the_hooks_hear_of_every_refusal,
    a_shortage_stops_at_the_first_step_that_frees_enough,
);
