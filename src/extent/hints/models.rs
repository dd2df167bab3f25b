//! loom models of a hint: a reader that meets a writer never pairs an address with a wrong region.

use core::ops::Range;
use core::ptr::{self, NonNull};

use super::Hints;
use crate::platform::model::{explore, race};

/// Has a reader look for `address` in a hint for `old`, while a writer replaces that by `new`. A
/// region's pointer is its first address, and is never followed.
fn read_during_a_write(old: Range<usize>, new: Range<usize>, address: usize) {
    let hints = Hints::new();
    let hint = &hints.hints[0];
    let write = |region: &Range<usize>| {
        let pointer = ptr::without_provenance_mut(region.start);
        hint.write(region.start, region.len(), pointer);
    };
    write(&old);
    let read = || hint.read(address).map(|region| region.addr().get());
    // SAFETY: there is no plain memory.
    let (found, ()) = unsafe { race(NonNull::from(&[]), read, || write(&new)) };
    let holder = [&old, &new].into_iter().find(|it| it.contains(&address));
    assert!(found.is_none() || found == holder.map(|region| region.start));
    assert_eq!(read(), new.contains(&address).then_some(new.start));
}

#[test]
fn old_bounds_never_give_the_new_region() {
    explore(2, || read_during_a_write(100..200, 500..900, 150));
}

#[test]
fn the_new_start_never_goes_with_the_old_length() {
    explore(2, || read_during_a_write(100..400, 500..600, 700));
}

#[test]
fn the_old_start_never_goes_with_the_new_length() {
    explore(2, || read_during_a_write(100..200, 500..900, 300));
}
