//! What it costs a heap to grow from a source, and that it stops growing.

use fastrand::Rng;
use umalloc::init::Init;
use umalloc::platform::Platform;
use umalloc::source::Policy;
use umalloc::{HookError, Pool, Pooled, Zone, ZoneConfig};

use crate::support::sim::{self, HintedSim, PinnedSim, cost, on_cpu};
use crate::support::{
    Block, Borrowing, KIB, Lender, MIB, PAGE, Shadow, any_size, assert_all_comes_back, class,
    count_call, hook_calls, layout, on_both_guards, serves,
};

/// Sources that say nothing of their memory, and that say there is plenty.
const POLICIES: [Policy; 3] = [
    Policy::new(),
    Policy::new().chunk_sizes(64 * KIB, MIB),
    Policy::new().expects(32 * MIB),
];

/// A pooled object whose drop counts as a hook's call.
pub struct Object(#[expect(dead_code, reason = "it takes room")] [u8; 200]);

impl Pooled for Object {
    fn create() -> Result<impl Init<Self>, HookError> {
        Ok(Self([0; 200]))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        count_call(());
    }
}

#[test]
fn growing_drops_no_idle_object() {
    for policy in POLICIES {
        for (count, size) in [(1, 4 * MIB), (100, 40 * KIB), (1000, 3000), (8000, 360)] {
            let lender = Lender::with_policy(usize::MAX, policy);
            let heap = lender.heap::<HintedSim>();
            let pool = Pool::<Object, _>::new(&heap, "idle");
            for cpu in [0, 1] {
                let borrow = || drop(Vec::from_iter((0..500).map(|_| pool.get().unwrap())));
                on_cpu(Some(cpu), borrow);
            }
            let calls = lender.calls();
            hook_calls();
            let mut shadow = Shadow::new(&heap);
            shadow.alloc_many(count, size);
            assert!(lender.calls() > calls);
            assert_eq!(hook_calls(), 0, "{count} of {size}, {policy:?}");
        }
    }
}

/// The locks taken by the request of `size` that makes a heap grow, beside idle `cpus`.
fn locks_to_grow<P: Platform>(cpus: usize, policy: Policy, size: usize) -> usize {
    let lender = Lender::with_policy(usize::MAX, policy);
    let heap = lender.heap::<P>();
    heap.add_chunk(8 * MIB).unwrap();
    (0..cpus).for_each(|cpu| assert!(on_cpu(Some(cpu), || serves(&heap, 64))));
    let (calls, mut blocks, mut locks) = (lender.calls(), Vec::new(), 0);
    while lender.calls() == calls {
        locks = cost(|| blocks.push(Block::new(&heap, layout(size, 8), false).unwrap())).locks;
    }
    blocks.into_iter().for_each(|block| block.free(&heap));
    locks
}

fn growing_costs_nothing_for_each_idle_cpu<P: Platform>() {
    for policy in POLICIES {
        for size in [3000, 40 * KIB, 10 * MIB] {
            let [few, many] = [2, 32].map(|cpus| locks_to_grow::<P>(cpus, policy, size));
            assert!(many < few + 10, "{few} and {many} for {size}, {policy:?}");
        }
    }
}

fn growing_leaves_an_idle_cpu_its_cache<P: Platform>() {
    for policy in POLICIES {
        let lender = Lender::with_policy(usize::MAX, policy);
        let heap = lender.heap::<P>();
        heap.add_chunk(8 * MIB).unwrap();
        on_cpu(Some(1), || Shadow::new(&heap).alloc_many(300, 64));
        let mut shadow = Shadow::new(&heap);
        shadow.alloc_many(300, 40 * KIB);
        let before = class(&heap, 64);
        on_cpu(Some(1), || Shadow::new(&heap).alloc_many(1, 64));
        let after = class(&heap, 64);
        assert!(before.cached > 0, "{policy:?}");
        assert_eq!(after.depot_trips, before.depot_trips, "{policy:?}");
    }
}

fn memory_stays_bounded_when_one_cpu_allocates_and_another_frees<P: Platform>() {
    let lender = Lender::new(usize::MAX);
    let (heap, mut batches) = (lender.heap::<P>(), Vec::new());
    // About 30 MiB pass through, and at most four batches of 150 KiB are on their way.
    for _ in 0..200 {
        let mut batch = Shadow::new(&heap);
        (0..100).for_each(|nth| batch.alloc_many(1, [24, 360, 1500, 4096][nth % 4]));
        batches.insert(0, batch);
        on_cpu(Some(1), || batches.truncate(3));
        assert!(lender.lent() < 2 * MIB, "{heap:?}");
    }
    drop(batches);
    assert_all_comes_back(&heap);
}

on_both_guards!(
    memory_stays_bounded_when_one_cpu_allocates_and_another_frees,
    growing_costs_nothing_for_each_idle_cpu,
    growing_leaves_an_idle_cpu_its_cache,
    steady_workloads_stop_growing,
);

/// The heap stays within ten times the peak in use. Where its chunks lie decides the lap of its last
/// growth, so the second half of the laps may take one more step, but may not double it.
fn steady_workloads_stop_growing<P: Platform>() {
    let many_sizes: &dyn Fn(&Borrowing<P>, usize) = &|heap, lap| {
        let size = [512, 1024, 3000, 700, 40 * KIB, 9000][lap % 6];
        sim::move_to(lap % 2);
        Shadow::new(heap).alloc_many(MIB / size, size);
    };
    let freed_elsewhere = |heap: &Borrowing<P>, _| {
        let (mut shadow, mut rng) = (Shadow::new(heap), Rng::with_seed(2));
        sim::move_to(0);
        (0..600).for_each(|_| shadow.alloc_many(1, any_size(&mut rng, 14)));
        sim::move_to(1);
    };
    let passing_pools = |heap: &Borrowing<P>, _| {
        let pool = Pool::<Object, _>::new(heap, "passing");
        drop(Vec::from_iter((0..1500).map(|_| pool.get().unwrap())));
        Shadow::new(heap).alloc_many(1, MIB / 2);
    };
    for work in [many_sizes, &freed_elsewhere, &passing_pools] {
        for policy in POLICIES {
            let lender = Lender::with_policy(usize::MAX, policy);
            let heap = lender.heap();
            let laps = (0..48).inspect(|&lap| work(&heap, lap));
            let lent = Vec::from_iter(laps.map(|_| lender.lent()));
            let [early, most] = [24, 48].map(|laps| *lent[..laps].iter().max().unwrap());
            assert!(most < 2 * early && most <= 10 * MIB, "{lent:?}, {policy:?}");
        }
    }
}

#[test]
fn requests_around_a_page_or_a_chunk_grow_once_and_then_stop() {
    let edges = [PAGE, 16 * KIB, 32 * KIB, 64 * KIB, MIB].into_iter();
    for size in edges.flat_map(|at| [at - 300, at - 16, at - 1, at, at + 1, at + 16]) {
        for align in [1, PAGE, 64 * KIB] {
            let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(16 * KIB, MIB));
            let heap = lender.heap::<PinnedSim>();
            for round in 0..6 {
                let mut shadow = Shadow::new(&heap);
                for _ in 0..3 {
                    let most = lender.calls() + usize::from(round < 2);
                    shadow.alloc(size, align).unwrap();
                    assert!(lender.calls() <= most, "{size} at {align}");
                }
            }
        }
    }
}

#[test]
fn chunks_grow_geometrically_within_the_policy() {
    let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(32 * KIB, MIB));
    let heap = lender.heap::<PinnedSim>();
    Shadow::new(&heap).alloc_many(2000, PAGE);
    let asked = lender.accounts().asked.clone();
    assert!(asked.is_sorted() && asked.len() < 20, "{asked:?}");
    assert_eq!((asked[0], asked[asked.len() - 1]), (32 * KIB, MIB));
}

#[test]
fn freed_memory_is_reused_before_more_is_borrowed() {
    let lender = Lender::new(usize::MAX);
    let heap = lender.heap::<PinnedSim>();
    Shadow::new(&heap).alloc_many(2 * MIB / 256, 256);
    let calls = lender.calls();
    for size in [96, 1024, 3072, 8192] {
        Shadow::new(&heap).alloc_many(3 * MIB / 2 / size, size);
    }
    assert_eq!(lender.calls(), calls);
}

#[test]
fn a_large_preallocation_runs_no_hook_while_the_source_has_memory() {
    let lender = Lender::with_policy(64 * MIB, Policy::new().chunk_sizes(16 * KIB, 16 * KIB));
    let heap = lender.heap::<HintedSim>();
    heap.on_low_memory(count_call).unwrap();
    let zone = Zone::new(&heap, ZoneConfig::new("many", 1000));
    assert_eq!((zone.prealloc(4000), hook_calls()), (Ok(()), 0));
}
