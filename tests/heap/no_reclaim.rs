//! Fallible requests, and those that may not reclaim, run hooks or call the source.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use umalloc::platform::Platform;
use umalloc::source::{Policy, Source};
use umalloc::{AllocError, AllocFlags, HeapOn, Pool, TypedZone, ZoneConfig};

use crate::growth::{DROPPED, Object};
use crate::shortage::{REQUESTS, warm_up};
use crate::support::meter::{Metered, cost};
use crate::support::sim::{self, on_cpu};
use crate::support::{
    Arena, KIB, Lender, MIB, Shadow, assert_all_returned, layout, on_both_guards, totals,
};

/// The flag.
const ALONE: AllocFlags = AllocFlags::NO_RECLAIM;

thread_local! {
    /// Calls of low-memory hooks and of limits' actions on this thread.
    static HOOKED: Cell<usize> = const { Cell::new(0) };
}

/// Allocates with `flags` until a request is refused, which must be for want of memory.
fn take_all<P: Platform, S: Source>(
    heap: &HeapOn<P, S>,
    layout: Layout,
    flags: AllocFlags,
) -> Vec<NonNull<u8>> {
    let is_for_memory = |error: &_| assert_eq!(*error, AllocError::OutOfMemory);
    let next = || {
        heap.try_alloc(layout, flags)
            .inspect_err(is_for_memory)
            .ok()
    };
    let blocks = Vec::from_iter(std::iter::from_fn(next));
    let is_aligned = |block: &NonNull<u8>| block.addr().get().is_multiple_of(layout.align());
    assert!(blocks.iter().all(is_aligned), "{layout:?}");
    blocks
}

/// Frees `blocks`, which came from [`take_all`] with `layout`.
fn free_all<P: Platform, S: Source>(heap: &HeapOn<P, S>, layout: Layout, blocks: Vec<NonNull<u8>>) {
    for block in blocks {
        // SAFETY: the block is this heap's, with this layout.
        unsafe { heap.dealloc(block.as_ptr(), layout) };
    }
}

fn a_fallible_request_is_an_ordinary_one_that_names_its_failure<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(256 * KIB);
    let before = heap.totals();
    for (size, align) in REQUESTS {
        let (layout, plain) = (layout(size, align), Shadow::new(&heap).exhaust(size, align));
        // The heap is dirty, and its caches hold what the last requests left.
        let blocks = take_all(&heap, layout, AllocFlags::ZERO);
        assert!(blocks.len() * size >= plain / 10 * 9, "{layout:?}");
        for block in &blocks {
            // SAFETY: the block is ours, and has this size.
            let bytes = unsafe { std::slice::from_raw_parts(block.as_ptr(), size) };
            assert!(bytes == vec![0; size], "{layout:?}");
        }
        free_all(&heap, layout, blocks);
    }
    let most = layout(isize::MAX as usize, 1);
    for flags in [AllocFlags::empty(), ALONE, ALONE | AllocFlags::ZERO] {
        assert_eq!(heap.try_alloc(most, flags), Err(AllocError::OutOfMemory));
    }
    assert_all_returned(&heap, before);
}

fn the_flag_uses_free_memory_and_nothing_else<P: Platform>() {
    for (size, align) in REQUESTS {
        let (arena, lender) = (Arena::new(2 * MIB), Lender::new(4 * MIB));
        let heap = HeapOn::<P, _>::with_source(&lender);
        arena.give(&heap, 0..2 * MIB).unwrap();
        heap.on_low_memory(|_| HOOKED.set(HOOKED.get() + 1))
            .unwrap();
        let pool = Pool::<Object, _>::new(&heap, "idle");
        drop(Vec::from_iter((0..200).map(|_| pool.get().unwrap())));
        on_cpu(Some(1), || Shadow::new(&heap).alloc_many(300, 64));
        let disturbed = || {
            let cached = heap.zones().find(|zone| zone.size == 64).unwrap().cached;
            let calls = (lender.calls(), sim::cross_calls(), HOOKED.get());
            (calls, DROPPED.get(), cached)
        };

        // The last bytes of the heap are not used up one small block at a time.
        let mut shadow = Shadow::new(&heap);
        shadow.alloc_many(1, heap.totals().largest_free - 256 * KIB);
        let (before, layout) = (disturbed(), layout(size, align));
        let blocks = take_all(&heap, layout, ALONE);
        let stride = size.next_multiple_of(align.max(16));
        assert!(blocks.len() * stride >= 192 * KIB, "{layout:?}");
        assert_eq!(disturbed(), before, "{layout:?}");

        // That refusal says nothing about a request that may do more.
        assert!(shadow.alloc(size, align).is_some(), "{layout:?}");
        free_all(&heap, layout, blocks);
        assert_eq!(totals(&heap).used, shadow.used());
    }
}

fn a_request_with_the_flag_takes_few_locks<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<Metered<P>>(2 * MIB);
    warm_up(&heap, 0..8);
    for (size, align) in REQUESTS.into_iter().rev() {
        let mut result = Ok(NonNull::dangling());
        while result.is_ok() {
            let cost = cost(|| result = heap.try_alloc(layout(size, align), ALONE));
            assert!(cost.locks <= 40 && cost.spins == 0, "{size}: {cost:?}");
        }
    }
}

fn a_zone_with_the_flag_calls_no_source_even_for_its_own_record<P: Platform>() {
    let own = &*Box::leak(Box::new(Lender::new(usize::MAX)));
    let lender = Lender::new(usize::MAX);
    let heap = HeapOn::<P, _>::with_source(&lender);
    let config = ZoneConfig::of::<[u64; 20]>("flagged");
    let zones = [config, config.source(own)].map(|config| TypedZone::with_config(&heap, config));
    let ask = |nth: usize| zones[nth].alloc_in_place([0_u64; 20], ALONE);
    for nth in 0..2 {
        let refusal = ask(nth).err();
        assert_eq!(refusal, Some(AllocError::OutOfMemory));
    }
    assert_eq!((lender.calls(), own.calls()), (0, 0));

    for (nth, zone) in zones.iter().enumerate() {
        let _first = zone.alloc([2_u64; 20]).unwrap();
        let calls = (lender.calls(), own.calls());
        let items = Vec::from_iter(std::iter::from_fn(|| ask(nth).ok()).take(100_000));
        assert!((1..100_000).contains(&items.len()), "{}", items.len());
        assert_eq!((lender.calls(), own.calls()), calls);
    }
}

fn a_zone_with_the_flag_runs_no_action_and_may_use_its_reserve<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(256 * KIB);
    let config = ZoneConfig::of::<u64>("limited").limit(20);
    let zone = TypedZone::with_config(&heap, config.on_limit(|_| HOOKED.set(HOOKED.get() + 1)));
    zone.reserve(20).unwrap();
    let mut shadow = Shadow::new(&heap);
    shadow.fill_up();
    let ask = || zone.alloc_with_flags(1_u64, ALONE | AllocFlags::USE_RESERVE);
    let _items = Vec::from_iter((0..20).map(|_| ask().unwrap()));
    let refusal = ask().err().map(AllocError::from);
    assert_eq!((refusal, HOOKED.get()), (Some(AllocError::LimitReached), 0));
    assert!(zone.alloc(1).is_err() && HOOKED.get() == 1);
}

fn a_request_with_the_flag_gives_nothing_back_to_the_source<P: Platform>() {
    let lender = Lender::with_policy(usize::MAX, Policy::new().releases_after(0).discards());
    let heap = HeapOn::<P, _>::with_source(&lender);
    heap.add_chunk(MIB).unwrap();
    let lent = lender.lent();
    assert!(heap.try_alloc(layout(2 * MIB, 8), ALONE).is_err());
    assert_eq!(lender.lent(), lent);
    assert_eq!(lender.accounts().discarded, 0);
}

on_both_guards!(
    a_fallible_request_is_an_ordinary_one_that_names_its_failure,
    the_flag_uses_free_memory_and_nothing_else,
    a_request_with_the_flag_takes_few_locks,
    a_zone_with_the_flag_calls_no_source_even_for_its_own_record,
    a_zone_with_the_flag_runs_no_action_and_may_use_its_reserve,
    a_request_with_the_flag_gives_nothing_back_to_the_source,
);

#[test]
fn a_fallible_request_of_no_bytes_is_aligned_and_harms_nothing() {
    let (_arena, heap) = Arena::with_heap::<sim::HintedSim>(MIB);
    for align in [1, 8, 64, 4096, 8192] {
        for flags in [AllocFlags::empty(), AllocFlags::ZERO, ALONE] {
            let block = heap.try_alloc(layout(0, align), flags).unwrap();
            assert!(block.addr().get().is_multiple_of(align));
        }
    }
    totals(&heap);
}
