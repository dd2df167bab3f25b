//! Fallible requests: those that zero, wait, or may not reclaim, run hooks or call the source.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::{iter, ptr};

use umalloc::domain::{Domains, Placement};
use umalloc::platform::{Platform, Portable};
use umalloc::source::{Policy, Source};
use umalloc::{AllocError, AllocFlags, BareHeap, Heap, HeapOn, Pool, TypedZone, ZoneConfig};

use crate::growth::Object;
use crate::shortage::REQUESTS;
use crate::support::frames::Ram;
use crate::support::sim::{self, HintedSim, cost, on_cpu};
use crate::support::{
    Arena, KIB, Lender, MIB, Shadow, assert_all_returned, class, count_call, empty, hook_calls,
    layout, on_both_guards, pattern, totals,
};

/// A request gets free memory, and does nothing else.
const ALONE: AllocFlags = AllocFlags::NO_RECLAIM;

/// Allocates with `flags` until a request is refused, which must be for want of memory.
fn take_all(
    heap: &HeapOn<impl Platform, impl Source>,
    layout: Layout,
    flags: AllocFlags,
) -> Vec<*mut u8> {
    let mut blocks = Vec::new();
    loop {
        match heap.try_alloc(layout, flags) {
            Ok(block) if block.addr().get() % layout.align() == 0 => blocks.push(block.as_ptr()),
            Err(AllocError::OutOfMemory) => return blocks,
            other => panic!("{other:?} for {layout:?}"),
        }
    }
}

#[test]
fn a_fallible_request_is_an_ordinary_one_that_names_its_failure() {
    let (_arena, heap) = Arena::with_heap::<HintedSim>(256 * KIB);
    let before = heap.totals();
    for (size, align) in REQUESTS {
        let (request, plain) = (layout(size, align), Shadow::new(&heap).exhaust(size, align));
        // The heap is dirty, and its caches hold what the last requests left.
        let blocks = take_all(&heap, request, AllocFlags::ZERO);
        assert!(blocks.len() * size >= plain / 10 * 9, "{request:?}");
        for &block in &blocks {
            // SAFETY: the block is ours, and has this size.
            let bytes = unsafe { std::slice::from_raw_parts(block, size) };
            assert!(pattern::is_zero(bytes), "{request:?}");
        }
        empty(&heap, request, blocks);
    }
    assert_all_returned(&heap, before);
    for flags in [
        AllocFlags::empty(),
        AllocFlags::ZERO,
        ALONE,
        ALONE | AllocFlags::ZERO,
    ] {
        assert!(take_all(&heap, layout(isize::MAX as usize, 1), flags).is_empty());
        for align in [1, 8, 64, 4096, 8192] {
            let nothing = heap.try_alloc(layout(0, align), flags).unwrap();
            assert!(nothing.addr().get().is_multiple_of(align));
        }
    }
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn a_request_does_not_wait_for_a_size_class_that_no_region_holds() {
    let heap = Heap::new();
    heap.add_memory(vec![0_u8; 20 * KIB].leak()).unwrap();
    let block = heap.try_alloc(layout(19_000, 8), AllocFlags::WAIT);
    assert_eq!(block, Err(AllocError::OutOfMemory));
}

#[test]
fn a_request_does_not_wait_for_an_alignment_that_no_region_has() {
    let (ram, wanted) = (Ram::new(2 << 20), layout(512 * KIB, 512 * KIB));
    let start = ptr::with_exposed_provenance_mut(ram.addresses().start as usize);
    let (refused, wait) = (Err(AllocError::OutOfMemory), AllocFlags::WAIT);
    // SAFETY: the RAM is ours, and each heap is done with it before the next gets it.
    unsafe {
        let heap = Heap::new();
        heap.add_region(start, 768 * KIB).unwrap();
        assert_eq!(heap.try_alloc(wanted, wait), refused);
        let heap = BareHeap::<HintedSim>::new();
        heap.add_region(start, 768 * KIB).unwrap();
        assert_eq!(heap.try_alloc(wanted, wait), refused);
        let domains = Box::new(Domains::<Portable, 2>::new());
        domains.add_region(0, start, 768 * KIB).unwrap();
        assert_eq!(domains.try_alloc(wanted, Placement::Local, wait), refused);
    }
}

fn no_reclaim_uses_free_memory_and_nothing_else<P: Platform>() {
    for (size, align) in REQUESTS {
        let (arena, lender) = (Arena::new(2 * MIB), Lender::new(4 * MIB));
        let heap = lender.heap::<P>();
        arena.give(&heap, 0..2 * MIB).unwrap();
        heap.on_low_memory(count_call).unwrap();
        let pool = Pool::<Object, _>::new(&heap, "idle");
        drop(Vec::from_iter((0..200).map(|_| pool.get().unwrap())));
        on_cpu(Some(1), || Shadow::new(&heap).alloc_many(300, 64));
        let others = || (lender.calls(), sim::cross_calls(), class(&heap, 64).cached);

        // The last bytes of the heap are not used up one small block at a time.
        let mut shadow = Shadow::new(&heap);
        shadow.alloc_many(1, heap.totals().largest_free - 256 * KIB);
        let (before, request) = (others(), layout(size, align));
        hook_calls();
        let blocks = take_all(&heap, request, ALONE);
        let stride = size.next_multiple_of(align.max(16));
        assert!(blocks.len() * stride >= 192 * KIB, "{request:?}");
        assert_eq!((others(), hook_calls()), (before, 0), "{request:?}");

        // That refusal says nothing about a request that may do more.
        assert!(shadow.alloc(size, align).is_some(), "{request:?}");
        empty(&heap, request, blocks);
        assert_eq!(totals(&heap).used, shadow.used());
    }
}

fn no_reclaim_takes_few_locks<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(2 * MIB);
    for cpu in 0..8 {
        for size in [16, 64, 100, 360, 1024] {
            on_cpu(Some(cpu), || Shadow::new(&heap).alloc_many(200, size));
        }
    }
    for (size, align) in REQUESTS.into_iter().rev() {
        let mut result = Ok(NonNull::dangling());
        while result.is_ok() {
            let cost = cost(|| result = heap.try_alloc(layout(size, align), ALONE));
            assert!(cost.locks <= 40 && cost.spins == 0, "{size}: {cost:?}");
        }
    }
}

on_both_guards!(
    no_reclaim_uses_free_memory_and_nothing_else,
    no_reclaim_takes_few_locks
);

#[test]
fn no_reclaim_gives_nothing_back_to_the_source() {
    let lender = Lender::with_policy(usize::MAX, Policy::new().releases_after(0).discards());
    let heap = lender.heap::<HintedSim>();
    heap.add_chunk(MIB).unwrap();
    let lent = lender.lent();
    assert!(heap.try_alloc(layout(2 * MIB, 8), ALONE).is_err());
    assert_eq!(lender.lent(), lent);
    assert_eq!(lender.accounts().discarded, 0);
}

#[test]
fn a_zone_that_may_not_reclaim_calls_no_source_even_for_its_own_record() {
    let own = Lender::new(usize::MAX).leak();
    let lender = Lender::new(usize::MAX);
    let heap = lender.heap::<HintedSim>();
    let config = ZoneConfig::of::<[u64; 20]>("flagged");
    let zones = [config, config.source(own)].map(|config| TypedZone::with_config(&heap, config));
    let ask = |nth: usize| zones[nth].alloc_in_place([0_u64; 20], ALONE);
    for nth in 0..2 {
        assert_eq!(ask(nth).err(), Some(AllocError::OutOfMemory));
    }
    assert_eq!((lender.calls(), own.calls()), (0, 0));

    for (nth, zone) in zones.iter().enumerate() {
        let _first = zone.alloc([2_u64; 20]).unwrap();
        let calls = (lender.calls(), own.calls());
        let items = Vec::from_iter(iter::from_fn(|| ask(nth).ok()).take(100_000));
        assert!((1..100_000).contains(&items.len()), "{}", items.len());
        assert_eq!((lender.calls(), own.calls()), calls);
    }
}

#[test]
fn a_zone_that_may_not_reclaim_runs_no_action_and_may_use_its_reserve() {
    let (_arena, heap) = Arena::with_heap::<HintedSim>(256 * KIB);
    let config = ZoneConfig::of::<u64>("limited").limit(20);
    let zone = TypedZone::with_config(&heap, config.on_limit(|_| count_call(())));
    zone.reserve(20).unwrap();
    let mut shadow = Shadow::new(&heap);
    shadow.fill_up();
    let ask = || zone.alloc_with_flags(1_u64, ALONE | AllocFlags::USE_RESERVE);
    let _items = Vec::from_iter((0..20).map(|_| ask().unwrap()));
    let refusal = ask().err().map(AllocError::from);
    assert_eq!((refusal, hook_calls()), (Some(AllocError::LimitReached), 0));
    assert!(zone.alloc(1).is_err() && hook_calls() == 1);
}
