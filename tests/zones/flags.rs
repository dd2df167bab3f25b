//! The flags of requests and of zones.

use std::collections::HashSet;

use umalloc::platform::Portable;
use umalloc::{AllocError, AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags};

use crate::rig::{Ledger, PLAIN, Rig, heap_of, refusal, take, take_all, try_take};

on_every_heap!(
    zero_wipes_used_items,
    zeroing_is_refused_where_items_keep_state,
    zero_first_zeroes_new_memory,
    never_free_keeps_its_items,
    cache_align_shares_no_line,
    unmanaged_is_left_to_its_owner;
    without_debug:
    no_grow_uses_only_what_the_zone_has,
    no_buckets_caches_nothing,
);

/// A zone of 100-byte items with `flags`.
fn flagged<H: Rig>(heap: H, flags: ZoneFlags) -> Zone<H> {
    Zone::new(heap, ZoneConfig::new("flagged", 100).flags(flags))
}

/// Leaves `count` items of `zone` free and dirty.
fn soil<H: Rig>(zone: &Zone<H>, count: usize) {
    for item in take(zone, count) {
        item.fill(100, 0xff);
    }
}

fn zero_wipes_used_items<H: Rig>(heap: H) {
    let zone = flagged(heap, ZoneFlags::empty());
    soil(&zone, 300);
    let zeroed = (0..300).map(|_| try_take(&zone, AllocFlags::ZERO).unwrap());
    assert!(Vec::from_iter(zeroed).iter().all(|item| item.is_zero(100)));
}

fn zeroing_is_refused_where_items_keep_state<H: Rig>(heap: H) {
    let config = ZoneConfig::new("kept", 64);
    let refused = Some(AllocError::ZeroingRefused);
    let zone = Zone::with_hooks(heap, config, Ledger::default());
    assert_eq!(refusal(&zone, AllocFlags::ZERO), refused);
    drop(take(&zone, 1));
    assert_eq!(refusal(&zone, AllocFlags::ZERO), refused);
    let secondary = zone.create_secondary(config, umalloc::NoHooks).unwrap();
    assert_eq!(refusal(&secondary, AllocFlags::ZERO), refused);
    let lazy = Zone::with_hooks(heap, config.flags(ZoneFlags::ZERO_FIRST), Ledger::default());
    assert_eq!(refusal(&lazy, PLAIN), refused);
}

fn no_grow_uses_only_what_the_zone_has<H: Rig>(heap: H) {
    let zone = flagged(heap, ZoneFlags::empty());
    assert_eq!(
        refusal(&zone, AllocFlags::NO_GROW),
        Some(AllocError::OutOfMemory)
    );
    drop(take(&zone, 50));
    let before = zone.stats();
    let items = take_all(&zone, AllocFlags::NO_GROW);
    assert_eq!(items.len(), before.cached + before.free);
    assert_eq!(zone.stats().bytes, before.bytes);
}

fn zero_first_zeroes_new_memory<H: Rig>(heap: H) {
    soil(&flagged(heap, ZoneFlags::empty()), 3000);
    let zone = flagged(heap, ZoneFlags::ZERO_FIRST);
    let mut items = take(&zone, 3000);
    assert!(items.iter().all(|item| item.is_zero(100)));
    items.pop().unwrap().fill(100, 7);
    let again = take_all(&zone, AllocFlags::NO_GROW);
    assert!(
        !again.iter().all(|item| item.is_zero(100)),
        "only new memory is zeroed"
    );
}

fn never_free_keeps_its_items<H: Rig>(heap: H) {
    let zone = flagged(heap, ZoneFlags::NEVER_FREE);
    let items = take(&zone, 1000);
    items.iter().for_each(|item| item.fill(100, 9));
    let filled: HashSet<_> = items.iter().map(|item| item.addr()).collect();
    let bytes = zone.stats().bytes;
    drop(items);
    zone.reclaim(Reclaim::DrainCpu);
    heap.facts().reclaim(Reclaim::DrainCpu);
    assert_eq!(zone.stats().bytes, bytes);
    let again = take_all(&zone, AllocFlags::NO_GROW);
    let intact = again
        .iter()
        .filter(|item| filled.contains(&item.addr()) && item.holds(100, 9));
    assert_eq!(intact.count(), 1000);
}

fn no_buckets_caches_nothing<H: Rig>(heap: H) {
    let zone = flagged(heap, ZoneFlags::NO_BUCKETS);
    zone.set_max_cached(None).unwrap();
    let items = take(&zone, 200);
    assert_eq!((zone.stats().used, zone.stats().cached), (200, 0));
    drop(items);
    assert_eq!((zone.stats().used, zone.stats().cached), (0, 0));
}

fn cache_align_shares_no_line<H: Rig>(heap: H) {
    let zone = flagged(heap, ZoneFlags::CACHE_ALIGN);
    assert!(take(&zone, 1000).iter().all(|item| item.addr() % 64 == 0));
}

fn unmanaged_is_left_to_its_owner<H: Rig>(heap: H) {
    let unmanaged = flagged(heap, ZoneFlags::UNMANAGED);
    let managed = flagged(heap, ZoneFlags::empty());
    let sharer = unmanaged.create_secondary(ZoneConfig::new("sharer", 100), umalloc::NoHooks);
    unmanaged.prealloc(3000).unwrap();
    drop((
        take(&unmanaged, 500),
        take(&managed, 500),
        take(sharer.as_ref().unwrap(), 5),
    ));
    let before = unmanaged.stats();
    for level in [
        Reclaim::Trim,
        Reclaim::Trim,
        Reclaim::Drain,
        Reclaim::DrainCpu,
    ] {
        heap.facts().reclaim(level);
    }
    let after = unmanaged.stats();
    assert_eq!((after.cached, after.bytes), (before.cached, before.bytes));
    assert_eq!(managed.stats().bytes, 0);
    drop(sharer);
    unmanaged.reclaim(Reclaim::DrainCpu);
    assert_eq!(unmanaged.stats().bytes, 0);
}

#[test]
fn requests_that_may_not_reclaim_fill_the_slabs_of_a_zone_that_never_frees() {
    let config = ZoneConfig::new("kept", 32).flags(ZoneFlags::NEVER_FREE | ZoneFlags::ZERO_FIRST);
    let zone = Zone::new(heap_of::<Portable>(1 << 20), config);
    assert!(take_all(&zone, AllocFlags::NO_RECLAIM).len() >= 2000);
}
