//! What every build reports: a bad free that repeats the last or reaches the arena, and a free range
//! whose links have been overwritten.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;
use std::sync::mpsc;
use std::thread;

use umalloc::platform::{FaultKind, Platform};
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use crate::support::fatal::{Heap, fault_of, heap, layout};
use crate::support::sim;
use crate::support::zones::PLAIN;
use crate::support::{MIB, heap_of, on_both_guards, serves};

/// Too large for a size class.
const LARGE: usize = 50_000;

/// Asserts that `misuse` is reported as `kind`, in `zone` and at `block`.
#[track_caller]
fn assert_reported(kind: FaultKind, zone: &str, block: *mut u8, misuse: impl FnOnce()) {
    let fault = fault_of(misuse);
    assert_eq!((fault.kind, fault.zone), (kind, zone));
    assert_eq!(fault.address, block.addr());
}

#[test]
fn bad_frees_of_large_blocks_are_reported_at_once() {
    let heap = heap(1 << 20);
    let [freed, live] = [(); 2].map(|()| unsafe { heap.alloc(layout(LARGE)) });
    unsafe { heap.dealloc(freed, layout(LARGE)) };
    let mut foreign = 0_u128;
    for (block, size, kind) in [
        (freed, LARGE, FaultKind::DoubleFree),
        (live.wrapping_add(64), LARGE, FaultKind::InteriorPointer),
        (live, 2 * LARGE, FaultKind::WrongSize),
        ((&raw mut foreign).cast(), LARGE, FaultKind::ForeignPointer),
    ] {
        let free = || unsafe { heap.dealloc(block, layout(size)) };
        assert_reported(kind, "heap", block, free);
        assert_eq!(heap.check(), Ok(()));
    }
    let without_a_size = fault_of(|| unsafe { heap.free(NonNull::from(&foreign).cast()) });
    assert_eq!(without_a_size.kind, FaultKind::ForeignPointer);
}

#[test]
fn bad_frees_of_small_blocks_are_reported_when_the_bucket_drains() {
    let mut foreign = 0_u128;
    for (offset, size, times, kind) in [
        (Some(0), 64, 2, FaultKind::DoubleFree),
        (Some(8), 64, 1, FaultKind::InteriorPointer),
        (Some(0), 256, 1, FaultKind::WrongSize),
        (None, 64, 1, FaultKind::ForeignPointer),
    ] {
        let heap = heap(1 << 20);
        let blocks = [(); 3000].map(|()| unsafe { heap.alloc(layout(64)) });
        let block = offset.map_or((&raw mut foreign).cast(), |it| {
            blocks[2990].wrapping_add(it)
        });
        let fault = fault_of(|| {
            (0..times).for_each(|_| unsafe { heap.dealloc(block, layout(size)) });
            heap.reclaim(Reclaim::DrainCpu);
        });
        assert_eq!((fault.kind, fault.address), (kind, block.addr()));
    }
}

#[test]
fn a_slab_knows_its_zone() {
    let heap = heap(16 << 20);
    let [one, other] = ["one", "other"]
        .map(|name| Zone::new(heap, ZoneConfig::new(name, 96).flags(ZoneFlags::NO_BUCKETS)));
    uma_zalloc(&other, AllocFlags::empty()).unwrap();
    // A zone gets slabs once it is large.
    let [.., item] = [(); 1000].map(|()| uma_zalloc(&one, AllocFlags::empty()).unwrap());
    assert!(one.stats().slabs > 0);
    let fault = fault_of(|| unsafe { uma_zfree(&other, item) });
    assert_eq!((fault.kind, fault.zone), (FaultKind::WrongZone, "other"));
    unsafe { uma_zfree(&one, item) };
    let fault = fault_of(|| unsafe { uma_zfree(&one, item) });
    assert_eq!((fault.kind, fault.zone), (FaultKind::DoubleFree, "one"));
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn a_repeated_free_is_reported_where_a_zone_sets_items_aside() {
    let kept = ZoneFlags::NEVER_FREE | ZoneFlags::NO_BUCKETS;
    for (flags, reserve) in [(ZoneFlags::empty(), 1), (ZoneFlags::empty(), 2), (kept, 0)] {
        let zone = Zone::new(heap(1 << 20), ZoneConfig::new("aside", 64).flags(flags));
        zone.reserve(reserve).unwrap();
        zone.prealloc(2 - reserve).unwrap();
        let from_stock = AllocFlags::USE_RESERVE | AllocFlags::NO_GROW;
        let [item, _] = [(); 2].map(|()| uma_zalloc(&zone, from_stock).unwrap());
        let free = || unsafe { uma_zfree(&zone, item) };
        free();
        assert_reported(FaultKind::DoubleFree, "aside", item.as_ptr(), free);
    }
    let (zone, mut foreign) = (ZoneConfig::new("aside", 64).flags(kept), 0_u128);
    let (zone, foreign) = (
        Zone::new(heap(1 << 20), zone),
        NonNull::from(&mut foreign).cast(),
    );
    uma_zalloc(&zone, AllocFlags::empty()).unwrap();
    let free = || unsafe { uma_zfree(&zone, foreign) };
    assert_reported(FaultKind::ForeignPointer, "aside", foreign.as_ptr(), free);
}

/// Heaps whose items come from slabs, from rows of blocks, and straight from the free ranges.
const HEAPS: [usize; 3] = [16 << 20, 1 << 20, 8 << 10];

#[test]
fn a_block_freed_twice_in_a_row_is_reported_at_once() {
    for (bytes, size) in HEAPS
        .map(|it| (it, 64))
        .into_iter()
        .chain([(256 << 20, 100_000)])
    {
        for sized in [true, false] {
            let heap = heap(bytes);
            let [_, block, _] = [(); 3].map(|()| unsafe { heap.alloc(layout(size)) });
            // The second free is on the same thread, and so finds the same bucket.
            assert_reported(FaultKind::DoubleFree, "heap", block, || unsafe {
                heap.dealloc(block, layout(size));
                match sized {
                    true => heap.dealloc(block, layout(size)),
                    false => heap.free(NonNull::new(block).unwrap()),
                }
            });
            assert_eq!(heap.check(), Ok(()));
        }
    }
}

#[test]
fn an_item_freed_twice_in_a_row_is_reported_at_once() {
    for bytes in HEAPS {
        // However full its bucket is, the first free leaves the item the newest.
        for earlier in 0..20 {
            let heap = heap(bytes);
            let zone = Box::leak(Box::new(Zone::new(heap, ZoneConfig::new("twice", 64))));
            let items = [(); 21].map(|()| uma_zalloc(zone, AllocFlags::empty()).unwrap());
            let item = items[earlier].as_ptr();
            assert_reported(FaultKind::DoubleFree, "twice", item, || {
                for &item in items[..=earlier].iter().chain([&items[earlier]]) {
                    unsafe { uma_zfree(zone, item) };
                }
            });
            assert_eq!(heap.check(), Ok(()));
        }
    }
}

#[test]
fn overwritten_links_are_reported_before_anything_is_written_through_them() {
    // Each gets the heap, in which no other range is free, and the live block before the range.
    let requests: [fn(&'static Heap, *mut u8); 4] = [
        |heap, _| _ = unsafe { heap.alloc(layout(64)) },
        |heap, _| _ = unsafe { heap.alloc(layout(LARGE)) },
        |heap, _| _ = uma_zalloc(&Zone::new(heap, ZoneConfig::new("unlucky", 64)), PLAIN),
        // A free beside the range, which keeps the block's start for the test to look at.
        |heap, before| _ = unsafe { heap.realloc(before, layout(LARGE), LARGE - 4096) },
    ];
    for request in requests {
        for (link, leads_into_the_heap) in [(0, false), (0, true), (1, false), (1, true)] {
            let heap = heap(1 << 20);
            let [before, freed] = [(); 2].map(|()| unsafe { heap.alloc_zeroed(layout(LARGE)) });
            assert!(!unsafe { heap.alloc(layout(heap.totals().free)) }.is_null());
            unsafe { heap.dealloc(freed, layout(LARGE)) };
            let junk = match leads_into_the_heap {
                true => before.addr(),
                false => usize::from_ne_bytes([0x5a; size_of::<usize>()]),
            };
            unsafe { freed.cast::<usize>().add(link).write(junk) };
            let fault = fault_of(|| request(heap, before));
            assert_eq!(fault.kind, FaultKind::Corruption);
            assert_eq!(fault.address, freed.addr());
            assert_eq!(unsafe { before.cast::<[usize; 2]>().read() }, [0; 2]);
        }
    }
}

fn the_fatal_hook_may_allocate<P: Platform>() {
    let (sender, receiver) = mpsc::channel();
    // The thread halts in the hook, so it is never joined.
    thread::spawn(move || {
        let heap = heap_of::<P>(MIB);
        sim::on_fatal(move |fault| {
            let is_usable = sim::holds_nothing() && serves(heap, 80) && serves(heap, LARGE);
            sender.send((fault.kind, is_usable)).unwrap();
        });
        let block = unsafe { heap.alloc(layout(LARGE)) };
        (0..2).for_each(|_| unsafe { heap.dealloc(block, layout(LARGE)) });
    });
    assert_eq!(receiver.recv(), Ok((FaultKind::DoubleFree, true)));
}

on_both_guards!(the_fatal_hook_may_allocate);
