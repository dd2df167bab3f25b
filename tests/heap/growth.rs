//! What it costs a heap to grow, from a source or by `extend`.

use std::cell::Cell;

use umalloc::init::Init;
use umalloc::platform::{Platform, Portable};
use umalloc::source::Policy;
use umalloc::{HeapOn, HookError, Pool, Pooled};

use crate::support::meter::{Metered, cost};
use crate::support::sim::on_cpu;
use crate::support::{
    Arena, Block, KIB, Lender, MIB, PAGE, Shadow, any_size, layout, on_both_guards, totals,
};

/// Sources that say nothing of their memory, and that say there is plenty.
const POLICIES: [Policy; 3] = [
    Policy::new(),
    Policy::new().chunk_sizes(64 * KIB, MIB),
    Policy::new().expects(32 * MIB),
];

thread_local! {
    /// Objects dropped on this thread.
    pub static DROPPED: Cell<usize> = const { Cell::new(0) };
}

/// A pooled object that counts its drop.
pub struct Object(#[expect(dead_code, reason = "it takes room")] [u8; 200]);

impl Pooled for Object {
    fn create() -> Result<impl Init<Self>, HookError> {
        Ok(Self([0; 200]))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        DROPPED.set(DROPPED.get() + 1);
    }
}

fn growing_drops_no_idle_object<P: Platform>() {
    for policy in POLICIES {
        for (count, size) in [(1, 4 * MIB), (100, 40 * KIB), (1000, 3000), (8000, 360)] {
            let lender = Lender::with_policy(usize::MAX, policy);
            let heap = HeapOn::<P, _>::with_source(&lender);
            let pool = Pool::<Object, _>::new(&heap, "idle");
            for cpu in [0, 1] {
                let borrow = || drop(Vec::from_iter((0..500).map(|_| pool.get().unwrap())));
                on_cpu(Some(cpu), borrow);
            }
            let (dropped, calls) = (DROPPED.get(), lender.calls());
            let mut shadow = Shadow::new(&heap);
            shadow.alloc_many(count, size);
            assert!(lender.calls() > calls);
            assert_eq!(DROPPED.get(), dropped, "{count} of {size}, {policy:?}");
        }
    }
}

/// The locks taken by the request of `size` that makes a heap grow, beside `CPUS` idle CPUs.
fn locks_to_grow<P: Platform, const CPUS: usize>(policy: Policy, size: usize) -> usize {
    let lender = Lender::with_policy(usize::MAX, policy);
    let heap = HeapOn::<Metered<P>, _, CPUS>::with_source(&lender);
    heap.add_chunk(8 * MIB).unwrap();
    let block = |size| Block::new(&heap, layout(size, 8), false).unwrap();
    for cpu in 0..CPUS {
        on_cpu(Some(cpu), || block(64).free(&heap));
    }
    let (calls, mut blocks, mut locks) = (lender.calls(), Vec::new(), 0);
    while lender.calls() == calls {
        locks = cost(|| blocks.push(block(size))).locks;
    }
    blocks.into_iter().for_each(|block| block.free(&heap));
    locks
}

fn growing_costs_nothing_for_each_idle_cpu<P: Platform>() {
    for policy in POLICIES {
        for size in [3000, 40 * KIB, 10 * MIB] {
            let few = locks_to_grow::<P, 2>(policy, size);
            let many = locks_to_grow::<P, 64>(policy, size);
            assert!(many < few + 20, "{few} and {many} for {size}, {policy:?}");
        }
    }
}

fn growing_leaves_an_idle_cpu_its_cache<P: Platform>() {
    for policy in POLICIES {
        let heap = HeapOn::<P, _>::with_source(Lender::with_policy(usize::MAX, policy));
        heap.add_chunk(8 * MIB).unwrap();
        on_cpu(Some(1), || Shadow::new(&heap).alloc_many(300, 64));
        let mut shadow = Shadow::new(&heap);
        shadow.alloc_many(300, 40 * KIB);
        let class = || heap.zones().find(|zone| zone.size == 64).unwrap();
        let before = class();
        on_cpu(Some(1), || Shadow::new(&heap).alloc_many(1, 64));
        assert!(before.cached > 0, "{policy:?}");
        assert_eq!(class().depot_trips, before.depot_trips, "{policy:?}");
    }
}

/// Runs `lap` 48 times, on a heap over each kind of source. The second half may borrow nothing, and
/// the first at most eight times the `peak` of bytes in use.
fn assert_settles<P: Platform>(peak: usize, lap: impl Fn(&HeapOn<P, &Lender>, usize)) {
    for policy in POLICIES {
        let lender = Lender::with_policy(usize::MAX, policy);
        let heap = HeapOn::with_source(&lender);
        let lent = Vec::from_iter((0..48).map(|nth| {
            lap(&heap, nth);
            lender.lent()
        }));
        let settled = lent[..24].iter().max().unwrap();
        assert!(
            lent.iter().all(|lent| lent <= settled) && *settled <= 8 * peak,
            "{lent:?}, {policy:?}"
        );
    }
}

fn a_workload_that_goes_through_many_sizes_stops_growing<P: Platform>() {
    assert_settles::<P>(MIB, |heap, nth| {
        let size = [512, 1024, 3000, 700, 40 * KIB, 9000][nth % 6];
        on_cpu(Some(nth % 2), || {
            Shadow::new(heap).alloc_many(MIB / size, size);
        });
    });
}

fn one_that_frees_on_another_cpu_stops_growing<P: Platform>() {
    assert_settles::<P>(MIB, |heap, _| {
        let (mut shadow, mut rng) = (Shadow::new(heap), fastrand::Rng::with_seed(2));
        (0..600).for_each(|_| shadow.alloc_many(1, any_size(&mut rng, 14)));
        on_cpu(Some(1), || shadow.clear());
    });
}

fn one_that_makes_and_drops_pools_stops_growing<P: Platform>() {
    assert_settles::<P>(MIB, |heap, _| {
        let pool = Pool::<Object, _>::new(heap, "passing");
        drop(Vec::from_iter((0..1500).map(|_| pool.get().unwrap())));
        Shadow::new(heap).alloc_many(1, MIB / 2);
    });
}

on_both_guards!(
    growing_drops_no_idle_object,
    growing_costs_nothing_for_each_idle_cpu,
    growing_leaves_an_idle_cpu_its_cache,
    a_workload_that_goes_through_many_sizes_stops_growing,
    one_that_frees_on_another_cpu_stops_growing,
    one_that_makes_and_drops_pools_stops_growing,
);

#[test]
fn extending_writes_to_few_of_the_new_pages() {
    for (len, step, allocates) in [
        (128 * MIB, 2 * MIB, false),
        (64 * MIB, MIB + 24, false),
        (64 * MIB, 16 * MIB, false),
        (64 * MIB, 2 * MIB, true),
    ] {
        let (arena, heap) = (Arena::new(len), HeapOn::<Portable>::new());
        arena.give(&heap, 0..step).unwrap();
        let mut shadow = Shadow::new(&heap);
        for end in (step..len).step_by(step) {
            arena.extend(&heap, end..len.min(end + step)).unwrap();
            if allocates {
                shadow.alloc_many(1, 3000);
            }
        }
        let pages = (0..len).step_by(PAGE);
        let written = pages.filter(|&at| !arena.is_untouched(at..at + PAGE));
        let written = written.count() * PAGE;
        assert!(written < len / 20, "{written} of {len}, by {step}");
        assert!(totals(&heap).free > len / 20 * 19);
    }
}
