//! The proof that everything came back: the heap ends as it began.

use alloc::vec::Vec;

use spin::Once;
use umalloc::Reclaim;

use crate::heap::{self, HEAP};

/// The bytes in use, and those unused, before the scenarios.
static OPENING: Once<(usize, usize)> = Once::new();

/// Notes the state of the heap.
pub fn open() {
    HEAP.reclaim(Reclaim::DrainCpu);
    OPENING.call_once(|| (HEAP.totals().used, heap::unused()));
}

/// Checks the heap against [`open`]. Nothing else may be using it.
pub fn close() {
    println!("before a full reclaim: {:?}", HEAP.totals());
    // The other CPUs are asleep, with items in their caches. With the pinned guard, only a
    // cross-call gets those back.
    HEAP.reclaim(Reclaim::DrainCpu);
    let totals = HEAP.totals();
    println!("after it: {totals:?}");

    let &(used, unused) = OPENING.wait();
    assert_eq!(
        (totals.used, totals.cached, heap::unused()),
        (used, 0, unused)
    );
    let largest = Vec::<u8>::new().try_reserve_exact(totals.largest_free);
    largest.expect("the largest free block");
    println!("ok: everything came back");
}
