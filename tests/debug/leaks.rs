//! Listing live items.

use std::alloc::GlobalAlloc;

use umalloc::{AllocFlags, Zone, ZoneConfig, uma_zalloc, uma_zfree};

use crate::HEAP;
use crate::support::fatal::{heap, layout};

#[test]
fn the_difference_between_two_moments_is_what_was_left_behind() {
    let heap = heap(1 << 20);
    let sockets = Zone::new(heap, ZoneConfig::new("socket", 360));
    let socket = || uma_zalloc(&sockets, AllocFlags::empty()).unwrap();
    let (_old, before) = (socket(), heap.moment());
    let [leaked, freed, _] = [socket(), socket(), socket()];
    unsafe { uma_zfree(&sockets, freed) };
    let _blocks = [5, 70_000].map(|size| unsafe { heap.alloc(layout(size)) });
    let (after, _new) = (heap.moment(), socket());

    let first = heap
        .live_items(before..)
        .min_by_key(|item| item.allocated)
        .unwrap();
    assert_eq!(
        (first.zone, first.address, first.size, first.allocated),
        ("socket", leaked.addr().get(), 360, before)
    );
    let counts = [
        heap.live_items(..),
        heap.live_items(..before),
        heap.live_items(after..before),
    ];
    assert_eq!(counts.map(Iterator::count), [6, 1, 0]);
    assert_eq!(
        heap.live_items(before..after).to_string(),
        "ZONE                 LIVE      BYTES\n\
         heap                    2      70005\n\
         socket                  2        720\n"
    );
}

#[test]
fn a_listing_of_the_global_heap_may_be_collected_in_it() {
    let before = HEAP.moment();
    let leaked = Box::leak(Box::new([0_u8; 1234])).as_ptr().addr();
    let listed: Vec<_> = HEAP.live_items(before..).map(Box::new).collect();
    assert!(
        listed
            .iter()
            .any(|item| (item.address, item.size) == (leaked, 1234))
    );
}
