//! Zones keep their promises: state, zeroes, limits, reserves, and stores' items untouched.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use umalloc::platform::FaultKind;
use umalloc::{
    AllocError, AllocFlags, HeapRef, HookError, Hooks, NoHooks, Reclaim, Zone, ZoneConfig,
    ZoneFlags, uma_zalloc, uma_zfree,
};

use crate::pages::all;
use crate::support::fatal::{fault_of, heap};
use crate::support::zones::Ledger;

/// Keeps each item's address in it, and counts the items that have it, and the `dtor` calls.
#[derive(Clone, Default)]
struct Stamp(Arc<[AtomicUsize; 2]>);

impl Hooks for Stamp {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        unsafe { item.cast().write(item) };
        self.0[0].fetch_add(1, SeqCst);
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        assert_eq!(unsafe { item.cast::<NonNull<u8>>().read() }, item);
        self.0[0].fetch_sub(1, SeqCst);
    }

    unsafe fn dtor(&self, _: NonNull<u8>, _: *mut ()) {
        self.0[1].fetch_add(1, SeqCst);
    }
}

/// Any item of `zone`.
fn take<H: HeapRef, L: Hooks>(zone: &Zone<H, L>) -> NonNull<u8> {
    uma_zalloc(zone, AllocFlags::empty()).unwrap()
}

/// The fault that a free of `item` ends in.
fn bad_free<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, item: NonNull<u8>) -> FaultKind {
    fault_of(|| unsafe { uma_zfree(zone, item) }).kind
}

/// Takes and frees items of `zone` until many have been reused, showing each to `look`.
fn cycle<H: HeapRef, L: Hooks>(zone: &Zone<H, L>, look: impl Fn(NonNull<u8>)) {
    for _ in 0..700 {
        let item = take(zone);
        look(item);
        unsafe { uma_zfree(zone, item) };
    }
    assert_eq!(zone.stats().used, 0);
}

#[test]
fn constructed_state_is_not_poisoned() {
    let (heap, stamp) = (heap(1 << 20), Stamp::default());
    let is_stamped =
        |item: NonNull<u8>| assert_eq!(unsafe { item.cast::<NonNull<u8>>().read() }, item);
    let stamped = Zone::with_hooks(heap, ZoneConfig::new("stamped", 24), stamp.clone());
    let heir = stamped
        .create_secondary(ZoneConfig::new("heir", 16), NoHooks)
        .unwrap();
    let plain = Zone::new(heap, ZoneConfig::new("plain", 24));
    let guest = plain
        .create_secondary(ZoneConfig::new("guest", 16), stamp.clone())
        .unwrap();
    for _ in 0..2 {
        cycle(&stamped, is_stamped);
        cycle(&heir, is_stamped);
        cycle(&guest, is_stamped);
        guest.reclaim(Reclaim::DrainCpu);
        cycle(&plain, |item| unsafe { item.write_bytes(1, 24) });
        assert_eq!(heap.check(), Ok(()));
    }
    drop((stamped, heir, plain, guest));
    assert_eq!((stamp.0[0].load(SeqCst), heap.totals().used), (0, 0));
}

#[test]
fn a_smaller_secondary_zone_spares_the_rest_of_its_primarys_item() {
    let config = ZoneConfig::new("whole", 64).flags(ZoneFlags::ZERO_FIRST);
    let whole = Zone::new(heap(1 << 20), config);
    let part = whole
        .create_secondary(ZoneConfig::new("part", 16), NoHooks)
        .unwrap();
    cycle(&part, |item| {
        assert_eq!(unsafe { item.cast::<[u8; 64]>().read() }, [0; 64]);
    });
    let overrun = take(&part);
    unsafe { overrun.add(64).write(0) };
    assert_eq!(bad_free(&part, overrun), FaultKind::Overflow);
}

#[test]
fn a_zone_with_state_still_has_red_zones_and_runs_no_dtor_on_a_bad_free() {
    let stamp = Stamp::default();
    let zone = Zone::with_hooks(heap(1 << 20), ZoneConfig::new("stamped", 24), stamp.clone());
    let [freed, overrun] = [take(&zone), take(&zone)];
    unsafe { uma_zfree(&zone, freed) };
    unsafe { overrun.add(24).write(0) };
    assert_eq!(bad_free(&zone, freed), FaultKind::DoubleFree);
    assert_eq!(bad_free(&zone, overrun), FaultKind::Overflow);
    assert_eq!(stamp.0[1].load(SeqCst), 1);
}

#[test]
fn zero_first_and_never_free_items_keep_their_bytes() {
    let heap = heap(1 << 20);
    let [zeroed, stable] = [ZoneFlags::ZERO_FIRST, ZoneFlags::NEVER_FREE]
        .map(|flags| Zone::new(heap, ZoneConfig::new("kept", 40).flags(flags)));
    cycle(&zeroed, |item| {
        assert_eq!(unsafe { item.cast::<[u8; 40]>().read() }, [0; 40])
    });
    let item = take(&stable);
    unsafe { uma_zfree(&stable, item) };
    unsafe { item.write_bytes(9, 40) };
    cycle(&stable, |_| ());
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(unsafe { item.cast::<[u8; 40]>().read() }, [9; 40]);
}

#[test]
fn the_quarantine_gives_way_to_a_limit_and_to_a_destroy() {
    let zone = Zone::new(heap(1 << 20), ZoneConfig::new("few", 0).limit(2));
    let first = take(&zone);
    for _ in 0..10 {
        let last = take(&zone);
        assert_eq!(
            uma_zalloc(&zone, AllocFlags::empty()),
            Err(AllocError::LimitReached)
        );
        unsafe { uma_zfree(&zone, last) };
    }
    unsafe { uma_zfree(&zone, first) };
    zone.destroy().unwrap();
}

#[test]
fn the_quarantine_gives_way_to_no_grow_a_maximum_cached_and_a_shared_reserve() {
    let heap = heap(1 << 20);
    let config = ZoneConfig::new("lean", 300);
    let [plain, lean, reserved] =
        [config, config.max_cached(4), config].map(|config| Zone::new(heap, config));
    for zone in [&plain, &lean] {
        unsafe { zone.free_bulk(&[(); 20].map(|()| take(zone))) };
    }
    assert!(lean.stats().cached <= 4);
    assert!(all(&plain, AllocFlags::NO_GROW).len() >= 20);

    reserved.reserve(3).unwrap();
    let sharer = reserved.create_secondary(config, NoHooks).unwrap();
    let urgent = AllocFlags::USE_RESERVE | AllocFlags::NO_GROW;
    let items = all(&sharer, urgent);
    unsafe { sharer.free_bulk(&items[..2]) };
    assert_eq!(all(&reserved, urgent).len(), 2);
}

#[test]
fn cache_zones_are_checked_without_touching_their_items() {
    let heap = heap(1 << 20);
    let empty = heap.totals();
    let [one, other] = ["one", "other"]
        .map(|name| Zone::cache(heap, ZoneConfig::new(name, 4096), Ledger::default()));
    let item = take(&one);
    assert_eq!(take(&other), item, "two stores may have equal items");
    assert_eq!(
        Vec::from_iter(heap.live_items(..).by_zone().map(|sum| sum.zone)),
        ["one", "other"]
    );
    unsafe { uma_zfree(&one, item) };
    let fault = fault_of(|| unsafe { uma_zfree(&one, item) });
    assert_eq!(
        (fault.kind, fault.zone, fault.address),
        (FaultKind::DoubleFree, "one", item.addr().get())
    );
    unsafe { uma_zfree(&other, item) };
    cycle(&one, |_| ());
    assert_eq!(heap.check(), Ok(()));
    drop((one, other));
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(heap.totals(), empty);
}
