//! The three levels of reclaim, for the heap and for one zone, and the periodic call.

use umalloc::platform::Platform;
use umalloc::source::Policy;
use umalloc::{Reclaim, Zone, ZoneConfig};

use crate::support::sim::{self, on_cpu};
use crate::support::zones::take;
use crate::support::{Lender, MIB, Shadow, assert_all_comes_back, class, on_both_guards, totals};

/// The size class under test.
const SIZE: usize = 256;

/// Under this policy a heap expects so much memory that its depots hold all that these tests free.
const ROOMY: Policy = Policy::new().expects(1024 * MIB);

fn each_level_frees_more_than_the_one_before<P: Platform>() {
    let lender = Lender::with_policy(usize::MAX, ROOMY);
    let heap = lender.heap::<P>();
    let cached = || class(&heap, SIZE).cached;
    let mut live = Shadow::new(&heap);
    live.alloc_many(1, SIZE);
    on_cpu(Some(1), || Shadow::new(&heap).alloc_many(3000, SIZE));
    let after_burst = cached();

    // The working set is now what CPU 2 takes from the depot and puts back.
    for _ in 0..3 {
        on_cpu(Some(2), || {
            Shadow::new(&heap).alloc_many(500, SIZE);
            heap.flush_this_cpu();
        });
        heap.reclaim(Reclaim::Trim);
    }
    let trimmed = cached();
    heap.reclaim(Reclaim::Drain);
    let drained = cached();
    assert!(trimmed + 1000 < after_burst, "{trimmed} of {after_burst}");
    assert!((1..trimmed - 400).contains(&drained), "{drained}");
    assert_eq!(sim::cross_calls(), 0);

    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((cached(), totals(&heap).used), (0, SIZE));
    live.clear();
    assert_all_comes_back(&heap);
}

fn a_zone_is_reclaimed_alone_or_with_all<P: Platform>() {
    let lender = Lender::with_policy(usize::MAX, ROOMY);
    let heap = lender.heap::<P>();
    // A heap empties its caches before it grows, so it does that now.
    heap.add_chunk(4 * MIB).unwrap();
    let [one, other] = ["one", "other"].map(|name| Zone::new(&heap, ZoneConfig::new(name, 200)));
    for zone in [&one, &other] {
        on_cpu(Some(1), || drop(take(zone, 2000)));
    }
    Shadow::new(&heap).alloc_many(100, SIZE);
    let bystanders = || (other.stats(), class(&heap, SIZE).cached);
    let (before, full) = (bystanders(), one.stats().cached);
    let left_by = |level| {
        one.reclaim(level);
        one.stats().cached
    };
    left_by(Reclaim::Trim);
    assert!(left_by(Reclaim::Trim) < full);
    assert!(left_by(Reclaim::Drain) > 0);
    assert_eq!(left_by(Reclaim::DrainCpu), 0);
    assert_eq!((one.stats().bytes, bystanders()), (0, before));
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((other.stats().bytes, class(&heap, SIZE).cached), (0, 0));
}

fn ticks_give_back_a_burst_and_keep_what_is_in_steady_use<P: Platform>() {
    let lender = Lender::new(usize::MAX);
    let heap = lender.heap::<P>();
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
