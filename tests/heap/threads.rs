//! Several CPUs at once.

use std::sync::{Mutex, mpsc};
use std::thread;

use umalloc::platform::{Platform, Portable};
use umalloc::source::Source;
use umalloc::{HeapOn, Reclaim, Totals};

use crate::support::{
    Arena, Block, KIB, Lender, MIB, Shadow, assert_all_returned, layout, on_both_guards, sim,
    totals,
};

/// Churns on each of `cpus` at once, with blocks changing hands and reclaims among the requests.
pub fn churn<P: Platform, S: Source>(heap: &HeapOn<P, S>, cpus: &[Option<usize>]) {
    let mailbox = Mutex::new(Vec::new());
    let work = |seed, cpu| {
        sim::become_cpu(cpu);
        let (mut shadow, mut rng) = (Shadow::new(heap), fastrand::Rng::with_seed(seed));
        for _ in 0..5000 {
            shadow.step(&mut rng, 16);
            match rng.u16(..1000) {
                0 => heap.reclaim(Reclaim::DrainCpu),
                1 => heap.tick(),
                2 => heap.flush_this_cpu(),
                3..100 if shadow.count() > 0 => mailbox.lock().unwrap().push(shadow.take(0)),
                100..200 => drop(
                    mailbox
                        .lock()
                        .unwrap()
                        .pop()
                        .map(|block| shadow.adopt(block)),
                ),
                200..220 => thread::yield_now(),
                _ => {}
            }
        }
    };
    thread::scope(|scope| {
        for (seed, &cpu) in (0..).zip(cpus) {
            scope.spawn(move || work(seed, cpu));
        }
    });
    mailbox
        .into_inner()
        .unwrap()
        .into_iter()
        .for_each(|block| block.free(heap));
}

/// Four numbered CPUs, one beyond the maximum and one without a number.
const MIXED: [Option<usize>; 6] = [Some(0), Some(1), Some(2), Some(3), Some(1000), None];

fn cpus_share_a_heap_that_keeps_running_out<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(MIB);
    let before = heap.totals();
    churn(&heap, &MIXED);
    assert_all_returned(&heap, before);
}

fn cpus_share_a_heap_that_grows_and_shrinks<P: Platform>() {
    let heap = HeapOn::<P, _>::with_source(Lender::new(64 * MIB));
    churn(&heap, &MIXED);
    assert_all_returned(&heap, Totals::default());
    assert_eq!(heap.source().lent(), 0);
}

#[test]
fn the_default_heap_is_right_on_many_threads() {
    let (_arena, heap) = Arena::with_heap::<Portable>(8 * MIB);
    let before = heap.totals();
    churn(&heap, &[None; 4]);
    assert_all_returned(&heap, before);
}

#[test]
fn wrong_cpu_numbers_only_cost_the_hinted_guard_time() {
    let (_arena, heap) = Arena::with_heap::<sim::HintedSim>(8 * MIB);
    let before = heap.totals();
    churn(&heap, &[Some(1); 4]);
    assert_all_returned(&heap, before);
}

fn regions_are_added_and_extended_from_any_cpu_during_use<P: Platform>() {
    const PART: usize = 16 * KIB;
    let (arena, heap) = (&Arena::new(4 * MIB), &HeapOn::<P>::new());
    thread::scope(|scope| {
        for cpu in 0..4 {
            scope.spawn(move || {
                sim::become_cpu(Some(cpu));
                let (mut shadow, mut rng) =
                    (Shadow::new(heap), fastrand::Rng::with_seed(cpu as u64));
                for (nth, start) in (cpu * MIB..(cpu + 1) * MIB).step_by(PART).enumerate() {
                    let add = if nth % 16 == 0 {
                        Arena::give
                    } else {
                        Arena::extend
                    };
                    add(arena, heap, start..start + PART).unwrap();
                    (0..30).for_each(|_| shadow.step(&mut rng, 16));
                    thread::yield_now();
                }
            });
        }
    });
    heap.reclaim(Reclaim::DrainCpu);
    let after = totals(heap);
    assert_eq!((after.total, after.used, after.cached), (4 * MIB, 0, 0));
    assert!(after.free > after.total / 100 * 96, "{after:?}");
}

fn cpus_that_free_neighbours_do_not_go_on_to_share_their_cache_line<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(300 * MIB);
    let heap = &heap;
    let mut gifts = [1, 2].map(|cpu| (cpu, Shadow::new(heap)));
    gifts.iter_mut().for_each(|(_, gift)| gift.alloc_many(1, 8));
    let lines = |shadow: &Shadow<'_, P, _>| shadow.addresses()[0] / 64;
    let line = lines(&gifts[0].1);
    assert_eq!(lines(&gifts[1].1), line);
    let [first, second] = gifts.map(|(cpu, mut gift)| {
        crate::support::sim::on_cpu(Some(cpu), || {
            gift.clear();
            gift.alloc_many(1, 8);
            lines(&gift)
        })
    });
    assert!(first != second && first != line && second != line);
}

fn a_lone_cpu_caches_even_its_first_free<P: Platform>() {
    let heap = crate::support::heap_of::<P>(MIB);
    let mut shadow = Shadow::new(heap);
    shadow.alloc_many(1, 64);
    heap.reclaim(Reclaim::DrainCpu);
    shadow.clear();
    assert_eq!(totals(heap).cached, 64);
}

fn memory_stays_bounded_when_one_cpu_allocates_and_another_frees<P: Platform>() {
    let heap = &HeapOn::<P, _>::with_source(Lender::new(usize::MAX));
    let (sender, receiver) = mpsc::sync_channel::<Vec<Block>>(2);
    thread::scope(|scope| {
        scope.spawn(move || {
            sim::become_cpu(Some(1));
            receiver
                .into_iter()
                .flatten()
                .for_each(|block| block.free(heap));
        });
        // About 60 MiB pass through, and at most four batches of 150 KiB are on their way.
        for _ in 0..400 {
            let sizes = [24, 360, 1500, 4096].into_iter().cycle().take(100);
            let batch = sizes.map(|size| Block::new(heap, layout(size, 8), false).unwrap());
            sender.send(batch.collect()).unwrap();
            assert!(heap.source().lent() < 2 * MIB, "{heap:?}");
        }
        drop(sender);
    });
    assert_all_returned(heap, Totals::default());
}

on_both_guards!(
    cpus_share_a_heap_that_keeps_running_out,
    cpus_share_a_heap_that_grows_and_shrinks,
    regions_are_added_and_extended_from_any_cpu_during_use,
    cpus_that_free_neighbours_do_not_go_on_to_share_their_cache_line,
    a_lone_cpu_caches_even_its_first_free,
    memory_stays_bounded_when_one_cpu_allocates_and_another_frees,
);
