//! Calls whose instructions, counted by single-stepping, do not grow with what the heap holds.

use std::iter;

use umalloc::platform::Portable;
use umalloc::{AllocFlags, NoHooks, TypedZone, Zone, ZoneConfig};

use crate::support::stepper::instructions;
use crate::support::{MIB, PAGE, empty, fill, heap_of, layout};

#[test]
fn making_and_destroying_a_zone_costs_the_same_among_many() {
    let heap = heap_of::<Portable>(256 * MIB);
    let create = || Zone::create(heap, ZoneConfig::new("one of many", 100), NoHooks).unwrap();
    let mut zones = Vec::with_capacity(4000);
    let [few, many] = [50, 3000].map(|count| {
        zones.resize_with(count, create);
        let making = instructions(|| zones.push(create()));
        let destroying = instructions(|| drop(zones.swap_remove(count / 2)));
        // This one may take the number of the old one.
        [making, destroying, instructions(|| zones.push(create()))]
    });
    let is_alike = iter::zip(few, many).all(|(few, many)| many < 2 * few);
    assert!(is_alike, "{few:?} and {many:?}");
}

/// The most instructions of a request, in a heap with this many `holes` and a tenth as many zones.
fn worst_among(holes: usize) -> usize {
    let (heap, hole) = (heap_of::<Portable>(holes * 70_000), layout(33_008, 1));
    let zones = Vec::from_iter((0..holes / 10).map(|_| TypedZone::new(heap, "bystander")));
    zones.iter().for_each(|zone| drop(zone.alloc(0_u64)));
    let mut blocks = fill(heap, hole);
    blocks.sort();
    blocks.pop();
    empty(heap, hole, blocks.into_iter().step_by(2));
    let ask = |size, align| {
        let request = layout(size, align);
        instructions(|| _ = heap.try_alloc(request, AllocFlags::NO_RECLAIM))
    };
    // The first three miss every hole, in size or in alignment.
    let refused = ask(33_500, 8).max(ask(33_000, 16 * MIB)).max(ask(MIB, 8));
    refused.max(ask(9000, PAGE)).max(ask(360, 8))
}

#[test]
fn a_request_that_may_not_reclaim_costs_the_same_among_many_holes() {
    let [few, many] = [100, 2000].map(worst_among);
    // Slabs may be larger in a larger heap, up to a bound.
    assert!(many < 3 * few, "{few} and {many}");
}
