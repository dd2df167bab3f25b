//! A zone's limit, and its end.

use umalloc::platform::{Hinted, Pinned};
use umalloc::{AllocError, Reclaim, TypedZone, ZoneConfig};

use super::{explore, race};
use crate::support::two_cpus::on_second_cpu;

#[test]
fn one_of_two_requests_gets_the_last_item() {
    explore::<Hinted>(2, |heap| {
        let zone = TypedZone::with_config(heap, ZoneConfig::of::<u64>("limited").limit(16));
        let _held = Vec::from_iter((0..15_u64).map(|value| zone.alloc(value).unwrap()));
        let take = || zone.alloc(0).map_err(AllocError::from);
        let (first, second) = race(heap, take, take);
        let errors = [first.as_ref().err(), second.as_ref().err()];
        assert!(errors.contains(&None) && errors.contains(&Some(&AllocError::LimitReached)));
    });
}

#[test]
fn a_zone_is_destroyed_during_a_reclaim() {
    explore::<Hinted>(1, |heap| {
        let zone = TypedZone::new(heap, "doomed");
        drop(zone.alloc(1_u64));
        let reclaim = || heap.reclaim(Reclaim::DrainCpu);
        race(heap, || zone.destroy().unwrap(), reclaim);
        assert!(heap.zones().all(|zone| zone.name != "doomed"));
    });
}

#[test]
fn a_zone_is_destroyed_while_another_cpu_flushes_its_bucket() {
    explore::<Pinned>(2, |heap| {
        let zone = TypedZone::new(heap, "doomed");
        on_second_cpu(|| drop(zone.alloc(1_u64)));
        assert!(zone.stats().cached > 0);
        race(heap, || zone.destroy().unwrap(), || heap.flush_this_cpu());
        assert!(heap.zones().all(|zone| zone.name != "doomed"));
    });
}
