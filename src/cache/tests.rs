//! Tests of buckets and depots, over real extents. The items are mere numbers, as a cache allows.

use std::vec::Vec;

use super::{Caches, Depot, Line, Quota, Reach, SlotAt, slot_offset};
use crate::extent::tests::{Arena, PinnedTurns, Turns, on_second_cpu, taken};
use crate::keg::{Item, Place, items_in};
use crate::platform::Platform;
use crate::platform::guard::Port;
use crate::policy::{BACKOFF, BATCH};
use crate::size_class::CLASSES;

/// Runs `test` on caches in ample memory with a named zone's line, and checks them after.
fn with_line<P: Platform>(test: impl FnOnce(&Caches<P>, &Line)) {
    let caches: &Caches<P> = &Caches::<P, [Port; 2]>::new();
    // SAFETY: the arena outlasts the test.
    let _arena = unsafe { Arena::given_to(&caches.extents, 4 << 20) };
    let line = Line {
        slot: CLASSES,
        depot: &Depot::new(),
        weight: 64,
        quota: &Quota::unlimited(),
        dear: false,
    };
    test(caches, &line);
    caches.check_tables().unwrap();
    caches.check(&line, &mut |_| Ok(())).unwrap();
}

/// The item with this `number`.
fn item(number: usize) -> Item {
    Item::new(core::ptr::without_provenance_mut(8 * (number + 1))).unwrap()
}

/// A hit that takes an item without a bit of `mask`.
fn pop<P: Platform>(caches: &Caches<P>, line: &Line, mask: usize) -> Option<Item> {
    // SAFETY: the line is one of these caches'.
    unsafe {
        super::pop::<P>(
            &caches.ports,
            SlotAt::Named(slot_offset(line.slot)),
            |item| item.addr().get() & mask == 0,
        )
    }
}

/// A hit that leaves the item with this `number`.
fn push<P: Platform>(caches: &Caches<P>, line: &Line, number: usize) -> bool {
    // SAFETY: as in `pop`, and nothing reads an item.
    unsafe {
        super::push::<P>(
            &caches.ports,
            SlotAt::Named(slot_offset(line.slot)),
            item(number),
        )
    }
}

/// Fits this CPU's bucket as after a miss that `overflowed` it, and gives its depth.
fn adapt<P: Platform>(caches: &Caches<P>, line: &Line, overflowed: bool) -> usize {
    let mut cache = caches.enter().unwrap();
    cache.adapt(line, overflowed);
    cache.table.depth(line.slot)
}

/// Gives this CPU a full bucket, and returns its depth.
fn stock<P: Platform>(caches: &Caches<P>, line: &Line) -> usize {
    let depth = adapt(caches, line, true);
    assert!(depth > 0 && (0..depth).all(|number| push(caches, line, number)));
    depth
}

/// Takes all items from the depot, in rising order.
fn withdraw<P: Platform>(caches: &Caches<P>, line: &Line) -> Vec<Item> {
    let mut places = std::vec![Place::uninit(); line.depot.len() + 1];
    let count = line.depot.refill::<P>(&caches.extents, &mut places);
    // SAFETY: the depot has written so many.
    let mut items = unsafe { items_in(&places[..count]) }.to_vec();
    items.sort_unstable();
    items
}

#[test]
fn a_bucket_is_a_stack_of_one_cpu() {
    with_line::<Turns>(|caches, line| {
        assert!(!push(caches, line, 0), "a hit makes no bucket");
        let depth = stock(caches, line);
        assert!(!push(caches, line, depth));
        assert_eq!(on_second_cpu(|| pop(caches, line, 0)), None);
        assert_eq!(pop(caches, line, usize::MAX), None);
        let popped = core::iter::from_fn(|| pop(caches, line, 0));
        assert!(popped.eq((0..depth).rev().map(item)));
    });
}

#[test]
fn a_hit_misses_while_the_cache_is_entered() {
    with_line::<Turns>(|caches, line| {
        stock(caches, line);
        let entered = caches.enter().unwrap();
        assert_eq!(pop(caches, line, 0), None);
        drop(entered);
        assert!(pop(caches, line, 0).is_some());
    });
}

#[test]
fn a_bucket_deepens_with_its_items_and_within_its_quota() {
    with_line::<Turns>(|caches, line| {
        let depth = stock(caches, line);
        line.quota.depth.set(depth + 1);
        for overflowed in [true, false, true] {
            assert_eq!(adapt(caches, line, overflowed), depth + 1);
        }
        assert_eq!(caches.census(line).0, depth);
        assert_eq!(pop(caches, line, 0), Some(item(depth - 1)));
    });
}

#[test]
fn a_spill_sends_the_oldest_items_to_the_depot_or_else_to_the_caller() {
    with_line::<Turns>(|caches, line| {
        let depth = stock(caches, line);
        let cache = caches.enter().unwrap();
        let count = cache.transfer(line);
        cache.spill(line, |_| unreachable!("the depot has room"));
        assert_eq!(withdraw(caches, line), Vec::from_iter((0..count).map(item)));
        assert!((depth..depth + count).all(|number| cache.push(line, item(number))));
        line.quota.places.set(depth);
        cache.spill(line, |items| {
            assert_eq!(items, Vec::from_iter((count..2 * count).map(item)));
            items.len()
        });
        assert!(!cache.is_full(line) && line.depot.len() == 0);
    });
}

#[test]
fn a_flush_loses_no_item_and_leaves_no_memory_taken() {
    with_line::<Turns>(|caches, line| {
        let (own, other) = (stock(caches, line), on_second_cpu(|| stock(caches, line)));
        assert!(caches.flush(None, Reach::Own));
        assert_eq!(withdraw(caches, line), Vec::from_iter((0..own).map(item)));
        assert!(caches.flush(None, Reach::Others));
        assert_eq!(withdraw(caches, line), Vec::from_iter((0..other).map(item)));
        assert!(!caches.flush(None, Reach::Others));
        assert_eq!(taken(&caches.extents), 0);
    });
}

#[test]
fn a_pinned_cpu_is_asked_to_flush_and_misses_until_it_has() {
    with_line::<PinnedTurns>(|caches, line| {
        // In a small heap, a pinned CPU's zone may have to rest before it gets a bucket.
        adapt(caches, line, true);
        let depth = stock(caches, line);
        assert!(!on_second_cpu(|| caches.flush(None, Reach::Others)));
        assert!(caches.is_asked() && line.depot.len() == 0);
        assert!(pop(caches, line, 0).is_none() && caches.enter().is_none());
        assert!(caches.flush(None, Reach::Own) && !caches.is_asked());
        assert_eq!(line.depot.len(), depth);
    });
}

#[test]
fn a_strained_heap_takes_a_bucket_away_and_its_zone_rests() {
    with_line::<Turns>(|caches, line| {
        let depth = stock(caches, line);
        caches.extents.strain(4 << 20);
        assert_eq!((adapt(caches, line, true), line.depot.len()), (0, depth));
        let rests = core::iter::repeat_with(|| line.depot.rests());
        assert_eq!(rests.take_while(|&rests| rests).count(), BACKOFF.into());
    });
}

#[test]
fn a_depot_keeps_to_its_capacity_and_knows_what_was_not_needed() {
    with_line::<Turns>(|caches, line| {
        let items = Vec::from_iter((0..4 * BATCH).map(item));
        let mut depot = line.depot.lock::<Turns>(&caches.extents);
        let batch = |nth: usize| &items[nth * BATCH..][..BATCH];
        let deposits = [0, 1, 2].map(|nth| depot.deposit(batch(nth), BATCH + 10, line.quota));
        assert_eq!((deposits, depot.take_surplus()), ([BATCH, 10, 0], 0));
        assert_eq!(depot.withdraw(&mut [Place::uninit(); 15]), 15);
        assert_eq!(depot.deposit(batch(3), BATCH + 10, line.quota), 15);
        assert_eq!(depot.take_surplus(), BATCH - 5);
    });
}
