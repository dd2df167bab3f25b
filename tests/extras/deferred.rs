//! `SmrZone`, `SmrCell` and their kin.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{mem, thread};

use umalloc::platform::Portable;
use umalloc::{
    AllocError, AllocFlags, Heap, HeapOn, Reclaim, SmrBox, SmrCell, SmrGuard, SmrZone, ZoneConfig,
    init,
};

use crate::support::pinned::{SLEEP, Tasks, migrate};
use crate::support::sim::{HintedSim, cost, on_cpu};
use crate::support::{BOMB, MIB, Tally, dirty_heap_of, empty, fill, memory, panic_of, serves};

/// A zone in a heap of its own.
fn zone<T>() -> SmrZone<T, &'static Heap> {
    SmrZone::new(dirty_heap_of::<Portable>(4 * MIB), "deferred")
}

#[test]
fn a_stalled_reader_holds_back_everything_and_no_writer_waits() {
    let drops = Tally::new();
    let zone = zone();
    let cell = SmrCell::from(zone.alloc(drops.of(0)).unwrap());
    let guard = zone.enter();
    let seen = cell.load(&guard).unwrap();
    for number in 1..=10_000 {
        cell.replace(zone.alloc(drops.of(number)).unwrap());
    }
    assert_eq!((zone.collect(), drops.get(), seen.0), (10_000, 0, 0));
    assert_eq!(zone.stats().used, 10_001);
    drop(guard);
    assert_eq!(
        (zone.collect(), drops.get(), zone.stats().used),
        (0, 10_000, 1)
    );
}

#[test]
fn with_no_reader_inside_a_value_is_dropped_as_it_is_replaced() {
    let drops = Tally::new();
    let zone = zone();
    let cell = SmrCell::new(&zone);
    for number in 0..1000 {
        assert!(cell.load(&zone.enter()).is_some() || number == 0);
        cell.replace(zone.alloc(drops.of(number)).unwrap());
        assert_eq!((drops.get(), zone.pending()), (number, 0));
    }
}

#[test]
fn values_that_are_large_or_own_memory_leave_the_heap_to_others() {
    let heap = dirty_heap_of::<Portable>(4 * MIB);
    let large = SmrZone::<[u8; 64 << 10], _>::new(heap, "large");
    let owning = SmrZone::<_, _>::new(heap, "owning");
    let (large_cell, owning_cell) = (SmrCell::new(&large), SmrCell::new(&owning));
    for _ in 0..300 {
        large_cell.replace(large.alloc([1; 64 << 10]).unwrap());
        let buffer = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(64 << 10, heap);
        owning_cell.replace(owning.alloc(buffer).unwrap());
        assert!(heap.totals().used < MIB / 4);
    }
}

#[test]
fn what_a_slow_reader_held_back_is_dropped_a_little_at_a_time() {
    let drops = Tally::new();
    let zone = SmrZone::<_, _>::new(dirty_heap_of::<Portable>(32 * MIB), "backlog");
    let (cell, guard) = (SmrCell::new(&zone), zone.enter());
    let write = || cell.replace(zone.alloc(drops.of(0)).unwrap());
    (0..300_000).for_each(|_| write());
    drop(guard);
    for _ in 0..600 {
        let before = drops.get();
        write();
        assert!(drops.get() - before <= 1000);
    }
    assert_eq!(zone.pending(), 0);
}

#[test]
fn a_writer_inside_its_own_sections_is_never_refused_by_a_limit() {
    for limit in [8, 64] {
        let zone = zone();
        zone.set_limit(Some(limit)).unwrap();
        let cell = SmrCell::new(&zone);
        for number in 0..10_000 {
            let _guard = zone.enter();
            cell.replace(zone.alloc(number).unwrap());
        }
        assert_eq!(zone.stats().failures, 0);
    }
}

#[test]
fn a_stalled_reader_starves_its_zones_writers_and_not_the_heap() {
    let heap = dirty_heap_of::<Portable>(4 * MIB);
    let zone = SmrZone::<[u8; 1000], _>::new(heap, "stalled");
    zone.reserve(1).unwrap();
    let (cell, guard) = (SmrCell::new(&zone), zone.enter());
    let refusal = loop {
        match zone.alloc([0; 1000]) {
            Ok(value) => cell.replace(value),
            Err(rejected) => break rejected.error(),
        }
    };
    assert_eq!(refusal, AllocError::HeldByReaders);
    assert!(zone.pending() > 1500 && serves(heap, MIB));
    assert!(
        zone.alloc_with_flags([0; 1000], AllocFlags::USE_RESERVE)
            .is_ok()
    );
    drop(guard);
    assert!(zone.alloc([0; 1000]).is_ok());
}

#[test]
fn a_few_retired_values_do_not_stop_a_writer_in_a_heap_that_a_cache_has_filled() {
    static HEAP: Heap = Heap::new();
    const PAGE: Layout = Layout::new::<[u8; 4096]>();
    thread_local!(static PAGES: RefCell<Vec<*mut u8>> = const { RefCell::new(Vec::new()) });

    HEAP.add_memory(memory(MIB)).unwrap();
    PAGES.set(fill(&HEAP, PAGE));
    let evict = |_| empty(&HEAP, PAGE, [PAGES.with_borrow_mut(Vec::pop).unwrap()]);
    HEAP.on_low_memory(evict).unwrap();

    let zone = SmrZone::<[u8; 1000], _>::new(&HEAP, "crowded");
    let (cell, _guard) = (SmrCell::new(&zone), zone.enter());
    (0..30).for_each(|_| cell.replace(zone.alloc([0; 1000]).unwrap()));
    assert_eq!(zone.pending(), 29);
}

#[test]
fn readers_that_always_overlap_do_not_stop_reuse() {
    let zone = zone();
    let (cell, mut guards) = (SmrCell::new(&zone), [(); 3].map(|()| zone.enter()));
    for number in 0..10_000 {
        guards[number % 3] = zone.enter();
        cell.replace(zone.alloc(number).unwrap());
        assert!(zone.pending() <= 12);
    }
}

#[test]
fn no_value_is_dropped_under_a_reader_whatever_the_cpus() {
    /// Clears its flag when dropped.
    struct Alive<'a>(&'a AtomicBool);

    impl Drop for Alive<'_> {
        fn drop(&mut self) {
            assert!(self.0.swap(false, SeqCst), "dropped twice");
        }
    }

    let heap = dirty_heap_of::<HintedSim>(4 * MIB);
    for seed in 0..20 {
        let flags = [(); 3000].map(|()| AtomicBool::new(true));
        let (mut rng, mut unused) = (fastrand::Rng::with_seed(seed), flags.iter());
        let zone = SmrZone::<Alive, _, 3>::new(heap, "moving");
        let cell = SmrCell::from(zone.alloc(Alive(unused.next().unwrap())).unwrap());
        let mut readers: Vec<(SmrGuard<_>, &AtomicBool)> = Vec::new();
        while unused.len() > 0 {
            // Some numbers are beyond the zone's, and readers leave on other CPUs than they came.
            on_cpu(rng.u8(..6).checked_sub(1).map(usize::from), || {
                match rng.u8(..8) {
                    0 | 1 if readers.len() < 4 => {
                        let guard = zone.enter();
                        let flag = cell.load(&guard).unwrap().0;
                        readers.push((guard, flag));
                    }
                    2 | 3 if !readers.is_empty() => {
                        drop(readers.remove(rng.usize(..readers.len())))
                    }
                    4 => assert!(zone.collect() == 0 || !readers.is_empty()),
                    _ => cell.replace(zone.alloc(Alive(unused.next().unwrap())).unwrap()),
                }
            });
            assert!(readers.iter().all(|(_, flag)| flag.load(SeqCst)));
        }
        drop((readers, cell));
        drop(zone);
        assert!(flags.iter().all(|flag| !flag.load(SeqCst)));
    }
}

#[test]
fn a_reader_is_seen_on_every_line_of_a_large_zone() {
    let zone = SmrZone::<_, _, 200>::new(dirty_heap_of::<HintedSim>(MIB), "wide");
    let cell = SmrCell::from(zone.alloc(0).unwrap());
    for cpu in (0..200).rev() {
        let guard = on_cpu(Some(cpu), || zone.enter());
        cell.replace(zone.alloc(cpu).unwrap());
        assert_eq!(zone.collect(), 1);
        drop(guard);
        assert_eq!(zone.collect(), 0);
    }
}

#[test]
fn a_reader_takes_no_lock_and_no_memory() {
    let heap = HeapOn::<Tasks>::new();
    let zone = SmrZone::<u8, _>::new(&heap, "empty");
    let cell = SmrCell::new(&zone);
    let read = || {
        let nested = [(); 3].map(|()| zone.enter());
        assert!(nested.iter().all(|guard| cell.load(guard).is_none()));
    };
    assert_eq!(cost(read).locks, 0);
}

#[test]
fn retiring_works_in_a_full_heap_and_a_short_request_collects() {
    let zone = SmrZone::<_, _>::new(dirty_heap_of::<Portable>(64 << 10), "full");
    let fill = || std::iter::from_fn(|| zone.alloc([0_u8; 1000]).ok()).map(SmrCell::from);
    let cells: Vec<_> = fill().collect();
    let guard = zone.enter();
    cells.iter().for_each(|cell| cell.replace(None));
    assert_eq!((zone.pending(), fill().count()), (cells.len(), 0));
    drop(guard);
    assert!(cells.len() > 20 && zone.alloc([0; 1000]).is_ok());
    assert_eq!(zone.pending(), 0);
}

#[test]
fn a_waiting_request_is_served_once_the_reader_leaves() {
    thread_local! {
        static READER: RefCell<Option<SmrGuard<'static, &'static HeapOn<Tasks>>>> =
            const { RefCell::new(None) };
    }
    let config = ZoneConfig::of::<u8>("one").limit(1);
    let zone = SmrZone::<u8, _>::create(dirty_heap_of::<Tasks>(MIB), config).unwrap();
    let zone = &*Box::leak(Box::new(zone));
    READER.set(Some(zone.enter()));
    SmrCell::from(zone.alloc(1).unwrap()).replace(None);
    assert_eq!(zone.alloc(2).unwrap_err().error(), AllocError::LimitReached);
    SLEEP.set(Some(|| drop(READER.take().expect("one sleep is enough"))));
    assert_eq!(*zone.alloc_with_flags(3, AllocFlags::WAIT).unwrap(), 3);
}

#[test]
fn a_waiting_request_reaches_the_cache_of_an_idle_cpu() {
    let config = ZoneConfig::of::<u8>("limited").limit(1000);
    let zone = SmrZone::<u8, _>::create(dirty_heap_of::<Tasks>(4 * MIB), config).unwrap();
    migrate(1);
    drop([(); 200].map(|()| zone.alloc(1).unwrap()));
    migrate(0);
    let held: Vec<_> = std::iter::from_fn(|| zone.alloc(2).ok()).collect();
    assert!(held.len() < 1000, "the idle CPU has the rest");
    // This task cannot sleep, so only a cross-call can serve it.
    zone.alloc_with_flags(3, AllocFlags::WAIT).unwrap();
}

#[test]
fn a_request_that_may_not_reclaim_drops_no_retired_value() {
    let (drops, config) = (Tally::new(), ZoneConfig::new("one", 0).limit(1));
    let zone = SmrZone::<Option<_>, _>::create(dirty_heap_of::<Portable>(MIB), config).unwrap();
    let guard = zone.enter();
    SmrCell::from(zone.alloc(Some(drops.of(1))).unwrap()).replace(None);
    drop(guard);
    let refusal = zone.alloc_with_flags(None, AllocFlags::NO_RECLAIM);
    assert_eq!(refusal.unwrap_err().error(), AllocError::LimitReached);
    assert_eq!(drops.get(), 0);
    zone.alloc(None).unwrap();
    assert_eq!(drops.get(), 1);
}

#[test]
fn replace_if_fails_on_any_other_value_even_an_equal_one() {
    let zone = zone();
    let (cell, guard) = (SmrCell::new(&zone), zone.enter());
    cell.replace_if(None, zone.alloc(1).unwrap()).unwrap();
    let first = cell.load(&guard);
    let mut back = cell
        .replace_if(None, zone.alloc(2).unwrap())
        .unwrap_err()
        .unwrap();
    *back -= 1;
    cell.replace_if(first, back).unwrap();
    assert!(cell.replace_if(first, None).unwrap_err().is_none());
    assert_eq!(
        (format!("{cell:?}"), zone.pending()),
        ("SmrCell(Some(1))".into(), 1)
    );
}

#[test]
fn a_guard_or_box_of_another_zone_is_refused() {
    let (own, other) = (zone(), zone());
    let cell = SmrCell::from(own.alloc(1).unwrap());
    assert!(panic_of(|| cell.load(&other.enter()).copied()).contains("guard is of another zone"));
    assert!(panic_of(|| cell.replace(other.alloc(2).unwrap())).contains("box is of another zone"));
    panic_of(|| cell.replace_if(None, other.alloc(3).unwrap()));
    assert_eq!((cell.load(&own.enter()), other.stats().used), (Some(&1), 0));
}

#[test]
fn dropping_the_zone_frees_what_a_forgotten_guard_held_back() {
    let (heap, drops) = (dirty_heap_of::<Portable>(MIB), Tally::new());
    let zone = SmrZone::<_, _>::new(heap, "forgotten");
    mem::forget(zone.enter());
    for number in 0..200 {
        SmrCell::from(zone.alloc(drops.of(number)).unwrap()).replace(None);
    }
    zone.reclaim(Reclaim::DrainCpu);
    assert_eq!(drops.get(), 0);
    drop(zone);
    assert_eq!((drops.get(), heap.totals().used), (200, 0));
}

#[test]
fn a_drop_that_panics_loses_no_other_value_and_stops_no_writer() {
    let drops = Tally::new();
    let zone = zone();
    let guard = zone.enter();
    for number in [1, BOMB, 3] {
        SmrCell::from(zone.alloc(drops.of(number)).unwrap()).replace(None);
    }
    drop(guard);
    panic_of(|| zone.collect());
    assert_eq!((zone.collect(), drops.get(), zone.stats().used), (0, 3, 0));

    let cell = SmrCell::from(zone.alloc(drops.of(BOMB)).unwrap());
    let write = || cell.replace(zone.alloc(drops.of(4)).unwrap());
    panic_of(write);
    write();
    assert_eq!((zone.pending(), drops.get(), zone.stats().used), (0, 5, 1));
}

#[test]
fn a_value_may_hold_cells_and_retire_others_as_it_is_dropped() {
    struct Node(SmrCell<'static, Node, &'static Heap>);

    impl Drop for Node {
        fn drop(&mut self) {
            self.0.replace(None);
        }
    }

    let zone = &*Box::leak(Box::new(zone()));
    let link = |next, _| SmrCell::from(zone.alloc(Node(next)).unwrap());
    (0..100).fold(SmrCell::new(zone), link).replace(None);
    assert!((0..100).any(|_| zone.collect() == 0));
    assert_eq!(zone.stats().used, 0);
}

#[test]
fn raw_values_of_any_alignment_are_retired() {
    #[repr(align(128))]
    struct Aligned(u8);

    let zone = zone::<[Aligned; 2]>();
    let built = zone.alloc_in_place(init::array(|at| Aligned(at as u8)), AllocFlags::empty());
    let (raw, guard) = (SmrBox::into_raw(built.unwrap()), zone.enter());
    // SAFETY: it is this zone's, nothing leads to it, and it is read only under the guard.
    unsafe {
        zone.retire(raw);
        assert_eq!(
            (zone.collect(), raw.is_aligned(), (*raw)[1].0),
            (1, true, 1)
        );
    }
    drop(guard);
    assert_eq!((zone.collect(), zone.stats().used), (0, 0));
}

#[test]
fn synchronize_returns_only_after_the_reader() {
    let (zone, left) = (zone::<u8>(), AtomicBool::new(false));
    let guard = zone.enter();
    thread::scope(|scope| {
        scope.spawn(|| {
            zone.synchronize();
            assert!(left.load(SeqCst));
        });
        thread::sleep(std::time::Duration::from_millis(20));
        left.store(true, SeqCst);
        drop(guard);
    });
}

#[test]
fn drops_that_retire_more_values_do_not_nest_without_end() {
    /// The head of a list with this many more nodes, whose drop retires the next.
    struct Node(u32);

    static ZONE: LazyLock<SmrZone<Node, &Heap>> = LazyLock::new(zone);
    thread_local! {
        /// The drops that are under way, the most there have been, and those that have ended.
        static DROPS: Cell<(usize, usize, usize)> = const { Cell::new((0, 0, 0)) };
    }

    fn retire(rest: u32) {
        SmrCell::from(ZONE.alloc(Node(rest)).unwrap()).replace(None);
    }

    impl Drop for Node {
        fn drop(&mut self) {
            let (depth, deepest, ended) = DROPS.get();
            DROPS.set((depth + 1, deepest.max(depth + 1), ended));
            if let Some(rest) = self.0.checked_sub(1) {
                retire(rest);
            }
            let (_, deepest, ended) = DROPS.get();
            DROPS.set((depth, deepest, ended + 1));
        }
    }

    (0..128).for_each(|_| retire(199));
    while ZONE.collect() > 0 {}
    let (_, deepest, ended) = DROPS.get();
    assert_eq!(ended, 128 * 200);
    assert!(deepest <= 2, "{deepest} drops were nested");
}

#[test]
fn a_task_that_stops_in_a_drop_holds_up_no_other_on_its_cpu() {
    /// Runs something else as it is dropped, as if its task were preempted there.
    struct Value(Option<fn()>);

    impl Drop for Value {
        fn drop(&mut self) {
            self.0.into_iter().for_each(|other_task| other_task());
        }
    }

    static ZONE: LazyLock<SmrZone<Value, &HeapOn<HintedSim>>> =
        LazyLock::new(|| SmrZone::new(dirty_heap_of(MIB), "preempted"));

    fn retire(value: Value) {
        on_cpu(Some(0), || {
            SmrCell::from(ZONE.alloc(value).unwrap()).replace(None)
        });
    }

    retire(Value(Some(|| {
        // Tasks go by a hash of their stacks, so one in 64 is unlucky.
        let keeps_pace = || {
            (0..100).for_each(|_| retire(Value(None)));
            ZONE.pending() == 0
        };
        let task = |stack: usize| thread::Builder::new().stack_size(stack << 18);
        assert!((1..9).any(|stack| task(stack).spawn(keeps_pace).unwrap().join().unwrap()));
    })));
}

#[test]
fn a_stalled_reader_leaves_room_unless_a_limit_says_how_much() {
    let heap = dirty_heap_of::<Portable>(MIB);
    let zone = SmrZone::<_, _>::with_config(heap, ZoneConfig::of::<u64>("padded").align(256));
    let (cell, _reader) = (SmrCell::new(&zone), zone.enter());
    let error = loop {
        match zone.alloc(1_u64) {
            Ok(value) => cell.replace(value),
            Err(rejected) => break rejected.error(),
        }
    };
    assert!(error == AllocError::HeldByReaders && serves(heap, 256 << 10));
    // With a limit, that is the bound.
    zone.set_limit(Some(3000)).unwrap();
    while let Ok(value) = zone.alloc(2) {
        cell.replace(value);
    }
    assert_eq!(zone.stats().used, 3000);
}
