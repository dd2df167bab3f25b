//! `check` masks interrupts for a batch of work at a time, counted in single-stepped instructions.

use std::alloc::GlobalAlloc;
use std::cell::Cell;

use umalloc::platform::{Hinted, Platform};
use umalloc::{Reclaim, Zone, ZoneConfig};

use crate::support::stepper::storm;
use crate::support::{KIB, heap_of, layout};

thread_local! {
    /// The instructions that have been stepped.
    static STEPS: Cell<usize> = const { Cell::new(0) };
    /// The most of them under one mask.
    static LONGEST: Cell<usize> = const { Cell::new(0) };
}

/// One CPU, whose mask only measures how long it lasts.
struct Measured;

// SAFETY: each heap has one thread, and the stepper's handler does not use it.
unsafe impl Platform for Measured {
    type Guard = Hinted;
    type Interrupts = usize;

    unsafe fn mask_interrupts() -> usize {
        STEPS.get()
    }

    unsafe fn restore_interrupts(since: usize) {
        LONGEST.set(LONGEST.get().max(STEPS.get() - since));
    }
}

/// The instructions of a check, and the most under one mask, in a heap of `bytes`. Its blocks, holes
/// and zones are in proportion to that.
fn instructions_of_a_check(bytes: usize) -> (usize, usize) {
    let (heap, block) = (heap_of::<Measured>(bytes), layout(256, 8));
    let zones = (0..bytes / (32 * KIB)).map(|_| Zone::new(heap, ZoneConfig::new("stocked", 64)));
    let zones = Vec::from_iter(zones.inspect(|zone| zone.reserve(4).unwrap()));
    let blocks = std::iter::repeat_with(|| unsafe { heap.alloc(block) });
    let blocks = Vec::from_iter(blocks.take_while(|block| !block.is_null()));
    for &hole in blocks.iter().step_by(2) {
        unsafe { heap.dealloc(hole, block) };
    }
    heap.reclaim(Reclaim::DrainCpu);
    LONGEST.set(0);
    let count = || STEPS.set(STEPS.get() + 1);
    let total = storm(|| heap.check().unwrap(), &count);
    let longest = LONGEST.get();
    drop(zones);
    (total, longest)
}

#[test]
fn the_longest_masked_stretch_of_a_check_does_not_grow_with_the_heap() {
    let [small, large] = [32 * KIB, 128 * KIB].map(instructions_of_a_check);
    println!("instructions in all, and under one mask: {small:?} and {large:?}");
    // The extra work is enough to show, if it were done under one mask.
    assert!(large.0 > small.0 + 2 * small.1, "{small:?} and {large:?}");
    assert!(large.1 < small.1 + small.1 / 4, "{small:?} and {large:?}");
}
