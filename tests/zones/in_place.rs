//! Building values in their items.

use std::thread;

use umalloc::{AllocError, AllocFlags, Heap, TypedZone, ZoneBox, ZoneConfig, in_place, init};

use crate::rig::{PLAIN, Rig, heap_of};
use crate::support::{Counted, Tally, panic_of};

on_every_heap!(large_values_never_touch_the_stack, zeroed_items_can_be_had);

/// An object of 2 MiB and a little.
struct Large {
    /// A plain value.
    id: u32,
    /// Built element by element, at two levels.
    rows: [[u32; 1 << 17]; 2],
    /// A struct within.
    inner: Inner<String>,
}

/// A part of [`Large`].
struct Inner<T> {
    /// A value with a destructor.
    name: T,
    /// Copied from a template.
    bytes: [u8; 1 << 20],
}

fn large_values_never_touch_the_stack<H: Rig>(heap: H) {
    static TEMPLATE: [u8; 1 << 20] = [0; 1 << 20];
    let build = move || {
        let (zone, id) = (TypedZone::new(heap, "large"), 9);
        let large = in_place!(Large {
            id,
            rows: init::array(|row| init::array(move |column| (row + column) as u32)),
            inner: in_place!(Inner<String> {
                bytes: init::copy_of(&TEMPLATE),
                name: "inner".to_owned(),
            }),
        });
        let large: ZoneBox<Large, H> = zone.alloc_in_place(large, PLAIN).unwrap();
        assert_eq!(
            (large.id, large.rows[1][1000], &*large.inner.name),
            (9, 1001, "inner")
        );
        assert!(large.inner.bytes == TEMPLATE);
    };
    let thread = thread::Builder::new().stack_size(64 << 10).spawn(build);
    thread.unwrap().join().unwrap();
}

fn zeroed_items_can_be_had<H: Rig>(heap: H) {
    let zone = TypedZone::new(heap, "zeroed");
    drop(zone.alloc([u64::MAX; 40]).unwrap());
    // SAFETY: the request zeroes the item, and zeroes are integers.
    let as_it_is = unsafe { init::from_fn::<[u64; 40]>(|_| ()) };
    let zeroed = zone.alloc_in_place(as_it_is, AllocFlags::ZERO).unwrap();
    assert_eq!(*zeroed, [0; 40]);
}

/// A value with parts that count their drops.
struct Parts<'a> {
    /// Written first.
    head: Counted<'a>,
    /// Written second.
    rest: [Counted<'a>; 10],
}

#[test]
fn a_panic_drops_the_finished_parts_and_frees_the_item() {
    static DROPS: Tally = Tally::new();
    let zone: TypedZone<Parts, &Heap> = TypedZone::new(heap_of(1 << 20), "parts");
    let build = |good: usize| {
        let rest = init::array(move |index| {
            assert!(index < good, "the element gives up");
            DROPS.of(1)
        });
        let head = DROPS.of(1);
        zone.alloc_in_place(in_place!(Parts { head, rest }), PLAIN)
    };
    panic_of(|| build(4));
    assert_eq!((DROPS.get(), zone.stats().used), (5, 0));
    let parts = build(10).unwrap();
    assert_eq!((parts.head.0, parts.rest[9].0, DROPS.get()), (1, 1, 5));
    drop(parts);
    assert_eq!(DROPS.get(), 16);
}

#[test]
fn nothing_is_built_without_an_item() {
    let config = ZoneConfig::of::<[u8; 4]>("none").limit(0);
    let zone: TypedZone<[u8; 4], &Heap> = TypedZone::with_config(heap_of(1 << 20), config);
    let built = zone.alloc_in_place(init::array(|_| -> u8 { unreachable!() }), PLAIN);
    assert_eq!(built, Err(AllocError::LimitReached));
}
