//! Each CPU's cache: who gets one, and what becomes of it when its CPU goes idle or offline.

use fastrand::Rng;
use umalloc::platform::Platform;
use umalloc::{HeapOn, Reclaim};

use crate::support::sim::{self, HintedSim, PinnedSim, cost, on_cpu};
use crate::support::{
    Arena, KIB, MIB, PAGE, Shadow, any_size, heap_of, on_both_guards, serves, totals,
};

#[test]
fn cpus_with_large_numbers_get_caches() {
    let heap = heap_of::<HintedSim>(8 * MIB);
    let pairs = |count| (0..count).for_each(|_| assert!(serves(heap, 64)));
    for cpu in [32, 65, 250, usize::MAX] {
        sim::move_to(cpu);
        pairs(3);
        assert_eq!(cost(|| pairs(100)).locks, 0, "CPU {cpu}");
    }
}

fn a_lone_cpu_caches_even_its_first_free<P: Platform>() {
    let heap = heap_of::<P>(MIB);
    let mut shadow = Shadow::new(heap);
    shadow.alloc_many(1, 64);
    heap.reclaim(Reclaim::DrainCpu);
    shadow.clear();
    assert_eq!(totals(heap).cached, 64);
}

fn cpus_that_free_neighbours_do_not_go_on_to_share_their_cache_line<P: Platform>() {
    let heap = heap_of::<P>(300 * MIB);
    let mut gifts = [1, 2].map(|cpu| (cpu, Shadow::new(heap)));
    gifts.iter_mut().for_each(|(_, gift)| gift.alloc_many(1, 8));
    let lines = |shadow: &Shadow<'_, P, _>| shadow.addresses()[0] / 64;
    let line = lines(&gifts[0].1);
    assert_eq!(lines(&gifts[1].1), line);
    let [first, second] = gifts.map(|(cpu, mut gift)| {
        on_cpu(Some(cpu), || {
            gift.clear();
            gift.alloc_many(1, 8);
            lines(&gift)
        })
    });
    assert!(first != second && first != line && second != line);
}

/// The size of a heap that has an idle CPU.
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

#[test]
fn a_pinned_idle_cpu_keeps_the_stated_bound_until_a_full_reclaim() {
    let (_arena, heap) = Arena::with_heap::<PinnedSim>(HEAP);
    let all = heap.totals().free - 4 * PAGE;
    let obtainable = || Shadow::new(&heap).exhaust(PAGE, 8);
    work_and_go_idle(&heap);
    heap.reclaim(Reclaim::Drain);
    // At most a 16th of the free memory for each size.
    let in_buckets = Vec::from_iter(heap.zones().map(|zone| zone.cached * zone.size));
    assert!((1..=HEAP / 16).contains(in_buckets.iter().max().unwrap()));
    let kept: usize = heap.zones().map(|zone| zone.bytes).sum();
    let got = obtainable();
    assert!(got + kept + HEAP / 32 >= all, "{got} with {kept} kept");
    assert!(got >= HEAP / 4 * 3, "{got}");
    assert_eq!(sim::cross_calls(), 0);
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(sim::cross_calls(), 1);
    assert!(obtainable() >= all);
}

#[test]
fn a_pinned_cpu_that_cannot_be_reached_flushes_at_its_next_request() {
    let (_arena, heap) = Arena::with_heap::<PinnedSim>(HEAP);
    work_and_go_idle(&heap);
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

/// The percentage of a heap of `len` that one CPU can get, after each of `cpus` has gone through
/// many blocks of random `size`, of which it `held` so many at a time.
fn left_by_idle_cpus<P: Platform>(
    (cpus, held, len): (usize, usize, usize),
    size: &dyn Fn(&mut Rng) -> usize,
) -> usize {
    let ((_arena, heap), mut rng) = (Arena::with_heap::<P>(len), Rng::with_seed(9));
    let mut shadows = Vec::from_iter((0..cpus).map(|_| Shadow::new(&heap)));
    for cpu in (0..cpus).cycle().take(4 * cpus) {
        sim::become_cpu(Some(cpu));
        for _ in 0..200 {
            if shadows[cpu].count() == held {
                shadows[cpu].free(rng.usize(..held));
            }
            shadows[cpu].alloc_many(1, size(&mut rng));
        }
    }
    (0..cpus).for_each(|cpu| on_cpu(Some(cpu), || shadows[cpu].clear()));
    on_cpu(Some(0), || Shadow::new(&heap).exhaust(64 * KIB, 8)) * 100 / len
}

#[test]
fn idle_cpus_leave_most_of_the_heap_to_a_busy_one() {
    for (machine, bits, percent) in [
        ((32, 16, 8 * MIB), 13, 75),
        // Here the live blocks alone take a fifth of the heap, and cached ones lie all over that.
        ((8, 200, 4 * MIB), 10, 70),
        ((4, 16, MIB), 12, 75),
        ((16, 32, 16 * MIB), 15, 75),
    ] {
        let evenly: &dyn Fn(&mut Rng) -> usize = &|rng| rng.usize(1..=1 << bits);
        for size in [evenly, &|rng| any_size(rng, bits)] {
            let left = left_by_idle_cpus::<HintedSim>(machine, size);
            assert!(left >= percent, "{left}% on {machine:?}");
            // What idle pinned CPUs keep is little, but it cuts long ranges.
            let left = left_by_idle_cpus::<PinnedSim>(machine, size);
            assert!(left >= 50, "{left}% on pinned {machine:?}");
        }
    }
}

on_both_guards!(
    a_lone_cpu_caches_even_its_first_free,
    cpus_that_free_neighbours_do_not_go_on_to_share_their_cache_line,
    a_cpu_that_goes_offline_is_flushed_by_itself_or_another,
);
