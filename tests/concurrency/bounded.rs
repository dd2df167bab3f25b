//! A request that may not reclaim runs a number of instructions that does not grow with the heap.

use std::alloc::{GlobalAlloc, Layout};

use umalloc::platform::Portable;
use umalloc::{AllocFlags, TypedZone};

use crate::costs::instructions;
use crate::support::heap_of;

/// Requests that miss every hole by a little, in size or alignment, and ones that a hole serves.
const REQUESTS: [(usize, usize); 5] = [
    (33_500, 8),
    (33_000, 1 << 24),
    (1 << 20, 8),
    (9000, 4096),
    (360, 8),
];

/// The instructions of each request, in a heap with this many `holes` and a tenth as many zones.
fn costs_among(holes: usize) -> [usize; REQUESTS.len()] {
    let (heap, hole) = (
        heap_of::<Portable>(holes * 70_000),
        Layout::new::<[u8; 33_008]>(),
    );
    let zones = Vec::from_iter((0..holes / 10).map(|_| TypedZone::new(heap, "bystander")));
    zones.iter().for_each(|zone| drop(zone.alloc(0_u64)));
    let mut blocks = Vec::from_iter(std::iter::from_fn(|| {
        heap.try_alloc(hole, AllocFlags::empty()).ok()
    }));
    blocks.sort();
    for block in blocks[..blocks.len() - 1].iter().step_by(2) {
        // SAFETY: the block was allocated above, with this layout.
        unsafe { heap.dealloc(block.as_ptr(), hole) };
    }
    REQUESTS.map(|(size, align)| {
        let layout = Layout::from_size_align(size, align).unwrap();
        instructions(|| _ = heap.try_alloc(layout, AllocFlags::NO_RECLAIM))
    })
}

#[test]
fn a_request_that_may_not_reclaim_costs_the_same_among_many_holes() {
    let [few, many] = [100, 2000].map(costs_among);
    println!("instructions: {few:?} and {many:?}");
    let worst = |costs: [usize; REQUESTS.len()]| costs.into_iter().max().unwrap();
    // Slabs may be larger in a larger heap, up to a bound.
    assert!(worst(many) < 3 * worst(few), "{few:?} and {many:?}");
}
