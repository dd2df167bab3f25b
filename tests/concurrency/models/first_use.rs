//! A zone's record and slot, which its first use publishes.

use umalloc::TypedZone;
use umalloc::platform::Pinned;

use super::{explore, race};

#[test]
fn two_cpus_use_a_zone_first() {
    explore::<Pinned>(1, |heap| {
        let zone = TypedZone::new(heap, "static");
        let take = |value: u64| zone.alloc(value).unwrap();
        let (first, second) = race(heap, || take(1), || take(2));
        assert_eq!((*first, *second, zone.stats().used), (1, 2, 2));
        assert_eq!(heap.zones().filter(|zone| zone.name == "static").count(), 1);
    });
}

#[test]
fn a_zones_first_hit_never_finds_the_items_of_the_last_zone_in_its_slot() {
    explore::<Pinned>(1, |heap| {
        let (old, new) = (TypedZone::new(heap, "old"), TypedZone::new(heap, "new"));
        // The first CPU's bucket now has items.
        drop(Vec::from_iter((0..3).map(|_| old.alloc(0_u8).unwrap())));
        assert!(old.stats().cached > 0);
        let replace = || {
            drop(old);
            new.set_limit(None).unwrap();
        };
        let (item, ()) = race(heap, || new.alloc([1_u64; 20]).unwrap(), replace);
        assert_eq!((*item, new.stats().used), ([1; 20], 1));
        heap.check().unwrap();
    });
}
