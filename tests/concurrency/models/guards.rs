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

/// A miss on one CPU, which may have to make its table again, while the other frees that table.
fn a_miss_against_a_remote_flush<G: Guard>(heap: &Heap<G>) {
    let zone = TypedZone::new(heap, "flushed");
    drop(zone.alloc(1_u64));
    let flush = || zone.reclaim(Reclaim::DrainCpu);
    let (block, ()) = race(heap, || alloc(heap, 1), flush);
    heap.check().unwrap();
    free(heap, [alloc(heap, 2), block]);
}

/// Makes a test of each of those, for one guard.
macro_rules! models {
    ($module:ident, $guard:ty) => {
        mod $module {
            #[test]
            fn hits_against_a_remote_flush() {
                super::explore::<$guard>(2, super::hits_against_a_remote_flush);
            }

            #[test]
            fn a_miss_against_a_remote_flush() {
                super::explore::<$guard>(2, super::a_miss_against_a_remote_flush);
            }
        }
    };
}

models!(hinted, super::Hinted);
models!(pinned, super::Pinned);
models!(hosted, super::Numbered);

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
