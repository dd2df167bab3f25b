//! Preallocation and the reserve, on heaps small enough to exhaust.

use std::sync::Mutex;

use umalloc::platform::Portable;
use umalloc::{
    AllocError, AllocFlags, Heap, HeapOn, NoHooks, Reclaim, TypedZone, Zone, ZoneConfig, ZoneFlags,
};

use crate::rig::{PLAIN, Rig, heap_of, on_all_cpus, pinned, refusal, take, take_all, try_take};
use crate::support::pinned::Tasks;
use crate::support::{Tally, fill, layout};

on_fixed_heaps!(
    512 << 10;
    the_reserve_holds_when_the_heap_is_exhausted,
    the_reserve_serves_every_cpu,
    the_limit_binds_the_reserve,
    a_reserve_that_does_not_fit_changes_nothing,
    a_failed_preallocation_keeps_earlier_ones_and_nothing_more,
    preallocated_items_outlast_other_settings,
    preallocated_items_need_no_memory;
    without_debug:
    a_request_takes_back_what_other_zones_cache,
);

/// A request that may use the reserve.
const URGENT: AllocFlags = AllocFlags::USE_RESERVE;

/// Leaks all the memory that the heap can find.
fn exhaust(heap: impl Rig) {
    heap.facts().reclaim(Reclaim::DrainCpu);
    for size in [4096, 512, 64, 8] {
        fill(heap.facts(), layout(size, 8));
    }
}

/// A zone with a reserve of 50.
fn reserved<H: Rig>(heap: H) -> Zone<H> {
    let zone = Zone::new(heap, ZoneConfig::new("reserved", 300));
    zone.reserve(50).unwrap();
    zone
}

fn the_reserve_holds_when_the_heap_is_exhausted<H: Rig>(heap: H) {
    let (zone, typed) = (reserved(heap), TypedZone::new(heap, "typed"));
    typed.reserve(1).unwrap();
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    for _ in 0..3 {
        assert_eq!(refusal(&zone, PLAIN), Some(AllocError::OutOfMemory));
        assert_eq!(take_all(&zone, URGENT).len(), 50);
        exhaust(heap);
    }
    let _ordinary = Vec::from_iter(std::iter::from_fn(|| typed.alloc(1).ok()));
    assert_eq!(*typed.alloc_with_flags(2, URGENT).unwrap(), 2);
}

fn the_reserve_serves_every_cpu<H: Rig>(heap: H) {
    let zone = reserved(heap);
    let ordinary = Mutex::new(take_all(&zone, PLAIN));
    exhaust(heap);
    ordinary.lock().unwrap().extend(take_all(&zone, PLAIN));
    on_all_cpus(&|_| {
        for _ in 0..100 {
            let items = (0..50 / pinned::CPUS).map(|_| try_take(&zone, URGENT).unwrap());
            drop(Vec::from_iter(items));
        }
    });
    assert_eq!(take_all(&zone, URGENT).len(), 50);
}

#[test]
#[cfg_attr(feature = "debug", ignore = "items are framed and quarantined")]
fn a_free_to_a_sharing_zone_restores_the_reserve() {
    let heap: &Heap = heap_of(16 << 20);
    let zone = reserved(heap);
    let config = ZoneConfig::new("sharer", 300);
    let sharer = zone.create_secondary(config, NoHooks).unwrap();
    let mut ordinary = take(&sharer, 100);
    let dip = URGENT | AllocFlags::NO_GROW;
    let _spare = [&sharer, &zone].map(|zone| take_all(zone, AllocFlags::NO_GROW));
    // The sharer has a bucket again, in which a free would stay.
    ordinary.pop();
    ordinary.extend(take(&sharer, 1));
    let urgent = take_all(&zone, dip);
    assert_eq!(urgent.len(), 50);
    ordinary.truncate(ordinary.len() - 5);
    assert_eq!(
        refusal(&sharer, AllocFlags::NO_GROW),
        Some(AllocError::OutOfMemory)
    );
    assert_eq!(take_all(&zone, dip).len(), 5);
}

fn the_limit_binds_the_reserve<H: Rig>(heap: H) {
    let zone = reserved(heap);
    zone.set_limit(Some(10)).unwrap();
    assert_eq!(take_all(&zone, URGENT).len(), 10);
}

fn a_reserve_that_does_not_fit_changes_nothing<H: Rig>(heap: H) {
    let zone = reserved(heap);
    assert_eq!(zone.reserve(10_000), Err(AllocError::OutOfMemory));
    assert!(heap.facts().serves(200 << 10));
    assert!((50..200).contains(&zone.stats().free), "{:?}", zone.stats());
    zone.reserve(0).unwrap();
    zone.reclaim(Reclaim::Drain);
    assert_eq!(zone.stats().bytes, 0);
}

fn a_failed_preallocation_keeps_earlier_ones_and_nothing_more<H: Rig>(heap: H) {
    for flags in [ZoneFlags::empty(), ZoneFlags::NEVER_FREE] {
        let zone = Zone::new(heap, ZoneConfig::new("stocked", 300).flags(flags));
        zone.prealloc(100).unwrap();
        drop(take(&zone, 40));
        let used = Vec::from_iter(take(&zone, 40).iter().map(|held| held.item));
        let before = zone.stats();
        for stock in [Zone::reserve, Zone::prealloc] {
            assert_eq!(stock(&zone, 10_000), Err(AllocError::OutOfMemory));
            assert!(zone.stats().bytes <= before.bytes, "{:?}", zone.stats());
            assert!(zone.stats().free >= before.free, "{:?}", zone.stats());
        }
        heap.facts().assert_consistent();
        if flags.is_empty() {
            continue;
        }
        // Memory that has been an item is still the zone's.
        let all = take_all(&zone, AllocFlags::NO_GROW);
        assert!(
            used.iter()
                .all(|&item| all.iter().any(|held| held.item == item))
        );
    }
}

fn preallocated_items_outlast_other_settings<H: Rig>(heap: H) {
    let zone = Zone::new(heap, ZoneConfig::new("stocked", 300));
    let _held = take(&zone, 2);
    zone.prealloc(200).unwrap();
    zone.set_max_cached(Some(32)).unwrap();
    zone.set_limit(Some(1)).unwrap();
    zone.set_limit(None).unwrap();
    assert!(take_all(&zone, AllocFlags::NO_GROW).len() >= 200);
}

#[test]
fn preallocated_items_outlast_a_refused_destroy() {
    let heap: &Heap = heap_of(512 << 10);
    let zone = Zone::new(heap, ZoneConfig::new("stocked", 300));
    std::mem::forget(try_take(&zone, PLAIN).unwrap());
    zone.prealloc(200).unwrap();
    let zone = zone.destroy().unwrap_err().into_zone();
    assert!(take_all(&zone, AllocFlags::NO_GROW).len() >= 200);
}

#[test]
fn a_waiting_request_sees_the_reserve_given_up() {
    static HEAP: HeapOn<Tasks> = HeapOn::new();
    static ZONE: Zone<&HeapOn<Tasks>> = Zone::new(&HEAP, ZoneConfig::new("reserved", 300));
    static SLEEPS: Tally = Tally::new();
    HEAP.add_memory(vec![0_u8; 256 << 10].leak()).unwrap();
    ZONE.reserve(50).unwrap();
    let _ordinary = take_all(&ZONE, PLAIN);
    pinned::SLEEP.set(Some(|| {
        SLEEPS.bump();
        // The second sleep is refused, which is fatal.
        pinned::SLEEP.set(None);
        ZONE.reserve(0).unwrap();
    }));
    assert_eq!((refusal(&ZONE, AllocFlags::WAIT), SLEEPS.get()), (None, 1));
}

fn preallocated_items_need_no_memory<H: Rig>(heap: H) {
    let zone = reserved(heap);
    zone.prealloc(400).unwrap();
    let bytes = zone.stats().bytes;
    let _items = take(&zone, 400);
    assert_eq!(zone.stats().bytes, bytes);
    assert!(zone.stats().free >= 50);
}

fn a_request_takes_back_what_other_zones_cache<H: Rig>(heap: H) {
    let [first, second] =
        ["first", "second"].map(|name| Zone::new(heap, ZoneConfig::new(name, 300)));
    let count = take_all(&first, PLAIN).len();
    assert!(count * 300 > 450 << 10, "{count}");
    assert!(take_all(&second, PLAIN).len() >= count - count / 50);
}

/// Uses up a reserve of `reserved` items of `size`, and has `cpu` free `earlier` ones that were
/// allocated before it was set.
fn restore<H: Rig>(heap: H, size: usize, earlier: usize, reserved: usize, cpu: usize) {
    let zone = Zone::new(heap, ZoneConfig::new("reserved", size));
    let first = take(&zone, earlier);
    zone.reserve(reserved).unwrap();
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    let mut urgent = take_all(&zone, URGENT);
    assert!(urgent.len() >= reserved);

    pinned::migrate(cpu);
    drop(first);
    pinned::migrate(0);
    // Ordinary requests, to the heap and to the zone, take all that they are allowed.
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    let again = take_all(&zone, URGENT);
    let case = format!("{earlier} items of {size} freed, for a reserve of {reserved}");
    assert_eq!(again.len(), earlier.min(reserved), "{case}");

    urgent.extend(again);
    drop(urgent);
    exhaust(heap);
    let _ordinary = take_all(&zone, PLAIN);
    let last = take_all(&zone, URGENT);
    assert_eq!(last.len(), reserved, "{case}");
    heap.facts().assert_consistent();
}

#[test]
fn items_from_before_the_reserve_restore_it() {
    for size in [8, 100, 300, 2000, 5000] {
        for (earlier, reserved) in [(8, 8), (1, 1), (3, 8), (40, 8), (50, 50)] {
            let cpu = earlier % 2;
            restore(heap_of::<Portable>(1 << 20), size, earlier, reserved, cpu);
            restore(heap_of::<Tasks>(1 << 20), size, earlier, reserved, cpu);
        }
    }
}
