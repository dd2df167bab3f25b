//! Tests of kegs, over real extents.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::{Geometry, Item, Keg, KegRef, NAMED, Place, Spec, items_in};
use crate::extent::tests::{Turns, taken, with_extents};
use crate::extent::{Owner, PAGE, Tally};
use crate::platform::FaultKind;
use crate::platform::fault::BadFree;
use crate::policy::BATCH;

/// A named keg's items of `size` bytes, aligned to `align`.
fn spec(size: usize, align: usize) -> Spec {
    Spec {
        size,
        align,
        tag: NAMED,
        keeps_slabs: false,
    }
}

/// Runs `test` on a keg of `spec` with one slab for at least `count` items, and checks it after.
fn with_keg(spec: Spec, count: usize, test: impl FnOnce(&KegRef<Turns>)) {
    with_extents(1 << 20, |extents| {
        let keg = Keg::new();
        let keg = KegRef::new(&keg, spec, extents);
        grow(&keg, count);
        test(&keg);
        keg.check().unwrap();
    });
}

/// Adds a slab for at least `count` items.
fn grow(keg: &KegRef<Turns>, count: usize) {
    let slab = keg.allocate(Geometry::holding(&keg.spec, count)).unwrap();
    // SAFETY: the slab is this keg's.
    unsafe { keg.add(slab, usize::MAX) };
}

/// Takes up to `count` items, at most a batch.
fn take(keg: &KegRef<Turns>, count: usize) -> Vec<Item> {
    let mut places = [Place::uninit(); BATCH];
    let count = keg.take(&mut places[..count], false);
    // SAFETY: the keg has written so many.
    unsafe { items_in(&places[..count]) }.to_vec()
}

/// Gives `items` back, and returns the positions of those that are not the keg's.
fn give(keg: &KegRef<Turns>, items: &[Item]) -> Result<Vec<usize>, FaultKind> {
    // SAFETY: these tests do not use an item after this, and no region goes away.
    let others = unsafe { keg.give(items) };
    others.map(Vec::from_iter).map_err(|BadFree(kind, _)| kind)
}

/// Frees an unused slab, and says whether there was one.
fn trim(keg: &KegRef<Turns>) -> bool {
    let Some(slab) = keg.remove(&|_| true) else {
        return false;
    };
    // SAFETY: the slab has just left this keg.
    unsafe { keg.deallocate(slab) };
    true
}

#[test]
fn a_geometry_holds_its_items_aligned_in_every_colour() {
    for (size, align) in [(8, 8), (24, 8), (360, 8), (384, 128), (PAGE, PAGE)] {
        for count in [1, 10, 1000] {
            let spec = spec(size, align);
            for colour in 0..20 {
                let slab = Geometry::holding(&spec, count).coloured(&spec, colour);
                assert!(slab.count >= count && slab.len.is_multiple_of(PAGE));
                assert!(slab.first > 0 && slab.first.is_multiple_of(align));
                assert!(slab.last(size) + size <= slab.len);
            }
        }
    }
}

#[test]
fn every_item_is_lent_once_and_all_memory_comes_back() {
    for (size, align) in [(8, 8), (360, 8), (1024, 1024)] {
        with_keg(spec(size, align), 100, |keg| {
            grow(keg, 1);
            let (count, mut items) = (keg.keg.free(), Vec::new());
            while keg.keg.free() > 0 {
                items.extend(take(keg, BATCH));
            }
            assert_eq!((items.len(), keg.keg.lent::<Turns>()), (count, count));
            assert!(take(keg, 1).is_empty(), "a keg does not grow by itself");
            assert_eq!(BTreeSet::from_iter(&items).len(), count);
            for item in &items {
                assert!(item.addr().get().is_multiple_of(align));
                // SAFETY: the item is lent to this test.
                unsafe { item.write_bytes(0xff, size) };
            }
            for batch in items.chunks(BATCH) {
                assert_eq!(give(keg, batch), Ok(Vec::new()));
            }
            assert!(trim(keg) && trim(keg) && !trim(keg));
            assert_eq!((keg.keg.bytes(), taken(keg.extents)), (0, 0));
        });
    }
}

#[test]
fn the_lowest_item_of_a_batch_comes_last() {
    with_keg(spec(64, 8), 20, |keg| {
        let items = take(keg, 20);
        assert!(items.len() == 20 && items.iter().rev().is_sorted());
    });
}

#[test]
fn a_part_used_slab_serves_before_an_unused_one() {
    with_keg(spec(64, 8), 20, |keg| {
        take(keg, 1);
        grow(keg, 20);
        take(keg, 10);
        assert_eq!((keg.keg.slabs(), keg.keg.unused_slabs()), (2, 1));
    });
}

#[test]
fn another_kegs_items_and_blocks_are_left_to_the_caller() {
    with_keg(spec(64, 8), 1, |keg| {
        let twin = Keg::new();
        let twin = KegRef::new(&twin, keg.spec, keg.extents);
        grow(&twin, 1);
        let block = keg.extents.alloc_metadata::<Turns>(64, 8).unwrap();
        let items = [take(&twin, 1)[0], take(keg, 1)[0], block];
        assert_eq!(give(keg, &items), Ok([0, 2].into()));
        assert_eq!([keg, &twin].map(|keg| keg.keg.lent::<Turns>()), [0, 1]);
    });
}

#[test]
fn a_double_free_and_an_interior_pointer_are_faults() {
    with_keg(spec(64, 8), 2, |keg| {
        let items = take(keg, 2);
        let inside = items[1].map_addr(|address| address.saturating_add(8));
        assert_eq!(give(keg, &[items[0]; 2]), Err(FaultKind::DoubleFree));
        assert_eq!(give(keg, &[inside]), Err(FaultKind::InteriorPointer));
        assert_eq!(keg.keg.lent::<Turns>(), 1);
    });
}

#[test]
fn a_keg_that_keeps_its_slabs_gives_them_up_once_it_is_closed() {
    let spec = Spec {
        keeps_slabs: true,
        ..spec(64, 8)
    };
    with_keg(spec, 1, |keg| {
        give(keg, &take(keg, 1)).unwrap();
        assert!(!trim(keg));
        keg.close();
        assert!(trim(keg));
    });
}

#[test]
fn a_dissolved_slab_leaves_its_live_items_as_blocks_with_their_bytes() {
    with_keg(spec(48, 16), 200, |keg| {
        let (items, singles) = (take(keg, BATCH), Tally::new());
        give(keg, &items[1..BATCH - 1]).unwrap();
        let live = [items[0], items[BATCH - 1]].map(Item::cast::<[u8; 48]>);
        // SAFETY: the two items are lent to this test, and the free ones hold nothing.
        unsafe {
            live.iter().for_each(|item| item.write([7; 48]));
            assert!(keg.dissolve(&singles) && !keg.dissolve(&singles));
            assert_eq!(live.map(|item| item.read()), [[7; 48]; 2]);
        }
        assert_eq!((singles.get(), taken(keg.extents)), (2, 2 * 48));
        let owners = live.map(|item| keg.extents.owner_under_lock::<Turns>(item.addr().get()));
        assert_eq!((keg.keg.slabs(), owners), (0, [Ok(Owner::Block(48)); 2]));
    });
}

#[test]
fn a_slab_whose_items_are_not_whole_quanta_is_not_dissolved() {
    with_keg(spec(24, 8), 2, |keg| {
        take(keg, 1);
        // SAFETY: the free items hold nothing.
        assert!(!unsafe { keg.dissolve(&Tally::new()) });
    });
}
