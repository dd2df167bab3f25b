//! A short stress test of both heaps. CI runs it with the `debug` feature too.

use umalloc::hosted::HostedHeap;
use umalloc::{Heap, StaticMemory};
use umalloc_hosted_tests::checked::{Phase, Plan};
use umalloc_hosted_tests::reclaiming;

#[test]
fn blocks_keep_their_contents_among_reclaims() {
    static MEMORY: StaticMemory<{ 256 << 20 }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);

    let plan = Plan {
        seed: 1,
        threads: 3,
        operations: 10_000,
        phases: vec![Phase::MIXED; 8],
    };
    let hosted = HostedHeap::new();
    for tally in [
        reclaiming::run(&plan, &hosted, &hosted, &mut || ()).unwrap(),
        reclaiming::run(&plan, &HEAP, &HEAP, &mut || ()).unwrap(),
    ] {
        assert!(tally.cross_thread_frees > 1000 && tally.reallocations > 1000);
    }
}
