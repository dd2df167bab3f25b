//! `ZoneArc` beside `Arc`, and a per-CPU counter beside a shared one.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use umalloc::{ArcZone, Counter, PerCpuZone};

use crate::{HEAP, SLICE, compare};

/// A slice of calls to `step`, whose results are dropped.
fn repeat<R>(step: impl Fn() -> R + Sync) -> impl Fn(usize) + Sync {
    move |_| (0..SLICE).for_each(|_| drop(black_box(step())))
}

/// Prints the rows of the pointers.
pub fn pointers() {
    let (zone, value) = (ArcZone::new(HEAP, "task"), [1_u64; 8]);
    let (ours, theirs) = (zone.alloc(value).unwrap(), Arc::new(value));
    let (ours, theirs) = (repeat(|| ours.clone()), repeat(|| theirs.clone()));
    compare(
        "clone and drop",
        1,
        &[("`ZoneArc`", &ours), ("`Arc`", &theirs)],
    );

    let (ours, theirs) = (
        repeat(|| zone.alloc(value).unwrap()),
        repeat(|| Arc::new(value)),
    );
    compare(
        "make and drop",
        1,
        &[("`ZoneArc`", &ours), ("`Arc`", &theirs)],
    );
}

/// Prints the row of the counters.
pub fn counters() {
    let zone = PerCpuZone::new(HEAP, "counter", 32);
    let (counter, shared) = (Counter::new(&zone).unwrap(), AtomicUsize::new(0));
    let ours = repeat(|| counter.add(1));
    let theirs = repeat(|| _ = shared.fetch_add(1, Ordering::Relaxed));
    compare("count", 2, &[("`Counter`", &ours), ("one atomic", &theirs)]);
    assert_eq!(counter.sum(), shared.load(Ordering::Relaxed));
}
