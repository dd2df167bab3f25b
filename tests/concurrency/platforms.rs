//! Threads as the CPUs of each kind of platform.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use critical_section::RawRestoreState;
use fastrand::Rng;
use umalloc::platform::{CriticalSection, Platform};
use umalloc::{HeapOn, Reclaim};

use crate::races::heap::churn;
use crate::support::sim::{self, HintedSim};
use crate::support::{
    Arena, KIB, Lender, MIB, Shadow, assert_all_comes_back, assert_all_returned, layout,
    on_both_guards, on_threads, totals,
};

/// Four numbered CPUs, one beyond the maximum and one without a number.
const MIXED: [Option<usize>; 6] = [Some(0), Some(1), Some(2), Some(3), Some(1000), None];

fn cpus_share_a_heap_that_keeps_running_out<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(256 * KIB);
    let before = heap.totals();
    assert!(churn(&heap, &MIXED) > 0);
    assert_all_returned(&heap, before);
}

fn cpus_share_a_heap_that_grows_and_shrinks<P: Platform>() {
    let lender = Lender::new(64 * MIB);
    let heap = lender.heap::<P>();
    churn(&heap, &MIXED);
    assert_all_comes_back(&heap);
    assert_eq!(lender.lent(), 0);
}

#[test]
fn wrong_cpu_numbers_only_cost_the_hinted_guard_time() {
    let (_arena, heap) = Arena::with_heap::<HintedSim>(8 * MIB);
    let before = heap.totals();
    churn(&heap, &[Some(1); 4]);
    assert_all_returned(&heap, before);
}

fn regions_are_added_and_extended_from_any_cpu_during_use<P: Platform>() {
    const PART: usize = 16 * KIB;
    let (arena, heap) = (Arena::new(4 * MIB), HeapOn::<P>::new());
    on_threads(4, &|cpu| {
        sim::become_cpu(Some(cpu));
        let (mut shadow, mut rng) = (Shadow::new(&heap), Rng::with_seed(cpu as u64));
        for start in (cpu * MIB..(cpu + 1) * MIB).step_by(PART) {
            match start % (16 * PART) {
                0 => arena.give(&heap, start..start + PART).unwrap(),
                _ => arena.extend(&heap, start..start + PART).unwrap(),
            }
            (0..30).for_each(|_| shadow.step(&mut rng, 16));
            thread::yield_now();
        }
    });
    heap.reclaim(Reclaim::DrainCpu);
    let after = totals(&heap);
    assert_eq!((after.total, after.used, after.cached), (4 * MIB, 0, 0));
    assert!(after.free > after.total / 100 * 96, "{after:?}");
}

fn a_handler_runs_between_any_two_locks_and_inside_the_source<P: Platform>() {
    const SIZES: [usize; 4] = [24, 360, 4096, 40_000];
    let lender = Lender::new(2 * MIB);
    let heap = lender.heap::<P>();
    let (mut theirs, mut rng) = (Shadow::new(&heap), Rng::with_seed(8));
    let mut served = 0;
    let mut handler = || match rng.usize(..16) {
        nth @ 0..4 => served += usize::from(theirs.alloc(SIZES[nth], 8).is_some()),
        4..9 if theirs.count() > 0 => theirs.free(rng.usize(..theirs.count())),
        _ => {}
    };
    sim::with_handler(&mut handler, true, || {
        let mut ours = Shadow::new(&heap);
        for level in [Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu] {
            for size in SIZES {
                ours.alloc_up_to(300, size, 8);
            }
            ours.clear();
            heap.reclaim(level);
        }
    });
    assert!(served > 1000, "{served}");
    theirs.clear();
    assert_all_comes_back(&heap);
}

on_both_guards!(
    cpus_share_a_heap_that_keeps_running_out,
    cpus_share_a_heap_that_grows_and_shrinks,
    regions_are_added_and_extended_from_any_cpu_during_use,
    a_handler_runs_between_any_two_locks_and_inside_the_source,
);

#[test]
fn a_heap_can_be_drawn_and_diagnosed_while_its_zones_and_chunks_come_and_go() {
    let lender = Lender::new(16 * MIB);
    let heap = lender.heap::<HintedSim>();
    thread::scope(|scope| {
        let user = scope.spawn(|| churn(&heap, &[Some(1), Some(2)]));
        while !user.is_finished() {
            assert!(!heap.picture().with_size(32, 2).to_string().is_empty());
            assert!(heap.diagnose(layout(MIB, 8)).needed >= MIB);
        }
    });
    assert_all_comes_back(&heap);
}

/// A thread is in the critical section.
static TAKEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How often this thread has entered and left the section.
    static CROSSINGS: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// A re-entrant lock.
struct Section;

critical_section::set_impl!(Section);

// SAFETY: the outermost entry takes a lock, with acquire ordering, and the last exit releases it.
unsafe impl critical_section::Impl for Section {
    unsafe fn acquire() -> RawRestoreState {
        let (entered, left) = CROSSINGS.get();
        while entered == left && TAKEN.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        CROSSINGS.set((entered + 1, left));
    }

    unsafe fn release((): RawRestoreState) {
        let (entered, left) = CROSSINGS.get();
        CROSSINGS.set((entered, left + 1));
        if entered == left + 1 {
            TAKEN.store(false, Ordering::Release);
        }
    }
}

#[test]
fn threads_share_a_heap_through_critical_sections_and_leave_each() {
    let (_arena, heap) = Arena::with_heap::<CriticalSection>(MIB);
    let before = heap.totals();
    // A caller may be in a section of its own.
    critical_section::with(|_| Shadow::new(&heap).alloc_many(100, 360));
    churn(&heap, &[None; 2]);
    assert_all_returned(&heap, before);
    let (entered, left) = CROSSINGS.get();
    assert!(entered > 10 && entered == left, "{entered} and {left}");
}
