//! loom models of a hint: a reader that meets a writer never pairs an address with a wrong region.

use core::ops::Range;
use core::ptr::{self, NonNull};

use super::{Entries, Hints};
use crate::platform::model::{explore, race};

/// Has a reader look for `address` in a hint for `old`, while a writer replaces that by `new`. A
/// region's pointer is its first address, its entries' is twice that, and neither is followed.
fn read_during_a_write(old: Range<usize>, new: Range<usize>, address: usize, entries: bool) {
    let hints = Hints::new();
    let write = |region: &Range<usize>| {
        let entries = Entries(ptr::without_provenance_mut(2 * region.start));
        hints.hints[0].write((region.start, region.len()), region.start, entries);
    };
    write(&old);
    let read = || match entries {
        true => hints
            .guess_entries(address)
            .map(|entries| entries.0.addr() / 2),
        false => hints.hints[0]
            .region(address)
            .map(|region| region.addr().get()),
    };
    // SAFETY: there is no plain memory.
    let (found, ()) = unsafe { race(NonNull::from(&[]), read, || write(&new)) };
    let holder = [&old, &new].into_iter().find(|it| it.contains(&address));
    assert!(found.is_none() || found == holder.map(|region| region.start));
    assert_eq!(read(), new.contains(&address).then_some(new.start));
}

/// Explores that race, for a reader of the region and for one of its entries.
fn explore_both(old: Range<usize>, new: Range<usize>, address: usize) {
    // A model must be `Copy`, which a range is not.
    let [a, b, c, d] = [old.start, old.end, new.start, new.end];
    for entries in [false, true] {
        explore(2, move || read_during_a_write(a..b, c..d, address, entries));
    }
}

#[test]
fn old_bounds_never_give_the_new_region() {
    explore_both(100..200, 500..900, 150);
}

#[test]
fn the_new_start_never_goes_with_the_old_length() {
    explore_both(100..400, 500..600, 700);
}

#[test]
fn the_old_start_never_goes_with_the_new_length() {
    explore_both(100..200, 500..900, 300);
}

#[test]
fn new_bounds_never_give_the_old_region() {
    explore_both(100..200, 500..900, 550);
}
