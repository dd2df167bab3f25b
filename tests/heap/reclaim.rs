//! The three levels of reclaim, for the heap and for one zone, and the periodic call.

use umalloc::platform::Platform;
use umalloc::source::Policy;
use umalloc::{AllocFlags, HeapOn, NoHooks, Reclaim, Zone, ZoneConfig, uma_zalloc, uma_zfree};

use crate::support::sim::{self, on_cpu};
use crate::support::{Lender, MIB, Shadow, on_both_guards, totals};

/// The size class under test.
const SIZE: usize = 256;

/// A heap that expects so much memory that its depots hold all that these tests free.
fn roomy_heap<P: Platform>() -> HeapOn<P, Lender> {
    let policy = Policy::new().expects(1024 * MIB);
    HeapOn::with_source(Lender::with_policy(usize::MAX, policy))
}

/// The class's items in buckets and in the depot.
fn cached<P: Platform>(heap: &HeapOn<P, Lender>) -> usize {
    heap.zones().find(|zone| zone.size == SIZE).unwrap().cached
}

fn each_level_frees_more_than_the_one_before<P: Platform>() {
    let heap = roomy_heap::<P>();
    let before = heap.totals();
    let mut live = Shadow::new(&heap);
    live.alloc_many(1, SIZE);
    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(3000, SIZE));
    let after_burst = cached(&heap);

    // The working set is now what CPU 2 takes from the depot and puts back.
    for _ in 0..3 {
        on_cpu(Some(2), || {
            Shadow::new(&heap).alloc_many(500, SIZE);
            heap.flush_this_cpu();
        });
        heap.reclaim(Reclaim::Trim);
    }
    let trimmed = cached(&heap);
    heap.reclaim(Reclaim::Drain);
    let drained = cached(&heap);
    assert!(
        trimmed + 1000 < after_burst,
        "{after_burst} became {trimmed}"
    );
    assert!(
        drained > 0 && drained + 400 < trimmed,
        "{trimmed} became {drained}"
    );
    assert_eq!(sim::cross_calls(), 0);

    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((cached(&heap), totals(&heap).used), (0, SIZE));
    live.clear();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(totals(&heap), before);
}

fn a_zone_is_reclaimed_alone_or_with_all<P: Platform>() {
    let heap = roomy_heap::<P>();
    // A heap empties its caches before it grows, so it does that now.
    heap.add_chunk(4 * MIB).unwrap();
    let zones = ["one", "other"].map(|name| {
        let zone = Zone::create(&heap, ZoneConfig::new(name, 200), NoHooks).unwrap();
        on_cpu(Some(1), || {
            let items = [(); 2000].map(|()| uma_zalloc(&zone, AllocFlags::empty()).unwrap());
            // SAFETY: the items are this zone's, and are not used again.
            items
                .into_iter()
                .for_each(|item| unsafe { uma_zfree(&zone, item) });
        });
        zone
    });
    Shadow::new(&heap).alloc_many(100, SIZE);
    let bystanders = || (zones[1].stats(), cached(&heap));
    let (before, full) = (bystanders(), zones[0].stats().cached);

    let left = [
        Reclaim::Trim,
        Reclaim::Trim,
        Reclaim::Drain,
        Reclaim::DrainCpu,
    ]
    .map(|level| {
        zones[0].reclaim(level);
        zones[0].stats().cached
    });
    assert!(
        left[1] < full && left[2] > 0 && left[3] == 0,
        "{full} became {left:?}"
    );
    assert_eq!((zones[0].stats().bytes, bystanders()), (0, before));
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((zones[1].stats().bytes, cached(&heap)), (0, 0));
}

fn ticks_give_back_a_burst_and_keep_what_is_in_steady_use<P: Platform>() {
    let lender = Lender::new(usize::MAX);
    let heap = HeapOn::<P, _>::with_source(&lender);
    Shadow::new(&heap).alloc_many(1, MIB);
    let calls = lender.calls();
    for _ in 0..5 {
        heap.tick();
        Shadow::new(&heap).alloc_many(1, MIB);
    }
    assert_eq!(lender.calls(), calls);

    Shadow::new(&heap).alloc_many(16_000, SIZE);
    let peak = lender.lent();
    (0..4).for_each(|_| heap.tick());
    assert!(lender.lent() < peak, "{} of {peak}", lender.lent());
    heap.flush_this_cpu();
    (0..4).for_each(|_| heap.tick());
    assert_eq!((lender.lent(), sim::cross_calls()), (0, 0));
}

on_both_guards!(
    each_level_frees_more_than_the_one_before,
    a_zone_is_reclaimed_alone_or_with_all,
    ticks_give_back_a_burst_and_keep_what_is_in_steady_use,
);
