//! Tests of sweeps and of the ladder, over real zones.

use core::alloc::Layout;
use core::cell::RefCell;
use std::vec::Vec;

use super::{Effort, HeapMemory, Need, Reclaim, Reclaimer};
use crate::cache::Reach;
use crate::extent::tests::{Lender, Turns, on_second_cpu, taken};
use crate::extent::{NoSource, Source};
use crate::zone::tests::{Built, PLAIN, class, hold, with_named, with_zones};
use crate::zone::{AnyZone, ZoneConfig, ZoneFlags, Zones};

/// The memory of these tests.
const LEN: usize = 1 << 20;

/// A reclaimer that sweeps named zones.
fn reclaimer() -> Reclaimer<Turns> {
    let reclaimer = Reclaimer::new();
    reclaimer.expect_named_zones();
    reclaimer
}

/// Reclaims `zones` at `level`.
fn reclaim(zones: &Zones<Turns>, level: Reclaim) {
    reclaimer().reclaim(zones, &NoSource::default(), level, Reach::Others);
}

/// Climbs the ladder until there is a block of `size` bytes, which it frees again. Returns the
/// effort that found it.
fn climb(
    reclaimer: &Reclaimer<Turns>,
    memory: HeapMemory<Turns, impl Source>,
    size: usize,
) -> Option<Effort> {
    let need = Need::from(Layout::from_size_align(size, 8).unwrap());
    let extents = memory.0.extents();
    assert!(
        extents.longest_range::<Turns>() < size,
        "there is no shortage"
    );
    reclaimer.ladder(memory, &need).find(|_| {
        let Some(block) = extents.alloc_metadata::<Turns>(size, 8) else {
            return false;
        };
        // SAFETY: the block has just been allocated.
        unsafe { extents.free_metadata::<Turns>(block, size) };
        true
    })
}

/// A size that only just has no free range.
fn too_long(zones: &Zones<Turns>) -> usize {
    zones.extents().longest_range::<Turns>() + 16
}

#[test]
fn each_level_goes_further_than_the_last() {
    with_zones(LEN, |zones| {
        let zone = zones.class(class(64));
        on_second_cpu(|| drop(hold(&zone, 10, PLAIN)));
        let in_bucket = zone.items();
        drop(hold(&zone, 10, PLAIN));
        zones.flush(Reach::Own);
        reclaim(zones, Reclaim::Trim);
        assert!(zone.items() > in_bucket, "the depot's items are new");
        reclaim(zones, Reclaim::Drain);
        assert!(in_bucket > 0 && zone.items() == in_bucket);
        reclaim(zones, Reclaim::DrainCpu);
        assert_eq!(taken(zones.extents()), 0);
    });
}

#[test]
fn a_trim_keeps_what_was_needed_since_the_last() {
    with_zones(LEN, |zones| {
        let zone = zones.class(class(64));
        drop(hold(&zone, 10, PLAIN));
        zones.flush(Reach::Own);
        reclaim(zones, Reclaim::Trim);
        let needed = [(); 3].map(|()| zone.take_uncached(PLAIN).unwrap());
        let line = zone.line();
        (line.depot.lock::<Turns>(zones.extents())).deposit(&needed, usize::MAX, line.quota);
        reclaim(zones, Reclaim::Trim);
        assert_eq!(zone.items(), 3);
    });
}

#[test]
fn an_unmanaged_zone_is_left_to_its_own_reclaim() {
    with_zones(LEN, |zones| {
        let config = ZoneConfig::new("unmanaged", 64).flags(ZoneFlags::UNMANAGED);
        let built = Built::default();
        with_named(zones, (config, built.clone()), |zone| {
            drop(hold(zone, 10, PLAIN));
            reclaim(zones, Reclaim::DrainCpu);
            assert!(built.get() >= 10);
            zone.reclaim(Reclaim::Drain);
            assert_eq!(built.get(), 0);
        });
    });
}

#[test]
fn a_shortage_stops_at_its_own_cache_if_that_is_enough() {
    with_zones(LEN, |zones| {
        let (own, other) = (zones.class(class(256)), zones.class(class(64)));
        on_second_cpu(|| drop(hold(&other, 10, PLAIN)));
        drop(hold(&own, 10, PLAIN));
        let source = Lender::default();
        let effort = climb(&reclaimer(), HeapMemory(zones, &source), too_long(zones));
        assert_eq!(effort, Some(Effort::Usual));
        assert!(own.items() == 0 && other.items() > 0 && source.chunks() == 0);
    });
}

#[test]
fn a_shortage_borrows_before_it_runs_a_fini_or_disturbs_another_cpu() {
    with_zones(LEN, |zones| {
        let (built, source) = (Built::default(), Lender::default());
        with_named(
            zones,
            (ZoneConfig::new("built", 64), built.clone()),
            |zone| {
                let other = zones.class(class(64));
                on_second_cpu(|| drop(hold(&other, 10, PLAIN)));
                drop(hold(zone, 10, PLAIN));
                let before = (built.get(), other.items());
                assert!(climb(&reclaimer(), HeapMemory(zones, &source), LEN - 16).is_some());
                assert_eq!((source.chunks(), (built.get(), other.items())), (1, before));

                reclaimer().reclaim(zones, &source, Reclaim::Trim, Reach::Own);
                reclaimer().reclaim(zones, &source, Reclaim::Trim, Reach::Own);
                assert_eq!(source.chunks(), 0);
                drop(hold(zone, 10, PLAIN));
                assert!(
                    climb(
                        &reclaimer(),
                        HeapMemory(zones, &NoSource::default()),
                        LEN - 16
                    )
                    .is_none()
                );
                assert_eq!((built.get(), other.items()), (0, 0));
            },
        );
    });
}

#[test]
fn a_shortage_dissolves_a_slab_that_one_item_pins() {
    with_zones(32 * LEN, |zones| {
        let zone = zones.class(class(64));
        let _pin = hold(&zone, 1, PLAIN);
        reclaim(zones, Reclaim::DrainCpu);
        assert_eq!(zone.keg().slabs(), 1);
        let effort = climb(
            &reclaimer(),
            HeapMemory(zones, &NoSource::default()),
            too_long(zones),
        );
        assert_eq!(effort, Some(Effort::Utmost));
        assert_eq!((zone.keg().slabs(), zone.singles().get()), (0, 1));
    });
}

#[test]
fn low_memory_hooks_run_once_each_in_order_and_only_as_a_last_resort() {
    std::thread_local! {
        static CALLS: RefCell<Vec<(u8, usize)>> = const { RefCell::new(Vec::new()) };
    }
    fn hook<const NUMBER: u8>(need: Layout) {
        CALLS.with_borrow_mut(|calls| calls.push((NUMBER, need.size())));
    }

    with_zones(LEN, |zones| {
        let (reclaimer, source) = (&reclaimer(), &NoSource::default());
        reclaimer.add_hook(hook::<1>).unwrap();
        reclaimer.add_hook(hook::<2>).unwrap();
        on_second_cpu(|| drop(hold(&zones.class(class(64)), 10, PLAIN)));
        assert!(climb(reclaimer, HeapMemory(zones, source), too_long(zones)).is_some());
        assert_eq!(CALLS.take(), []);
        assert!(climb(reclaimer, HeapMemory(zones, source), LEN).is_none());
        assert_eq!(CALLS.take(), [(1, LEN), (2, LEN)]);
    });
}

#[test]
fn the_ladder_ends_for_a_request_that_always_loses_the_room() {
    with_zones(LEN, |zones| {
        let (need, source) = (Layout::new::<u64>().into(), NoSource::default());
        let reclaimer = reclaimer();
        let ladder = reclaimer.ladder(HeapMemory(zones, &source), &need);
        let efforts = Vec::from_iter(ladder.take(1000));
        assert!((2..1000).contains(&efforts.len()));
        assert!(efforts.is_sorted_by_key(|&effort| effort == Effort::Utmost));
    });
}
