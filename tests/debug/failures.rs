//! Failure injection.

use std::alloc::GlobalAlloc;

use umalloc::debug::Failures;
use umalloc::{AllocError, AllocFlags, Zone, ZoneConfig, uma_zalloc};

use crate::support::fatal::{heap, layout};

#[test]
fn only_the_nth_request_of_any_kind_fails() {
    let heap = heap(4 << 20);
    let zone = Zone::new(heap, ZoneConfig::new("socket", 360));
    for n in 0..=5 {
        let block = unsafe { heap.alloc_zeroed(layout(8)) };
        heap.inject_failures(Failures::nth(n));
        let moved = unsafe { heap.realloc(block, layout(8), 16) };
        let failed = [
            moved.is_null(),
            uma_zalloc(&zone, AllocFlags::empty()) == Err(AllocError::OutOfMemory),
            unsafe { heap.alloc(layout(24)) }.is_null(),
            unsafe { heap.alloc_zeroed(layout(50_000)) }.is_null(),
        ];
        assert_eq!(failed, [1, 2, 3, 4].map(|request| request == n));
        assert_eq!(
            heap.inject_failures(Failures::NONE),
            u64::from(failed.contains(&true))
        );
        let live = if moved.is_null() { block } else { moved };
        assert_eq!(unsafe { live.cast::<u64>().read() }, 0);
    }
    assert_eq!((zone.stats().failures, heap.check()), (1, Ok(())));
}

#[test]
fn a_seed_gives_the_same_failures_at_the_rate_asked_for() {
    let failures = |odds, seed| {
        let heap = heap(1 << 20);
        heap.inject_failures(Failures::one_in(odds, seed));
        Vec::from_iter((0..2000).filter(|_| unsafe { heap.alloc(layout(8)) }.is_null()))
    };
    let [first, again, other] = [1, 1, 2].map(|seed| failures(10, seed));
    assert!(first == again && first != other);
    assert!(
        [first, other]
            .iter()
            .all(|run| (150..250).contains(&run.len()))
    );
    assert_eq!([0, 1].map(|odds| failures(odds, 1).len()), [0, 2000]);
}

#[test]
fn failures_spare_other_zones_and_requests_that_wait() {
    let heap = heap(1 << 20);
    let zone = Zone::new(heap, ZoneConfig::new("socket", 360));
    heap.inject_failures(Failures::nth(1).in_zone("socket"));
    assert!(!unsafe { heap.alloc(layout(8)) }.is_null());
    assert!(uma_zalloc(&zone, AllocFlags::WAIT).is_ok());
    assert_eq!(
        uma_zalloc(&zone, AllocFlags::empty()),
        Err(AllocError::OutOfMemory)
    );
}
