//! loom models of the real code: two CPUs, in every order with up to a few preemptions, and with
//! every stale value that the atomic orderings allow. `cargo xtask test --only loom` runs them.

use std::alloc::Layout;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use umalloc::platform::{Guard, Hinted, Pinned, Platform, model};
use umalloc::{AllocError, HeapOn, Reclaim, TypedZone, ZoneConfig};

use crate::ledger::{Block, assert_all_comes_back};
use crate::lender::Lender;

/// The blocks of the models.
const ITEM: Layout = Layout::new::<u64>();

loom::thread_local! {
    /// This thread's CPU.
    static CPU: Cell<usize> = Cell::new(0);
}

/// Two CPUs with the guard `G`.
struct TwoCpus<G>(PhantomData<G>);

// SAFETY: no two threads that run at once have one number.
unsafe impl<G: Guard> Platform for TwoCpus<G> {
    type Guard = G;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn cpu() -> Option<usize> {
        Some(CPU.with(Cell::get))
    }

    fn relax() {
        loom::thread::yield_now();
    }
}

/// The heap of the models.
type Heap<G> = HeapOn<TwoCpus<G>, Lender, 2>;

/// Runs `work` as the second CPU.
fn on_second_cpu<R>(work: impl FnOnce() -> R) -> R {
    CPU.with(|cpu| cpu.set(1));
    let result = work();
    CPU.with(|cpu| cpu.set(0));
    result
}

/// Races `first` and `second`, each on its CPU.
fn race<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    let mut result = None;
    let second: Box<dyn FnOnce() + Send + '_> = Box::new(|| result = Some(on_second_cpu(second)));
    // SAFETY: only the lifetime changes, and the thread is joined before the borrows end.
    let second = unsafe { std::mem::transmute::<_, Box<dyn FnOnce() + Send>>(second) };
    let ((), first) = model::race(second, first);
    (first, result.unwrap())
}

/// Runs `scenario` on a new heap for every schedule with up to `preemptions`, and checks the heap
/// after each.
fn explore<G: Guard>(name: &str, preemptions: usize, scenario: fn(&Heap<G>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(preemptions));
    builder.max_branches = 100_000;
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    builder.check(move || {
        counter.fetch_add(1, Relaxed);
        let run = move || {
            let heap = Heap::<G>::with_source(Lender::new(usize::MAX));
            heap.add_chunk(256 << 10).unwrap();
            scenario(&heap);
            on_second_cpu(|| heap.flush_this_cpu());
            assert_all_comes_back(&heap);
        };
        model::spawn(run).join().unwrap();
    });
    println!("{name}: {} schedules", runs.load(Relaxed));
    assert!(runs.load(Relaxed) > 1);
}

/// Allocates a block filled with `fill`.
fn alloc<G: Guard>(heap: &Heap<G>, fill: u8) -> Block {
    Block::new(heap, ITEM, fill).unwrap()
}

/// Checks and frees `blocks`.
fn free<G: Guard>(heap: &Heap<G>, blocks: impl IntoIterator<Item = Block>) {
    // SAFETY: a model has one heap.
    blocks
        .into_iter()
        .for_each(|block| unsafe { block.free(heap) });
}

/// Hits on one CPU while the other flushes its cache.
fn hits_against_a_remote_flush<G: Guard>(heap: &Heap<G>) {
    let zone = TypedZone::new(heap, "flushed");
    let older = zone.alloc(1_u64).unwrap();
    let hits = || {
        let newer = zone.alloc(2).unwrap();
        drop(older);
        newer
    };
    let (newer, ()) = race(hits, || zone.reclaim(Reclaim::DrainCpu));
    assert_eq!((*newer, zone.stats().used), (2, 1));
    heap.check().unwrap();
}

#[test]
fn the_hinted_guard_against_a_remote_flush() {
    explore::<Hinted>("hinted flush", 2, hits_against_a_remote_flush);
}

#[test]
fn the_pinned_guard_against_a_remote_flush() {
    explore::<Pinned>("pinned flush", 2, hits_against_a_remote_flush);
}

#[test]
fn a_bucket_changes_hands_at_the_depot() {
    explore::<Pinned>("depot", 2, |heap| {
        let block = alloc(heap, 1);
        let give = || {
            free(heap, [block]);
            heap.flush_this_cpu();
        };
        let ((), taken) = race(give, || alloc(heap, 2));
        free(heap, [alloc(heap, 3), taken]);
    });
}

#[test]
fn one_of_two_requests_gets_the_last_item() {
    explore::<Hinted>("limit", 2, |heap| {
        let zone = TypedZone::with_config(heap, ZoneConfig::of::<u64>("limited").limit(16));
        let _held: Vec<_> = (0..15_u64)
            .map(|value| zone.alloc(value).unwrap())
            .collect();
        let take = || zone.alloc(0).map_err(AllocError::from);
        let (first, second) = race(take, take);
        let errors = [first.as_ref().err(), second.as_ref().err()];
        assert!(errors.contains(&None) && errors.contains(&Some(&AllocError::LimitReached)));
    });
}

#[test]
fn two_cpus_use_a_zone_first() {
    explore::<Pinned>("first use", 1, |heap| {
        let zone = TypedZone::new(heap, "static");
        let (first, second) = race(|| zone.alloc(1_u64).unwrap(), || zone.alloc(2).unwrap());
        assert_eq!((*first, *second, zone.stats().used), (1, 2, 2));
        assert_eq!(heap.zones().filter(|zone| zone.name == "static").count(), 1);
    });
}

#[test]
fn a_zone_is_destroyed_during_a_reclaim() {
    explore::<Hinted>("destroy", 1, |heap| {
        let zone = TypedZone::new(heap, "doomed");
        drop(zone.alloc(1_u64));
        race(
            || zone.destroy().unwrap(),
            || heap.reclaim(Reclaim::DrainCpu),
        );
        assert!(heap.zones().all(|zone| zone.name != "doomed"));
    });
}
