//! The figures of zones and size classes, and their table.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Write;

use umalloc::{Heap, Reclaim, Zone, ZoneConfig, ZoneKind};

use crate::rig::{Ledger, PLAIN, Rig, heap_of, on_all_cpus, take, take_all};

on_every_heap!(
    figures_are_exact_at_rest,
    the_table_shows_the_figures,
    trimming_follows_the_working_set;
    without_debug:
    depot_trips_count_only_misses,
);

fn figures_are_exact_at_rest<H: Rig>(heap: H) {
    let config = ZoneConfig::new("exact", 96).limit(5000);
    let zone = Zone::with_hooks(heap, config, Ledger::default());
    let new = zone.stats();
    assert_eq!((new.size, new.limit, new.bytes), (96, Some(5000), 0));
    zone.prealloc(3000).unwrap();
    let kept = std::sync::Mutex::new(Vec::new());
    on_all_cpus(&|cpu| {
        let mut items = take(&zone, 500);
        items.truncate(10 + cpu);
        kept.lock().unwrap().extend(items);
    });
    let stats = zone.stats();
    assert_eq!(heap.facts().row("exact"), Some(stats));
    assert_eq!(
        (stats.kind, stats.used, stats.failures),
        (ZoneKind::Primary, 46, 0)
    );
    let items = zone.hooks().book().items.len();
    assert_eq!(stats.used + stats.cached + stats.free, items);
    assert!(stats.slabs > 0 && stats.bytes >= items * 96);
    assert_eq!(
        stats.requests,
        cfg!(feature = "count-requests").then_some(2000)
    );
    let totals = heap.facts().totals();
    assert_eq!(
        totals.used + totals.cached + totals.free + totals.metadata,
        totals.total
    );
}

fn depot_trips_count_only_misses<H: Rig>(heap: H) {
    let zone = Zone::new(heap, ZoneConfig::new("trips", 64));
    drop(take(&zone, 2));
    let before = zone.stats().depot_trips;
    (0..1000).for_each(|_| drop(take(&zone, 2)));
    assert_eq!(zone.stats().depot_trips, before);
    drop(take(&zone, 2000));
    assert!(zone.stats().depot_trips > before);
}

fn the_table_shows_the_figures<H: Rig>(heap: H) {
    let zone = Zone::new(heap, ZoneConfig::new("tabled", 360).limit(90));
    let mut items = take_all(&zone, PLAIN);
    items.truncate(12);
    assert!(heap.facts().serves(48));
    let (table, stats) = (heap.facts().table(), zone.stats());
    let cells = |name| {
        let line = table.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        cells("ITEM"),
        "ITEM SIZE LIMIT USED CACHED FREE SLABS BYTES FAIL TRIPS REQ"
    );
    let (cached, free, slabs) = (stats.cached, stats.free, stats.slabs);
    let (bytes, trips) = (stats.bytes, stats.depot_trips);
    let requests = if cfg!(feature = "count-requests") {
        "91"
    } else {
        "-"
    };
    let row = format!("tabled 360 90 12 {cached} {free} {slabs} {bytes} 1 {trips} {requests}");
    assert_eq!(cells("tabled"), row);
    assert!(table.contains("\nheap-"), "{table}");
    let width = table.find('\n').unwrap();
    assert!(table.lines().all(|line| line.len() == width), "{table}");
}

fn trimming_follows_the_working_set<H: Rig>(heap: H) {
    let zone = Zone::new(heap, ZoneConfig::new("trimmed", 64));
    drop(take(&zone, 5000));
    let full = zone.stats();
    (0..3).for_each(|_| zone.reclaim(Reclaim::Trim));
    let trimmed = zone.stats();
    assert!(trimmed.bytes < full.bytes && (1..full.cached).contains(&trimmed.cached));
    zone.reclaim(Reclaim::DrainCpu);
    let drained = zone.stats();
    assert_eq!((drained.cached, drained.slabs, drained.bytes), (0, 0, 0));
}

thread_local! {
    /// This thread's calls of the global allocator.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// The system's allocator, counted.
struct Counted;

// SAFETY: every call goes to `System`.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static GLOBAL: Counted = Counted;

#[test]
fn reports_allocate_nothing() {
    let heap: &Heap = heap_of(1 << 20);
    let zone = Zone::new(heap, ZoneConfig::new("quiet", 64));
    let (_items, mut text) = (take(&zone, 5), String::with_capacity(1 << 16));
    let before = (ALLOCATIONS.get(), heap.totals());
    write!(text, "{}", heap.zone_table()).unwrap();
    assert_eq!(heap.zones().map(|zone| zone.used).sum::<usize>(), 5);
    assert_eq!((ALLOCATIONS.get(), heap.totals()), before);
    assert!(text.contains("quiet"));
}

#[test]
fn size_classes_have_figures_too() {
    let heap: &Heap = heap_of(16 << 20);
    for _ in 0..100 {
        // SAFETY: the layout is not empty.
        assert!(!unsafe { heap.alloc(Layout::new::<[u64; 6]>()) }.is_null());
    }
    let used = Vec::from_iter(heap.zones().filter(|zone| zone.used > 0));
    let [class] = used[..] else {
        panic!("{used:?}")
    };
    assert_eq!(
        (class.kind, class.limit, class.used),
        (ZoneKind::SizeClass, None, 100)
    );
    assert!(class.size >= 48 && class.bytes >= 100 * class.size);
}
