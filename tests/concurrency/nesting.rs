//! Calls from inside a source or a hook, and telling them from callers that only meet there.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, LazyLock, Mutex, mpsc};
use std::thread;

use umalloc::hosted::HostedHeap;
use umalloc::source::{LinkedListSource, Policy, Source, SourceError};
use umalloc::{AllocFlags, Heap, Hooks, Reclaim, StaticMemory, Zone, ZoneConfig, uma_zalloc};

use crate::support::sim::{self, Cost, PinnedSim, as_task, cost, on_cpu};
use crate::support::{
    Block, Borrowing, KIB, Lender, MIB, PAGE, Shadow, assert_all_comes_back, layout, serves, totals,
};

/// A caller's CPU and task numbers.
type Caller = (Option<usize>, Option<usize>);

/// Runs `work` as `caller`.
fn call_as<R>((cpu, task): Caller, work: impl FnOnce() -> R) -> R {
    on_cpu(cpu, || as_task(task, work))
}

/// The policy of a source that never uses its heap, so that no call is taken for a nested one.
const INDEPENDENT: Policy = Policy::new().never_uses_heap();

thread_local! {
    /// What this thread does when it next enters a source.
    static INSIDE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// A source that lives for ever, has `policy` and runs [`INSIDE`].
fn lender_with(policy: Policy) -> &'static Lender {
    let lender = Lender::with_policy(usize::MAX, policy).leak();
    lender.on_call(|| _ = INSIDE.take().map(|work| work()));
    lender
}

/// An empty heap that lives for ever, and borrows from `lender`.
fn heap_on(lender: &'static Lender) -> &'static Borrowing<'static, PinnedSim> {
    Box::leak(Box::new(lender.heap()))
}

/// Has `inner` ask for `size` bytes a little way down the stack of `outer`, which is in the source.
/// Returns whether it was served, and at what cost.
fn ask_from_inside(policy: Policy, [outer, inner]: [Caller; 2], size: usize) -> (bool, Cost) {
    let (heap, (sender, receiver)) = (heap_on(lender_with(policy)), mpsc::channel());
    INSIDE.set(Some(Box::new(move || {
        let mut served = false;
        let cost = cost(|| served = call_as(inner, || serves(heap, size)));
        sender.send((served, cost)).unwrap();
    })));
    assert!(call_as(outer, || serves(heap, MIB)));
    receiver.try_recv().unwrap()
}

#[test]
fn only_a_nested_request_is_refused_and_none_waits_where_there_is_a_number() {
    let (plain, nobody) = (Policy::new(), (None, None));
    for (policy, callers, expected) in [
        (plain, [(Some(0), Some(7)); 2], false),
        (plain, [(Some(0), None); 2], false),
        (plain, [(None, Some(7)); 2], false),
        // The task has moved to another CPU.
        (plain, [(Some(0), Some(7)), (Some(1), Some(7))], false),
        (plain, [(Some(0), Some(7)), (Some(0), Some(8))], true),
        (plain, [(None, Some(7)), (None, Some(8))], true),
        (plain, [(Some(0), None), (Some(1), None)], true),
        (INDEPENDENT, [nobody; 2], true),
        (INDEPENDENT, [(Some(0), None); 2], true),
        (INDEPENDENT, [(Some(0), Some(7)); 2], true),
    ] {
        for size in [8, 3000, MIB] {
            let (served, cost) = ask_from_inside(policy, callers, size);
            assert_eq!(served, expected, "{callers:?}");
            // An empty heap has nothing to reclaim, but may look at each size class and CPU.
            assert!(cost.spins == 0 && cost.locks < 1000, "{callers:?} {cost:?}");
        }
    }
    assert!(!ask_from_inside(plain, [nobody; 2], 8).0);
}

/// Has `count` threads with small stacks, each as its `caller`, all be in the source at once. Every
/// one must be served.
fn meet_in_the_source(policy: Policy, count: usize, caller: fn(usize) -> Caller) {
    let heap = heap_on(lender_with(policy));
    let meeting = &*Box::leak(Box::new(Barrier::new(count)));
    let ask = move |nth| {
        sim::become_cpu(None);
        INSIDE.set(Some(Box::new(|| _ = meeting.wait())));
        let served = call_as(caller(nth), || serves(heap, 100 * KIB));
        // A thread that never reached the source must not keep the others there.
        _ = INSIDE.take().map(|arrive| arrive());
        served
    };
    let small = || thread::Builder::new().stack_size(32 * KIB);
    let threads = Vec::from_iter((0..count).map(|nth| small().spawn(move || ask(nth)).unwrap()));
    assert!(threads.into_iter().all(|thread| thread.join().unwrap()));
}

#[test]
fn threads_that_meet_in_the_source_are_all_served() {
    for count in [2, 10, 80] {
        meet_in_the_source(Policy::new(), count, |nth| (None, Some(nth)));
        meet_in_the_source(Policy::new(), count, |nth| (Some(nth), None));
        meet_in_the_source(INDEPENDENT, count, |_| (None, None));
    }
}

#[test]
fn the_shipped_sources_never_use_their_heap() {
    let list: LinkedListSource = LinkedListSource::new();
    assert_eq!(list.policy(), list.policy().never_uses_heap());
    // Elsewhere it asks the system's allocator, which may be this heap.
    if cfg!(all(target_os = "linux", not(umalloc_portable))) {
        let system = HostedHeap::new().source().policy();
        assert_eq!(system, system.never_uses_heap());
    }
    assert_ne!(Policy::new(), INDEPENDENT);
}

#[test]
fn a_source_that_allocates_from_its_heap_is_served_or_refused() {
    static LENDER: LazyLock<Lender> = LazyLock::new(|| Lender::new(usize::MAX));
    static HEAP: LazyLock<Borrowing<PinnedSim>> = LazyLock::new(|| LENDER.heap());
    static IS_INSIDE: AtomicBool = AtomicBool::new(false);
    static SERVED: Mutex<Vec<bool>> = Mutex::new(Vec::new());

    // It wants a page table and a log line for every call.
    LENDER.on_call(|| {
        assert!(!IS_INSIDE.swap(true, Ordering::Relaxed), "re-entered");
        let mut shadow = Shadow::new(&*HEAP);
        let served = [shadow.alloc(PAGE, PAGE), shadow.alloc(80, 1)];
        SERVED.lock().unwrap().extend(served.map(|it| it.is_some()));
        assert_eq!(shadow.alloc(64 * MIB, 8), None);
        assert_eq!(HEAP.add_chunk(1), Err(SourceError::Nested));
        shadow.clear();
        HEAP.reclaim(Reclaim::DrainCpu);
        IS_INSIDE.store(false, Ordering::Relaxed);
    });
    let mut shadow = Shadow::new(&*HEAP);
    for size in [360, 100 * KIB, 24, MIB] {
        shadow.alloc_many(5, size);
    }
    shadow.clear();
    // The source's own blocks may keep a chunk from one reclaim to the next.
    HEAP.reclaim(Reclaim::DrainCpu);
    assert_all_comes_back(&*HEAP);
    let served = SERVED.lock().unwrap();
    assert!(served.contains(&true) && served.contains(&false));
}

#[test]
fn a_heap_serves_requests_while_its_source_discards() {
    let lender = lender_with(Policy::new().discards());
    let heap = heap_on(lender);
    heap.add_chunk(4 * MIB).unwrap();
    lender.accounts().limit = 0;
    // This block keeps the chunk on loan.
    let _kept = Block::new(heap, layout(8, 8), false).unwrap();
    heap.reclaim(Reclaim::DrainCpu);
    let (free, discarded) = (heap.totals().free, lender.accounts().discarded);
    assert!((free - 80 * KIB..=free).contains(&discarded));

    /// Allocates inside every call of the source, as an interrupt handler might.
    fn keep_asking(heap: &'static Borrowing<PinnedSim>) {
        INSIDE.set(Some(Box::new(move || {
            assert!(serves(heap, MIB));
            keep_asking(heap);
        })));
    }
    keep_asking(heap);
    heap.reclaim(Reclaim::DrainCpu);
    assert!(lender.accounts().discarded > discarded);
    assert_eq!(totals(heap).free, free);
}

#[test]
fn a_reclaim_under_way_leaves_a_new_reserve() {
    /// Sets a reserve in the middle of a reclaim, as another CPU might.
    #[derive(Clone)]
    struct Reserver;

    static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    static ZONE: Zone<&Heap, Reserver> =
        Zone::with_hooks(&HEAP, ZoneConfig::new("reserved", 256), Reserver);
    static RESERVED: AtomicBool = AtomicBool::new(false);

    impl Hooks for Reserver {
        unsafe fn fini(&self, _item: NonNull<u8>) {
            if !RESERVED.swap(true, Ordering::Relaxed) {
                ZONE.reserve(50).unwrap();
            }
        }
    }

    ZONE.prealloc(200).unwrap();
    ZONE.reclaim(Reclaim::Drain);
    assert!(RESERVED.load(Ordering::Relaxed));
    for _ in 0..50 {
        uma_zalloc(&ZONE, AllocFlags::USE_RESERVE | AllocFlags::NO_GROW).unwrap();
    }
}
