//! The end of a zone.

use std::sync::Arc;

use umalloc::platform::Platform;
use umalloc::{HeapOn, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use crate::rig::{Ledger, PLAIN, Rig, beside_idle_cpu, on_all_cpus, take};

on_every_heap!(
    destroying_gives_everything_back,
    live_items_are_counted_and_left_alone,
    a_zone_may_move,
    zones_come_and_go_under_reclaims_and_reports,
    cpus_may_race_to_the_first_use,
);

fn destroying_gives_everything_back<H: Rig>(heap: H) {
    let before = heap.facts().taken();
    for flags in ZoneFlags::all().difference(ZoneFlags::ZERO_FIRST) {
        let (config, ledger) = (ZoneConfig::new("doomed", 150), Ledger::default());
        let zone = Zone::create(heap, config.flags(flags), ledger.clone()).unwrap();
        zone.reserve(20).unwrap();
        on_all_cpus(&|_| drop(take(&zone, 500)));
        zone.destroy().unwrap();
        ledger.assert_closed();
        assert_eq!(Arc::strong_count(&ledger.0), 1, "the hooks are dropped");
        assert_eq!(heap.facts().row("doomed"), None);
        assert_eq!(heap.facts().taken(), before, "{flags:?}");
    }
}

fn live_items_are_counted_and_left_alone<H: Rig>(heap: H) {
    let ledger = Ledger::default();
    let zone = Zone::with_hooks(heap, ZoneConfig::new("busy", 8), ledger.clone());
    let items = [(); 7].map(|()| uma_zalloc(&zone, PLAIN).unwrap());
    // SAFETY: the items are ours, and have 8 bytes.
    items
        .iter()
        .for_each(|item| unsafe { item.write_bytes(3, 8) });
    beside_idle_cpu(
        || drop(take(&zone, 100)),
        || assert_eq!(zone.stats().used, 7),
    );
    let in_use = zone.destroy().unwrap_err();
    assert_eq!(in_use.to_string(), "the zone still has 7 items in use");
    let zone = in_use.into_zone();
    heap.facts().reclaim(Reclaim::DrainCpu);
    take(&zone, 1000).iter().for_each(|item| item.fill(8, 0));
    for item in items {
        // SAFETY: the item is still ours, and is freed once.
        unsafe {
            assert_eq!(item.cast::<[u8; 8]>().read(), [3; 8]);
            uma_zfree(&zone, item);
        }
    }
    zone.destroy().unwrap();
    ledger.assert_closed();
}

fn a_zone_may_move<H: Rig>(heap: H) {
    let zone = Zone::new(heap, ZoneConfig::new("mover", 64));
    let item = uma_zalloc(&zone, PLAIN).unwrap();
    let zone = Box::new(zone);
    heap.facts().reclaim(Reclaim::DrainCpu);
    // SAFETY: the item is this zone's.
    unsafe { uma_zfree(&zone, item) };
    zone.destroy().unwrap();
}

fn zones_come_and_go_under_reclaims_and_reports<H: Rig>(heap: H) {
    let before = heap.facts().taken();
    on_all_cpus(&|cpu| {
        for round in 0..60 {
            let size = 16 + 40 * cpu + round;
            let zone = Zone::with_hooks(heap, ZoneConfig::new("brief", size), Ledger::default());
            let items = take(&zone, 30);
            items.iter().for_each(|item| item.fill(size, cpu as u8));
            match round % 3 {
                0 => heap.facts().reclaim(Reclaim::DrainCpu),
                1 => assert!(heap.facts().table().contains("brief")),
                _ => std::thread::yield_now(),
            }
            assert!(items.into_iter().all(|item| item.holds(size, cpu as u8)));
            zone.destroy().unwrap();
        }
    });
    assert_eq!(heap.facts().taken(), before);
}

fn cpus_may_race_to_the_first_use<H: Rig>(heap: H) {
    let zones = [(); 200].map(|()| Zone::new(heap, ZoneConfig::new("raced", 24)));
    on_all_cpus(&|_| zones.iter().for_each(|zone| drop(take(zone, 2))));
    assert_eq!(heap.facts().table().matches("raced").count(), 200);
    zones.into_iter().for_each(|zone| zone.destroy().unwrap());
}

/// Forgets a zone, with items cached and in use, and then moves its heap.
fn forget_and_move<P: Platform>() {
    let (heap, ledger) = (HeapOn::<P>::new(), Ledger::default());
    heap.add_memory(vec![0_u8; 1 << 20].leak()).unwrap();
    let zone = Zone::with_hooks(&heap, ZoneConfig::new("lost", 64), ledger.clone());
    drop(take(&zone, 100));
    uma_zalloc(&zone, PLAIN).unwrap();
    std::mem::forget(zone);
    let heap = Box::new(heap);
    heap.reclaim(Reclaim::DrainCpu);
    let row = heap.zones().find(|zone| zone.name == "lost").unwrap();
    assert_eq!((row.used, row.cached), (1, 0));
    assert_eq!(ledger.book().items.len(), 1 + row.free);
}

#[test]
fn a_heap_may_move_after_its_zone_is_forgotten() {
    forget_and_move::<umalloc::platform::Portable>();
    forget_and_move::<crate::support::pinned::Tasks>();
}
