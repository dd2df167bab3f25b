//! Where items come from: a store, a zone's own source, or another zone's keg.

use std::collections::BTreeSet;

use umalloc::platform::Portable;
use umalloc::{
    AllocError, AllocFlags, NoHooks, Reclaim, Zone, ZoneConfig, ZoneError, ZoneFlags, ZoneKind,
};

use crate::rig::{Ledger, PLAIN, Rig, heap_of, on_all_cpus, refusal, take, take_all};
use crate::support::Lender;

on_every_heap!(
    a_cache_zone_never_touches_its_items,
    a_cache_zone_serves_many_cpus,
    a_cache_zone_has_no_keg,
    secondary_zones_share_a_keg,
    a_keg_lasts_as_long_as_its_last_zone,
    a_secondary_zone_must_fit,
    a_failing_secondary_init_gives_the_items_back;
    without_debug:
    a_zone_may_have_its_own_source,
    a_shortage_in_a_zones_own_source_spares_its_unmanaged_sharer,
);

/// A cache zone over a new store of 1,000 items, and that store.
fn numbers<H: Rig>(heap: H) -> (Zone<H, Ledger>, Ledger) {
    let store = Ledger::default();
    let zone = Zone::create_cache(heap, ZoneConfig::new("numbers", 4096), store.clone());
    (zone.unwrap(), store)
}

fn a_cache_zone_never_touches_its_items<H: Rig>(heap: H) {
    let (zone, store) = numbers(heap);
    (0..500).for_each(|_| drop(take(&zone, 4)));
    assert_eq!(store.book().imports, 4, "the buckets serve the rest");
    let items = take_all(&zone, PLAIN);
    let addresses = BTreeSet::from_iter(items.iter().map(|item| item.addr()));
    assert_eq!(addresses, (1..=1000).collect());
    assert_eq!(refusal(&zone, PLAIN), Some(AllocError::OutOfMemory));
    drop(items);
    heap.facts().reclaim(Reclaim::DrainCpu);
    store.assert_closed();
}

fn a_cache_zone_serves_many_cpus<H: Rig>(heap: H) {
    let (zone, store) = numbers(heap);
    // The ledger notices an item that is in use twice.
    on_all_cpus(&|_| (0..50).for_each(|round| drop(take(&zone, 2 * round))));
    let cached = zone.stats().cached;
    assert_eq!(cached, store.book().imported.len());
    zone.destroy().unwrap();
    store.assert_closed();
}

fn a_cache_zone_has_no_keg<H: Rig>(heap: H) {
    let (zone, store) = numbers(heap);
    assert_eq!(zone.stats().kind, ZoneKind::Cache);
    for (flags, error) in [
        (AllocFlags::ZERO, AllocError::ZeroingRefused),
        (AllocFlags::NO_GROW, AllocError::OutOfMemory),
    ] {
        assert_eq!(refusal(&zone, flags), Some(error));
    }
    assert_eq!(zone.reserve(1), Err(AllocError::NoKeg));
    assert_eq!(zone.prealloc(1), Err(AllocError::NoKeg));
    let config = ZoneConfig::new("kegless", 8);
    let secondary = zone.create_secondary(config, NoHooks);
    assert_eq!(secondary.err(), Some(ZoneError::NoKeg));
    let aligned = Zone::create_cache(heap, config.flags(ZoneFlags::CACHE_ALIGN), store);
    assert_eq!(aligned.err(), Some(ZoneError::NoKeg));
    zone.set_limit(Some(77)).unwrap();
    assert_eq!(take_all(&zone, PLAIN).len(), 77);
}

fn a_zone_may_have_its_own_source<H: Rig>(heap: H) {
    let dma = Lender::new(1 << 20).leak();
    let zone = Zone::new(heap, ZoneConfig::new("dma", 2048).align(2048).source(dma));
    let items = take_all(&zone, PLAIN);
    assert!((400..512).contains(&items.len()), "{}", items.len());
    for item in &items {
        assert!(dma.has_lent(item.addr(), 2048) && !heap.facts().has(item.item.as_ptr()));
    }
    drop(items);
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert_eq!(dma.lent(), 0);
    on_all_cpus(&|_| (0..20).for_each(|_| drop(take(&zone, 20))));
    zone.reserve(10).unwrap();
    zone.destroy().unwrap();
    assert_eq!(dma.lent(), 0);
}

fn a_shortage_in_a_zones_own_source_spares_its_unmanaged_sharer<H: Rig>(heap: H) {
    for (flags, spared) in [(ZoneFlags::UNMANAGED, true), (ZoneFlags::empty(), false)] {
        let dma = Lender::new(1 << 20).leak();
        let zone = Zone::new(heap, ZoneConfig::new("dma", 256).source(dma));
        let config = ZoneConfig::new("sharer", 256).flags(flags);
        let sharer = zone.create_secondary(config, Ledger::default()).unwrap();
        drop(take(&sharer, 1));
        let before = sharer.hooks().book().finis;
        drop(take_all(&zone, PLAIN));
        assert_eq!(sharer.hooks().book().finis == before, spared);
    }
}

#[test]
fn a_reserve_is_made_from_what_a_zone_with_its_own_source_has_cached() {
    // The source has only one chunk.
    let config = ZoneConfig::new("dma", 256).source(Lender::new(16 << 10).leak());
    let zone = Zone::new(heap_of::<Portable>(4 << 20), config);
    assert!(take_all(&zone, PLAIN).len() >= 16);
    assert_eq!(zone.reserve(4), Ok(()));
}

/// A primary zone and its secondary, each with a ledger.
fn pair<H: Rig>(heap: H) -> [Zone<H, Ledger>; 2] {
    let primary = Zone::with_hooks(heap, ZoneConfig::new("mbuf", 256), Ledger::default());
    let config = ZoneConfig::new("packet", 200).limit(300);
    let secondary = primary.create_secondary(config, Ledger::default()).unwrap();
    [primary, secondary]
}

fn secondary_zones_share_a_keg<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    primary.prealloc(1000).unwrap();
    let bytes = primary.stats().bytes;
    let own = take(&primary, 100);
    let shared = take_all(&secondary, AllocFlags::NO_GROW);
    assert_eq!((primary.stats().used, secondary.stats().used), (100, 300));
    assert_eq!((primary.stats().bytes, secondary.stats().bytes), (bytes, 0));
    assert_eq!(secondary.stats().kind, ZoneKind::Secondary);
    let book = primary.hooks().book();
    assert!(shared.iter().all(|item| !book.items[&item.addr()]));
    drop((book, own, shared));
    on_all_cpus(&|cpu| (0..30).for_each(|n| drop(take([&primary, &secondary][cpu % 2], n))));
    heap.facts().reclaim(Reclaim::DrainCpu);
    secondary.hooks().assert_closed();
    primary.hooks().assert_closed();
}

fn a_keg_lasts_as_long_as_its_last_zone<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    let ledger = primary.hooks().clone();
    let items = take(&secondary, 50);
    items.iter().for_each(|item| item.fill(200, 5));
    primary.destroy().unwrap();
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert!(items.iter().all(|item| item.holds(200, 5)));
    drop((take(&secondary, 200), items));
    secondary.destroy().unwrap();
    ledger.assert_closed();
}

fn a_secondary_zone_must_fit<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    let config = ZoneConfig::new("misfit", 256);
    for (config, error) in [
        (ZoneConfig::new("misfit", 257), ZoneError::DoesNotFitKeg),
        (config.align(16), ZoneError::DoesNotFitKeg),
        (config.flags(ZoneFlags::NEVER_FREE), ZoneError::NoKeg),
    ] {
        assert_eq!(primary.create_secondary(config, NoHooks).err(), Some(error));
    }
    let third = secondary.create_secondary(config, NoHooks).unwrap();
    assert_eq!(refusal(&third, PLAIN), None);
}

fn a_failing_secondary_init_gives_the_items_back<H: Rig>(heap: H) {
    let [primary, secondary] = pair(heap);
    secondary.hooks().book().init_fails_at = Some(2);
    let items = take(&secondary, 2);
    assert_eq!(refusal(&secondary, PLAIN), Some(AllocError::InitFailed));
    drop(items);
    secondary.reclaim(Reclaim::DrainCpu);
    secondary.hooks().assert_closed();
    primary.reclaim(Reclaim::Drain);
    primary.hooks().assert_closed();
}
