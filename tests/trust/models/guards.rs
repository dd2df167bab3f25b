//! A CPU's cache against other CPUs, under each guard.

use umalloc::hosted::Numbered;
use umalloc::platform::{Guard, Hinted, Pinned};
use umalloc::{Reclaim, TypedZone};

use super::{Heap, alloc, explore, free, race};

/// Hits on one CPU while the other flushes its cache.
fn hits_against_a_remote_flush<G: Guard>(heap: &Heap<G>) {
    let zone = TypedZone::new(heap, "flushed");
    let older = zone.alloc(1_u64).unwrap();
    let hits = || {
        let newer = zone.alloc(2).unwrap();
        drop(older);
        newer
    };
    let (newer, ()) = race(heap, hits, || zone.reclaim(Reclaim::DrainCpu));
    assert_eq!((*newer, zone.stats().used), (2, 1));
    heap.check().unwrap();
}

#[test]
fn the_hinted_guard_against_a_remote_flush() {
    explore::<Hinted>(2, hits_against_a_remote_flush);
}

#[test]
fn the_pinned_guard_against_a_remote_flush() {
    explore::<Pinned>(2, hits_against_a_remote_flush);
}

#[test]
fn the_hosted_guard_against_a_remote_flush() {
    explore::<Numbered>(2, hits_against_a_remote_flush);
}

#[test]
fn a_bucket_changes_hands_at_the_depot() {
    explore::<Pinned>(2, |heap| {
        let block = alloc(heap, 1);
        let give = || {
            free(heap, [block]);
            heap.flush_this_cpu();
        };
        let ((), taken) = race(heap, give, || alloc(heap, 2));
        free(heap, [alloc(heap, 3), taken]);
    });
}
