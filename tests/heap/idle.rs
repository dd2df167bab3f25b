//! CPUs that go idle or offline with memory in their caches.

use umalloc::platform::Platform;
use umalloc::{HeapOn, Reclaim};

use crate::support::sim::{self, HintedSim, PinnedSim, on_cpu};
use crate::support::{Arena, KIB, MIB, PAGE, Shadow, on_both_guards, totals};

/// The size of each heap here.
const HEAP: usize = 4 * MIB;

/// Has CPU 1 deepen its buckets of many classes, and free everything.
fn work_and_go_idle<P: Platform>(heap: &HeapOn<P>) {
    on_cpu(Some(1), || {
        for size in [64, 360, 1024, 2048, PAGE, 8 * KIB, 32 * KIB] {
            for _ in 0..6 {
                Shadow::new(heap).alloc_many((MIB / size).min(600), size);
            }
        }
    });
    assert!(heap.totals().cached > 64 * KIB);
}

/// The bytes in pages that this CPU can get.
fn obtainable<P: Platform>(heap: &HeapOn<P>) -> usize {
    Shadow::new(heap).exhaust(PAGE, 8)
}

/// A heap whose CPU 1 is idle, and what could be had from it when it was new.
fn with_idle_cpu<P: Platform>() -> (Arena, HeapOn<P>, usize) {
    let (arena, heap) = Arena::with_heap::<P>(HEAP);
    let all = heap.totals().free - 4 * PAGE;
    work_and_go_idle(&heap);
    (arena, heap, all)
}

#[test]
fn with_the_hinted_guard_a_request_takes_all_that_an_idle_cpu_has() {
    let (_arena, heap, all) = with_idle_cpu::<HintedSim>();
    assert!(obtainable(&heap) >= all);
}

#[test]
fn a_pinned_idle_cpu_keeps_the_stated_bound_until_a_full_reclaim() {
    let (_arena, heap, all) = with_idle_cpu::<PinnedSim>();
    heap.reclaim(Reclaim::Drain);
    // The bound in docs/memory.md: a 16th of the free memory for each size.
    let in_buckets = Vec::from_iter(heap.zones().map(|zone| zone.cached * zone.size));
    assert!((1..=HEAP / 16).contains(in_buckets.iter().max().unwrap()));
    let kept: usize = heap.zones().map(|zone| zone.bytes).sum();
    let got = obtainable(&heap);
    assert!(
        got + kept + HEAP / 32 >= all && got >= HEAP / 4 * 3,
        "{got} with {kept} kept"
    );
    assert_eq!(sim::cross_calls(), 0);
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(sim::cross_calls(), 1);
    assert!(obtainable(&heap) >= all);
}

#[test]
fn a_pinned_cpu_that_cannot_be_reached_flushes_at_its_next_request() {
    let (_arena, heap, _) = with_idle_cpu::<PinnedSim>();
    sim::become_cpu(Some(0));
    heap.reclaim(Reclaim::DrainCpu);
    assert!(heap.totals().cached > 64 * KIB);
    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(1, 64));
    heap.reclaim(Reclaim::Drain);
    assert!(heap.zones().all(|zone| zone.size == 64 || zone.cached == 0));
}

fn a_cpu_that_goes_offline_is_flushed_by_itself_or_another<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(HEAP);
    let before = heap.totals();
    // SAFETY: this thread plays every CPU.
    let flush = |cpu| unsafe { heap.flush_offline_cpu(cpu) };
    for by_itself in [true, false] {
        work_and_go_idle(&heap);
        [2, 31, 32, usize::MAX].into_iter().for_each(flush);
        heap.reclaim(Reclaim::Drain);
        assert!(heap.totals().cached > 0);
        if by_itself {
            on_cpu(Some(1), || heap.flush_this_cpu());
        } else {
            flush(1);
        }
        heap.reclaim(Reclaim::Drain);
        assert_eq!(totals(&heap), before);
    }
}

on_both_guards!(a_cpu_that_goes_offline_is_flushed_by_itself_or_another);
