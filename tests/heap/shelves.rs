//! Large blocks that come and go stay with their CPU while memory is ample.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use umalloc::platform::Platform;
use umalloc::source::Policy;
use umalloc::{HeapOn, Reclaim};

use crate::support::sim::on_cpu;
use crate::support::{
    Arena, KIB, Lender, MIB, Shadow, assert_all_returned, layout, on_both_guards, serves, totals,
};

/// Enough for every CPU to shelve blocks of up to 1 MiB.
const AMPLE: usize = 160 * MIB;

/// Allocates a block of `size` aligned to `align`, frees it, and returns where it was.
fn pass<P: Platform>(heap: &HeapOn<P>, size: usize, align: usize) -> usize {
    // SAFETY: the layout is not empty, and the block is freed with it.
    unsafe {
        let block = heap.alloc(layout(size, align));
        assert!(!block.is_null() && block.addr().is_multiple_of(align));
        assert!(heap.usable_size(NonNull::new(block).unwrap()) >= size);
        heap.dealloc(block, layout(size, align));
        block.addr()
    }
}

fn bare_shelves_give_their_own_cpu_only_a_close_fit<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    let (before, block) = (totals(heap), pass(heap, 128 * KIB, 8));
    assert_eq!((totals(heap).used, totals(heap).cached), (0, 128 * KIB));
    for size in [128 * KIB, 125 * KIB] {
        assert_eq!(pass(heap, size, 8), block, "{size}");
    }
    assert_eq!(totals(heap).cached, 128 * KIB);
    assert_ne!(pass(heap, 100 * KIB, 8), block);
    assert_ne!(pass(heap, 128 * KIB + 1, 8), block);
    assert_ne!(on_cpu(Some(1), || pass(heap, 128 * KIB, 8)), block);
    pass(heap, 128 * KIB, 2 << block.trailing_zeros());
    assert_all_returned(heap, before);
}

fn well_stocked_shelves_serve_sizes_down_to_half<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    Shadow::new(heap).alloc_many(4, MIB);
    let block = pass(heap, 128 * KIB, 8);
    for size in [100 * KIB, 64 * KIB + 1] {
        assert_eq!(pass(heap, size, 8), block, "{size}");
    }
    assert_ne!(pass(heap, 64 * KIB, 8), block);
}

fn a_cpu_keeps_nothing_that_it_never_asks_for<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    let mut shadow = Shadow::new(heap);
    shadow.alloc_many(20, 100 * KIB);
    on_cpu(Some(1), || {
        pass(heap, 40 * KIB, 8);
        shadow.clear();
    });
    assert_eq!(totals(heap).cached, 40 * KIB);
}

fn any_cpu_takes_back_what_another_has_shelved<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    let before = totals(heap);
    let shelve = || on_cpu(Some(1), || [MIB, 40 * KIB].map(|size| pass(heap, size, 8)));
    for give_back in [HeapOn::tick, |heap: &HeapOn<P>| {
        heap.reclaim(Reclaim::Drain)
    }] {
        shelve();
        assert_eq!(totals(heap).cached, MIB + 40 * KIB);
        give_back(heap);
        assert_eq!(totals(heap), before);
    }
    shelve();
    assert!(serves(heap, before.largest_free));
}

fn a_cpu_that_goes_idle_empties_only_its_own_shelves<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    pass(heap, 40 * KIB, 8);
    on_cpu(Some(1), || pass(heap, MIB, 8));
    heap.flush_this_cpu();
    assert_eq!(totals(heap).cached, MIB);
}

fn shelves_keep_no_chunk_that_the_policy_releases_at_once<P: Platform>() {
    let policy = Policy::new()
        .chunk_sizes(4 * MIB, 4 * MIB)
        .expects(AMPLE)
        .releases_after(256 * KIB);
    for first in [256 * KIB, 40 * KIB] {
        let lender = Lender::with_policy(usize::MAX, policy);
        let heap = HeapOn::<P, _>::with_source(&lender);
        let mut shadow = Shadow::new(&heap);
        shadow.alloc_many(1, 256 * KIB);
        Shadow::new(&heap).alloc_many(2, first);
        shadow.clear();
        assert_eq!(lender.lent(), 0, "{first}");
    }
}

fn shelves_keep_to_a_budget_and_make_way_for_new_sizes<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    let mut shadow = Shadow::new(heap);
    shadow.alloc_many(50, MIB);
    shadow.clear();
    assert!((4 * MIB..=32 * MIB).contains(&totals(heap).cached));
    for _ in 0..3 {
        shadow.alloc_many(20, 200 * KIB);
        shadow.clear();
    }
    let free = totals(heap).free;
    shadow.alloc_many(20, 200 * KIB);
    assert_eq!(totals(heap).free, free);
}

fn a_pinned_cpu_shelves_as_much_as_any_other<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(64 * MIB);
    let heap = &heap;
    pass(heap, 512 * KIB, 8);
    assert_eq!(totals(heap).cached, 512 * KIB);
}

fn a_crowded_heap_shelves_nothing<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(MIB);
    let before = totals(&heap);
    pass(&heap, 33 * KIB, 8);
    assert_eq!(totals(&heap), before);
}

fn blocks_that_stand_in_resize_and_come_back_whole<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(AMPLE);
    let heap = &heap;
    let (before, mut rng) = (totals(heap), fastrand::Rng::with_seed(5));
    Shadow::new(heap).alloc_many(4, MIB);
    let mut shadow = Shadow::new(heap);
    for _ in 0..400 {
        let size = rng.u32(20 << 10..200 << 10) as usize;
        on_cpu(Some(rng.u8(..2).into()), || match shadow.count() {
            0..6 => shadow.alloc_many(1, size),
            _ if rng.bool() => _ = shadow.free_where(|_| rng.bool()),
            _ => {
                let mut block = shadow.take(0);
                assert!(block.resize(heap, size));
                shadow.adopt(block);
            }
        });
        assert_eq!(totals(heap).used, shadow.used());
    }
    shadow.clear();
    assert_all_returned(heap, before);
}

on_both_guards!(
    bare_shelves_give_their_own_cpu_only_a_close_fit,
    well_stocked_shelves_serve_sizes_down_to_half,
    a_cpu_keeps_nothing_that_it_never_asks_for,
    any_cpu_takes_back_what_another_has_shelved,
    a_cpu_that_goes_idle_empties_only_its_own_shelves,
    shelves_keep_no_chunk_that_the_policy_releases_at_once,
    shelves_keep_to_a_budget_and_make_way_for_new_sizes,
    a_pinned_cpu_shelves_as_much_as_any_other,
    a_crowded_heap_shelves_nothing,
    blocks_that_stand_in_resize_and_come_back_whole,
);
