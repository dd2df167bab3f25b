//! Running out: the steps before a failure, low-memory hooks, and what a panic handler may do.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;

use umalloc::platform::{FaultKind, Platform};
use umalloc::{Heap, HeapOn};

use crate::support::sim::{self, HintedSim, PinnedSim, on_cpu};
use crate::support::{
    Arena, Block, KIB, Lender, MIB, Shadow, assert_all_returned, layout, on_both_guards,
};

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

fn the_fatal_hook_may_allocate_after_a_detected_fault<P: Platform>() {
    let (sender, receiver) = mpsc::channel();
    // The thread halts in the hook, so it is never joined.
    std::thread::spawn(move || {
        let (_arena, heap) = &*Box::leak(Box::new(Arena::with_heap::<P>(MIB)));
        let block = Block::new(heap, layout(64 * KIB, 8), false).unwrap();
        let (start, layout) = (block.start.as_ptr(), block.layout);
        sim::on_fatal(move |fault| {
            assert!(sim::holds_nothing());
            for size in [80, 64 * KIB] {
                Shadow::new(heap).alloc_many(3, size);
            }
            sender
                .send((fault.kind, fault.address == start.addr()))
                .unwrap();
        });
        block.free(heap);
        // SAFETY: a large block's second free is found before anything changes.
        unsafe { heap.dealloc(start, layout) };
    });
    let report = receiver.recv_timeout(Duration::from_secs(60));
    assert_eq!(report, Ok((FaultKind::DoubleFree, true)));
}

on_both_guards!(
    exhaustion_is_null_holds_no_lock_and_waits_for_nobody,
    the_fatal_hook_may_allocate_after_a_detected_fault,
);

#[test]
fn own_caches_come_first_then_the_source_then_other_cpus_then_the_hooks() {
    static HEAP: LazyLock<HeapOn<HintedSim, Lender>> =
        LazyLock::new(|| HeapOn::with_source(Lender::new(3 * MIB / 2)));
    /// What each call of the hook was told, and how often the source had been asked by then.
    static HOOKED: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());

    let (arena, lender) = (Arena::new(MIB), HEAP.source());
    arena.give(&HEAP, 0..MIB).unwrap();
    let hook = |need: Layout| {
        HOOKED
            .lock()
            .unwrap()
            .push((need.size(), HEAP.source().calls()))
    };
    HEAP.on_low_memory(hook).unwrap();
    let cached = |size| HEAP.zones().find(|zone| zone.size == size).unwrap().cached;
    let whole = HEAP.totals().free;

    on_cpu(Some(1), || Shadow::new(&*HEAP).alloc_many(4, 64));
    Shadow::new(&*HEAP).alloc_many(800, 512);
    Shadow::new(&*HEAP).alloc_many(1, HEAP.totals().free + 16);
    assert!(cached(512) == 0 && cached(64) > 0);

    assert_eq!(lender.calls(), 0);

    let mut shadow = Shadow::new(&*HEAP);
    shadow.alloc_many(1, whole);
    assert!(cached(64) > 0 && lender.calls() == 1);

    // The source has too little left for another.
    shadow.alloc_many(1, whole);
    assert_eq!((cached(64), lender.calls()), (0, 2));
    assert!(HOOKED.lock().unwrap().is_empty());

    // The source is asked before the other CPUs, and once more before the hook.
    assert_eq!(shadow.alloc(MIB, 8), None);
    assert_eq!(*HOOKED.lock().unwrap(), [(MIB, 4)]);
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
            HOARD
                .lock()
                .unwrap()
                .drain(..)
                .for_each(|block| block.free(&HEAP));
        },
        |need| {
            note('m');
            HEAP.add_memory(vec![1_u8; 2 * need.size()].leak()).unwrap();
        },
    ];
    HEAP.add_memory(vec![1_u8; 256 * KIB].leak()).unwrap();
    let hoard = std::iter::from_fn(|| Block::new(&HEAP, layout(360, 8), false));
    HOARD.lock().unwrap().extend(hoard);
    hooks
        .into_iter()
        .try_for_each(|hook| HEAP.on_low_memory(hook))
        .unwrap();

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
