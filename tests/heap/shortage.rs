//! Running out: the steps before a refusal, low-memory hooks, and what is found afterwards.

use std::alloc::Layout;
use std::cell::RefCell;
use std::iter;
use std::sync::{LazyLock, Mutex};

use fastrand::Rng;
use umalloc::platform::Platform;
use umalloc::{Heap, HeapOn, Reclaim, TypedZone};

use crate::support::sim::{self, HintedSim, PinnedSim, on_cpu};
use crate::support::{
    Arena, Block, KIB, Lender, MIB, PAGE, Shadow, assert_all_returned, class, count_call, empty,
    fill, hook_calls, layout, memory, on_both_guards, serves,
};

/// Requests of every route.
pub const REQUESTS: [(usize, usize); 7] = [
    (8, 8),
    (360, 8),
    (3000, 8),
    (PAGE, PAGE),
    (24, 2 * PAGE),
    (32 * KIB, 8),
    (100 * KIB, 8),
];

fn exhaustion_is_null_holds_no_lock_and_waits_for_nobody<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(512 * KIB);
    let (before, mut shadow) = (heap.totals(), Shadow::new(&heap));
    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(1, 8));
    for size in [64, 40 * KIB, 384, 4096] {
        assert!(shadow.exhaust(size, 8) > 420 * KIB, "{size}");
        // What a panic handler would do next.
        assert!(sim::holds_nothing());
        shadow.free(0);
        shadow.alloc_many(1, size);
        shadow.clear();
    }
    assert_eq!(sim::cross_calls(), 0);
    assert_all_returned(&heap, before);
}

/// Checks that the hook hears of every refusal, and that what `cpu` then frees serves the next request.
fn freed_memory_is_found<P: Platform>(cpu: usize) {
    for (size, align) in REQUESTS {
        let (_arena, heap) = Arena::with_heap::<P>(MIB);
        let mut shadow = Shadow::new(&heap);
        (0..5).for_each(|_| _ = shadow.alloc(size, align).unwrap());
        shadow.fill_up();
        shadow.exhaust(size, align);
        heap.on_low_memory(count_call).unwrap();
        for index in 0..5 {
            (0..3).for_each(|_| assert_eq!(shadow.alloc(size, align), None));
            on_cpu(Some(cpu), || shadow.free(index));
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
            assert_eq!(hook_calls(), 3, "{size} at {align}");
        }
    }
}

#[test]
fn a_block_freed_after_a_refusal_is_found() {
    freed_memory_is_found::<PinnedSim>(0);
    freed_memory_is_found::<HintedSim>(0);
    freed_memory_is_found::<HintedSim>(1);
}

fn small_blocks_freed_after_a_refusal_make_room_for_a_large_one<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(8 * MIB);
    let (whole, zone) = (heap.totals().free, TypedZone::new(&heap, "held"));
    let mut shadow = Shadow::new(&heap);
    // The heap is nearly empty, so these frees go no further than a bucket.
    for (count, size) in [(1, 64), (3, 360), (500, 100), (2, 20_000)] {
        shadow.alloc_many(count, size);
        assert_eq!(shadow.alloc(whole, 8), None);
        Shadow::new(&heap).alloc_many(count, size);
        assert_eq!(shadow.alloc(whole, 8), None);
        shadow.clear();
        Shadow::new(&heap).alloc_many(1, whole);
    }
    let items = Vec::from_iter((0..4000).map(|_| zone.alloc([0_u8; 1000]).unwrap()));
    (0..2).for_each(|_| assert_eq!(shadow.alloc(5 * MIB, 8), None));
    drop(items);
    shadow.alloc_many(1, 5 * MIB);
}

#[test]
fn memory_that_arrives_after_a_refusal_is_found() {
    for (size, align) in REQUESTS {
        let (arena, lender) = (Arena::new(MIB), Lender::new(0));
        let heap = lender.heap::<HintedSim>();
        let mut shadow = Shadow::new(&heap);
        let arrivals: [&dyn Fn(); 3] = [
            &|| arena.give(&heap, 0..128 * KIB).unwrap(),
            &|| arena.extend(&heap, 128 * KIB..256 * KIB).unwrap(),
            // The heap is not told of this one.
            &|| lender.accounts().limit = 256 * KIB,
        ];
        for arrive in arrivals {
            shadow.fill_up();
            shadow.exhaust(size, align);
            assert_eq!(shadow.alloc(size, align), None);
            arrive();
            assert!(shadow.alloc(size, align).is_some(), "{size} at {align}");
        }
    }
}

fn a_shortage_stops_at_the_first_step_that_frees_enough<P: Platform>() {
    let (_arena, heap) = Arena::with_heap::<P>(16 * MIB);
    heap.on_low_memory(count_call).unwrap();
    // Later steps would take another CPU's cache, and break up these sparse slabs.
    let mut sparse = Shadow::new(&heap);
    sparse.alloc_many(4000, 640);
    let mut rng = Rng::with_seed(4);
    sparse.free_where(|_| rng.u8(..4) > 0);
    heap.flush_this_cpu();
    heap.reclaim(Reclaim::Drain);
    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(300, 64));
    let largest = heap.totals().largest_free;

    Shadow::new(&heap).alloc_many(4000, 1024);
    let (before, slabs) = (heap.totals(), class(&heap, 640).slabs);
    assert!(slabs > 0 && class(&heap, 64).cached > 0 && before.largest_free < largest);
    sparse.alloc_many(1, before.largest_free + 16);
    assert!(
        class(&heap, 64).cached > 0,
        "another CPU's cache was emptied"
    );
    assert_eq!((class(&heap, 640).slabs, hook_calls()), (slabs, 0));
}

on_both_guards!(
    exhaustion_is_null_holds_no_lock_and_waits_for_nobody,
    small_blocks_freed_after_a_refusal_make_room_for_a_large_one,
    a_shortage_stops_at_the_first_step_that_frees_enough,
);

#[test]
fn own_caches_come_first_then_the_source_then_other_cpus_then_the_hooks() {
    static LENDER: LazyLock<Lender> = LazyLock::new(|| Lender::new(3 * MIB / 2));
    /// What each call of the hook was told, and how often the source had been asked by then.
    static HOOKED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

    let (arena, heap) = (Arena::new(MIB), LENDER.heap::<HintedSim>());
    arena.give(&heap, 0..MIB).unwrap();
    let hook = |need: Layout| HOOKED.lock().unwrap().push((need.size(), LENDER.calls()));
    heap.on_low_memory(hook).unwrap();
    let cached = |size| class(&heap, size).cached;
    let whole = heap.totals().free;

    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(4, 64));
    Shadow::new(&heap).alloc_many(800, 512);
    Shadow::new(&heap).alloc_many(1, heap.totals().free + 16);
    assert!(cached(512) == 0 && cached(64) > 0);

    assert_eq!(LENDER.calls(), 0);

    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(1, whole);
    assert!(cached(64) > 0 && LENDER.calls() == 1);

    // The source has too little left for another.
    shadow.alloc_many(1, whole);
    assert_eq!((cached(64), LENDER.calls()), (0, 2));
    assert!(HOOKED.lock().unwrap().is_empty());

    // The source is asked before the other CPUs, and once more before the hook.
    assert_eq!(shadow.alloc(MIB, 8), None);
    assert_eq!(*HOOKED.lock().unwrap(), [(MIB, 4)]);
}

#[test]
fn caches_give_up_the_chunks_that_a_larger_one_needs() {
    let lender = Lender::new(MIB);
    let heap = lender.heap::<HintedSim>();
    heap.add_chunk(500 * KIB).unwrap();
    assert!(serves(&heap, 64) && heap.totals().cached > 0);
    assert!(serves(&heap, 900 * KIB));
}

#[test]
fn hooks_run_in_order_until_one_frees_or_adds_enough() {
    static HEAP: HeapOn<PinnedSim> = HeapOn::new();
    static HOARD: Mutex<Vec<Block>> = Mutex::new(Vec::new());
    static CALLS: Mutex<String> = Mutex::new(String::new());

    /// Notes a call of the hook `name`.
    fn note(name: char) {
        assert!(sim::holds_nothing());
        CALLS.lock().unwrap().push(name);
    }

    let hooks: [fn(Layout); 3] = [
        |_| {
            note('a');
            // A hook's own request fails without running the hooks again.
            assert_eq!(Shadow::new(&HEAP).alloc(MIB, 8), None);
        },
        |_| {
            note('f');
            let mut hoard = HOARD.lock().unwrap();
            hoard.drain(..).for_each(|block| block.free(&HEAP));
        },
        |need| {
            note('m');
            HEAP.add_memory(memory(2 * need.size())).unwrap();
        },
    ];
    HEAP.add_memory(memory(256 * KIB)).unwrap();
    let hoard = iter::from_fn(|| Block::new(&HEAP, layout(360, 8), false));
    HOARD.lock().unwrap().extend(hoard);
    for hook in hooks {
        HEAP.on_low_memory(hook).unwrap();
    }

    let mut shadow = Shadow::new(&HEAP);
    for (size, calls) in [(200 * KIB, "af"), (100, ""), (200 * KIB, "afm")] {
        shadow.alloc_many(1, size);
        assert_eq!(std::mem::take(&mut *CALLS.lock().unwrap()), calls);
    }
}

#[test]
fn a_ninth_hook_is_refused() {
    let heap = Heap::new();
    let accepted = (0..10).filter(|_| heap.on_low_memory(|_| ()).is_ok());
    assert_eq!(accepted.count(), 8);
}

#[test]
fn what_a_low_memory_hook_frees_in_slabs_serves_other_sizes() {
    static HEAP: Heap = Heap::new();
    thread_local!(static SPARE: RefCell<Vec<*mut u8>> = RefCell::default());
    HEAP.add_memory(memory(4 * MIB)).unwrap();
    let items = fill(&HEAP, layout(600, 8));
    fill(&HEAP, layout(256, 8));
    let in_slabs = &items[items.len() / 2..][..1000];
    SPARE.set(in_slabs.iter().copied().step_by(2).collect());
    let hook = |_| empty(&HEAP, layout(600, 8), SPARE.take());
    HEAP.on_low_memory(hook).unwrap();
    assert!(fill(&HEAP, layout(256, 8)).len() >= 500);
}
