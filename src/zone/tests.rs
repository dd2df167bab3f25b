//! Tests of zones, over real caches, kegs and extents, and zones for the tests of reclaim.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;
use std::vec::Vec;

use super::{AllocError, AllocFlags, AnyZone, HookError, Hooks, NamedZone, NoHooks};
use super::{Plugged, Record, ZoneConfig, Zones};
use crate::cache::Reach;
use crate::extent::tests::{Arena, Turns, on_second_cpu, taken};
use crate::keg::Item;
use crate::platform::guard::Port;
use crate::size_class::{CLASSES, SizeClass};

/// No flags.
pub(crate) const PLAIN: AllocFlags = AllocFlags::empty();

/// Hooks that count the items between `init` and `fini`. Relaxed: a test has one thread.
#[derive(Clone, Default)]
pub(crate) struct Built(Arc<AtomicUsize>);

impl Built {
    /// The count.
    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Hooks for Built {
    unsafe fn init(&self, _: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        self.0.fetch_add(1, Relaxed);
        Ok(())
    }

    unsafe fn fini(&self, _: NonNull<u8>) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Runs `test` on zones with one region of `len` bytes, and checks them after.
pub(crate) fn with_zones(len: usize, test: impl FnOnce(&Zones<Turns>)) {
    let zones: &Zones<Turns> = &Zones::<_, [Port; 2]>::new(None);
    // SAFETY: the arena outlasts the test.
    let _arena = unsafe { Arena::given_to(zones.extents(), len) };
    test(zones);
    zones.check(0).unwrap();
}

/// Runs `test` on a new named zone, which must have no item in use after it, and destroys that.
pub(crate) fn with_named(
    zones: &Zones<Turns>,
    (config, hooks): (ZoneConfig, impl Hooks),
    test: impl FnOnce(&NamedZone<Turns>),
) {
    let keeps_state = hooks.keeps_state();
    let plugged = Plugged {
        hooks,
        size: config.size,
        zero_first: false,
        as_store: None,
    };
    let (layout, ..) = Record::layout(&config, &plugged).unwrap();
    let block = (zones.extents()).alloc_metadata::<Turns>(layout.size(), layout.align());
    let shape = (&config, config.stride());
    // SAFETY: the block is fresh and has the record's layout, and the zone's use ends with the test.
    unsafe {
        let record = Record::write(block.unwrap(), shape, plugged, keeps_state, None).unwrap();
        assert!(zones.registry.list::<Turns>(record, &|| true, &|_| ()));
        let zone = zones.named(record.as_ref());
        test(&zone);
        zones.check(0).unwrap();
        assert_eq!(zone.wind_down(), 0);
        zones.registry.retire::<Turns>(zone.record);
        zones.let_go(record);
    }
}

/// Items that a zone has lent, which go back to it on drop.
pub(crate) struct Held<'a, Z: AnyZone<Turns>>(&'a Z, Vec<Item>);

/// Takes `count` items from `zone`, or as many as it has.
pub(crate) fn hold<Z: AnyZone<Turns>>(zone: &Z, count: usize, flags: AllocFlags) -> Held<'_, Z> {
    let items = (0..count).map_while(|_| zone.take(flags).ok());
    Held(zone, items.collect())
}

impl<Z: AnyZone<Turns>> Drop for Held<'_, Z> {
    fn drop(&mut self) {
        for item in self.1.drain(..) {
            // SAFETY: the item came from this zone, and is forgotten.
            unsafe { self.0.put(item) };
        }
        self.0.zones().stir();
    }
}

/// The class of `size` bytes.
pub(crate) fn class(size: usize) -> SizeClass {
    SizeClass::of(size).unwrap()
}

#[test]
fn a_class_lends_distinct_items_and_gives_all_memory_back() {
    for (len, size) in [(64 << 10, 48), (4 << 20, 48), (4 << 20, 5000)] {
        with_zones(len, |zones| {
            let zone = zones.class(class(size));
            let mut held = hold(&zone, 500, PLAIN);
            held.1.sort_unstable();
            let is_apart = |low: &Item, high: &Item| low.addr().get() + size <= high.addr().get();
            assert!(held.1.is_sorted_by(is_apart));
            assert_eq!((held.1.len(), zone.stats().used), (500, 500));
            drop(held);
            zones.flush(Reach::Own);
            zone.drain(usize::MAX);
            zone.trim();
            (zone.line().depot).free_empty_buckets::<Turns>(zones.extents());
            assert_eq!((zone.items(), taken(zones.extents())), (0, 0));
        });
    }
}

#[test]
fn a_class_starts_with_singles_in_a_small_heap_and_earns_slabs() {
    with_zones(1 << 20, |zones| {
        let zone = zones.class(class(64));
        let _first = hold(&zone, 1, PLAIN);
        assert!(zone.keg().slabs() == 0 && zone.singles().get() > 0);
        let _many = hold(&zone, 4000, PLAIN);
        assert!(zone.keg().slabs() > 0);
    });
}

#[test]
fn a_zone_uses_all_free_memory_and_then_says_that_there_is_none() {
    with_zones(64 << 10, |zones| {
        let zone = zones.class(class(1024));
        let _all = hold(&zone, usize::MAX, PLAIN);
        assert_eq!(zone.take(PLAIN), Err(AllocError::OutOfMemory));
        assert!(zones.extents().size().1 < 8 << 10);
    });
}

#[test]
fn a_request_without_reclaim_makes_no_bucket() {
    with_zones(1 << 20, |zones| {
        let zone = zones.class(class(64));
        let _held = hold(&zone, 3, AllocFlags::NO_RECLAIM);
        assert_eq!((zone.items(), taken(zones.extents())), (3, 3 * 64));
    });
}

#[test]
fn a_limit_is_exact_and_a_hunt_finds_another_cpus_items() {
    with_zones(1 << 20, |zones| {
        let config = ZoneConfig::new("limited", 64).limit(100);
        with_named(zones, (config, NoHooks), |zone| {
            on_second_cpu(|| drop(hold(zone, 5, PLAIN)));
            let mut held = hold(zone, usize::MAX, PLAIN);
            assert!(held.1.len() < 100);
            held.1.extend(core::iter::from_fn(|| zone.hunt(PLAIN).ok()));
            assert_eq!(held.1.len(), 100);
            assert_eq!(zone.hunt(PLAIN), Err(AllocError::LimitReached));
        });
    });
}

#[test]
fn a_cached_item_stays_built_and_a_destroyed_zone_finishes_all() {
    with_zones(1 << 20, |zones| {
        let built = Built::default();
        with_named(
            zones,
            (ZoneConfig::new("built", 64), built.clone()),
            |zone| {
                drop(hold(zone, 50, PLAIN));
                let before = built.get();
                assert!(before >= 50 && before == zone.stats().cached);
                let _again = hold(zone, 50, PLAIN);
                assert_eq!(built.get(), before);
            },
        );
        zones.flush(Reach::Own);
        assert_eq!((built.get(), taken(zones.extents())), (0, 0));
    });
}

#[test]
fn a_reserve_serves_only_those_who_ask_and_frees_make_it_whole() {
    with_zones(64 << 10, |zones| {
        with_named(zones, (ZoneConfig::new("kept", 512), NoHooks), |zone| {
            zone.aim_reserve(3);
            zone.fill_reserve(PLAIN).unwrap();
            let _all = hold(zone, usize::MAX, PLAIN);
            assert_eq!(zone.reserved(), 3);
            let reserved = hold(zone, usize::MAX, AllocFlags::USE_RESERVE);
            assert_eq!((reserved.1.len(), zone.reserve_lack()), (3, 3));
            drop(reserved);
            assert_eq!(zone.reserved(), 3);
        });
    });
}

#[test]
fn live_zones_have_different_slots_and_a_destroyed_ones_is_used_again() {
    with_zones(64 << 10, |zones| {
        let plain = (ZoneConfig::new("plain", 8), NoHooks);
        with_named(zones, plain, |first| {
            assert_eq!(first.line().slot, CLASSES);
            for _ in 0..2 {
                with_named(zones, plain, |zone| {
                    assert_eq!(zone.line().slot, CLASSES + 1)
                });
            }
        });
        assert!(zones.named_zones().advance().is_none());
    });
}

#[test]
fn zones_are_stirred_until_a_full_sweep_has_ended_with_nothing_new() {
    with_zones(64 << 10, |zones| {
        assert!(!zones.is_stirred());
        let sweep = zones.begin_full_sweep();
        zones.stir();
        drop(sweep);
        assert!(zones.is_stirred());
        drop(zones.begin_full_sweep());
        assert!(!zones.is_stirred());
    });
}
