//! `check` masks interrupts for a batch of work at a time, counted in single-stepped instructions.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use umalloc::platform::{Hinted, Platform};
use umalloc::{Reclaim, Zone, ZoneConfig};

use crate::support::stepper::{Stepped, storm};
use crate::support::{KIB, empty, fill, heap_of, layout};

/// Its mask pauses the stepping.
type Pause = Stepped<Hinted>;

thread_local! {
    /// The depths of the stack at which the check has masked, while it runs.
    static DEPTHS: RefCell<Option<HashSet<usize>>> = const { RefCell::new(None) };
    /// A mask is being measured, of which any other is a part.
static IS_MEASURING: Cell<bool> = const { Cell::new(false) };
/// The instructions that have been stepped under the latest mask.
    static STEPS: Cell<usize> = const { Cell::new(0) };
    /// The most of them under one mask.
    static LONGEST: Cell<usize> = const { Cell::new(0) };
}

/// One CPU, whose mask only measures how long it lasts. Stepping is slow, so only the first mask at
/// each depth of the stack is stepped: a loop is measured in its first round.
struct Measured;

// SAFETY: each heap has one thread, and the stepper's handler does not use it.
unsafe impl Platform for Measured {
    type Guard = Hinted;
    type Interrupts = bool;

    unsafe fn mask_interrupts() -> bool {
        let marker = 0_u8;
        let depth = (&raw const marker).addr();
        let is_first = |seen: &mut HashSet<_>| seen.insert(depth);
        let is_measured =
            !IS_MEASURING.get() && DEPTHS.with_borrow_mut(|it| it.as_mut().is_some_and(is_first));
        if is_measured {
            IS_MEASURING.set(true);
            STEPS.set(0);
            unsafe { Pause::restore_interrupts(false) };
        }
        is_measured
    }

    unsafe fn restore_interrupts(is_measured: bool) {
        if is_measured {
            unsafe { Pause::mask_interrupts() };
            IS_MEASURING.set(false);
            LONGEST.set(LONGEST.get().max(STEPS.get()));
        }
    }
}

/// The most instructions of a check under one mask, in a heap of `bytes`. Its blocks, holes and zones
/// are in proportion to that.
fn longest_mask(bytes: usize) -> usize {
    let (heap, block) = (heap_of::<Measured>(bytes), layout(256, 8));
    let zones = (0..bytes / (32 * KIB)).map(|_| Zone::new(heap, ZoneConfig::new("stocked", 64)));
    let _zones = Vec::from_iter(zones.inspect(|zone| zone.reserve(4).unwrap()));
    empty(heap, block, fill(heap, block).into_iter().step_by(8));
    heap.reclaim(Reclaim::DrainCpu);
    DEPTHS.set(Some(HashSet::new()));
    let check = || unsafe {
        Pause::mask_interrupts();
        heap.check().unwrap();
        Pause::restore_interrupts(false);
    };
    storm(check, &|| STEPS.set(STEPS.get() + 1));
    DEPTHS.set(None);
    LONGEST.take()
}

#[test]
fn the_longest_masked_stretch_of_a_check_does_not_grow_with_the_heap() {
    let [small, large] = [32 * KIB, 128 * KIB].map(longest_mask);
    assert!(small > 1000, "only {small} instructions were stepped");
    assert!(large < small + small / 4, "{small} and {large}");
}
