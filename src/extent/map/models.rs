//! loom models of the address map, which is read without the lock while its holder writes.

use core::ptr::NonNull;
use std::vec;

use super::{Entry, Map, Mark, PAGE, QUANTUM};
use crate::platform::model::{explore, race};

/// The first address that the map describes.
const START: usize = 64 * PAGE;

/// A map that two CPUs use.
#[derive(Clone, Copy)]
struct Shared(Map);

// SAFETY: only one CPU writes to it, as under the extent lock.
unsafe impl Send for Shared {}

/// Makes a map of two pages in dirty memory, and after `before` races `reader` with `writer`.
fn race_on_a_map(before: fn(&Map), reader: fn(&Map), writer: fn(&Map)) {
    let mut words = vec![usize::MAX; Map::bytes(2).div_ceil(size_of::<usize>())];
    let memory = NonNull::slice_from_raw_parts(NonNull::from(&mut *words).cast(), Map::bytes(2));
    // SAFETY: the memory is aligned, is the map's alone, and outlives the race.
    unsafe {
        let map = Shared(Map::new(memory.cast(), START / PAGE, 2, false));
        before(&map.0);
        race(memory, || reader(&map.0), move || writer(&{ map }.0));
    }
}

#[test]
fn a_stray_reader_never_sees_a_section_before_its_zeroes() {
    explore(2, || {
        race_on_a_map(
            |_| (),
            |map| assert_eq!(map.mark(START + PAGE), Mark::Inside),
            |map| {
                map.prepare(START);
                map.set_mark(START, Mark::Block);
            },
        );
    });
}

#[test]
fn a_regions_last_block_keeps_its_length_when_a_later_one_takes_its_pages_entry() {
    /// Marks a block of `len` bytes at `start`, the last in its page.
    fn carve(map: &Map, start: usize, len: usize) {
        map.prepare(start);
        map.set_mark(start, Mark::Block);
        map.set_entry(start, Entry::length(len));
    }

    explore(2, || {
        race_on_a_map(
            |map| carve(map, START, 4 * QUANTUM),
            |map| assert_eq!(map.block_len(START, map.entry(START)), 4 * QUANTUM),
            |map| carve(map, START + 4 * QUANTUM, PAGE),
        );
    });
}

#[test]
fn an_item_whose_slab_is_dissolved_is_seen_in_the_slab_or_as_a_block() {
    /// A live item of one quantum.
    const ITEM: usize = START + 4 * QUANTUM;

    explore(2, || {
        race_on_a_map(
            |map| {
                map.prepare(START);
                map.set_entry(START, Entry::slab(1, 0));
            },
            |map| assert!(map.entry(ITEM).as_slab().is_some() || map.mark(ITEM) == Mark::Block),
            |map| {
                map.set_mark(ITEM, Mark::Block);
                map.set_entry(START, Entry::length(QUANTUM));
            },
        );
    });
}
