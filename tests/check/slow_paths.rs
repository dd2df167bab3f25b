//! What every build reports: a bad free that repeats the last or reaches the arena, and a free range
//! whose links have been overwritten.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use umalloc::platform::FaultKind;
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use crate::support::fatal::{Heap, fault_of, heap, layout};

/// Too large for a size class.
const LARGE: usize = 50_000;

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
        let fault = fault_of(|| unsafe { heap.dealloc(block, layout(size)) });
        assert_eq!(
            (fault.kind, fault.zone, fault.address),
            (kind, "heap", block.addr())
        );
        assert_eq!(heap.check(), Ok(()));
    }
}

#[test]
fn bad_frees_of_small_blocks_are_reported_when_the_bucket_drains() {
    let mut foreign = 0_u128;
    let foreign = (&raw mut foreign).cast::<u8>();
    let cases: [(&dyn Fn(*mut u8) -> _, _, _, _); 4] = [
        (&|block| block, 64, 2, FaultKind::DoubleFree),
        (
            &|block| block.wrapping_add(8),
            64,
            1,
            FaultKind::InteriorPointer,
        ),
        (&|block| block, 256, 1, FaultKind::WrongSize),
        (&|_| foreign, 64, 1, FaultKind::ForeignPointer),
    ];
    for (spoil, size, times, kind) in cases {
        let heap = heap(1 << 20);
        let blocks = [(); 3000].map(|()| unsafe { heap.alloc(layout(64)) });
        let block = spoil(blocks[2990]);
        let fault = fault_of(|| {
            (0..times).for_each(|_| unsafe { heap.dealloc(block, layout(size)) });
            heap.reclaim(Reclaim::DrainCpu);
        });
        assert_eq!((fault.kind, fault.address), (kind, block.addr()));
    }
}

#[test]
fn a_free_without_a_size_checks_its_pointer() {
    let (heap, foreign) = (heap(1 << 20), 0_u128);
    let fault = fault_of(|| unsafe { heap.free(NonNull::from(&foreign).cast()) });
    assert_eq!(fault.kind, FaultKind::ForeignPointer);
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
fn a_large_block_freed_twice_is_reported_with_or_without_its_size() {
    for sized in [true, false] {
        let (heap, large) = (heap(256 << 20), layout(100_000));
        // SAFETY: the second free is reported, and its thread never goes on.
        let fault = fault_of(|| unsafe {
            let block = heap.alloc(large);
            heap.dealloc(block, large);
            match sized {
                true => heap.dealloc(block, large),
                false => heap.free(std::ptr::NonNull::new(block).unwrap()),
            }
        });
        assert_eq!((fault.kind, heap.check()), (FaultKind::DoubleFree, Ok(())));
    }
}

/// Heaps whose items come from slabs, from rows of blocks, and straight from the free ranges.
const HEAPS: [usize; 3] = [16 << 20, 1 << 20, 8 << 10];

#[test]
fn a_block_freed_twice_in_a_row_is_reported_at_once() {
    for bytes in HEAPS {
        for sized in [true, false] {
            let heap = heap(bytes);
            let [_, block, _] = [(); 3].map(|()| unsafe { heap.alloc(layout(64)) });
            // The second free is on the same thread, and so finds the same bucket.
            let fault = fault_of(|| unsafe {
                heap.dealloc(block, layout(64));
                match sized {
                    true => heap.dealloc(block, layout(64)),
                    false => heap.free(NonNull::new(block).unwrap()),
                }
            });
            assert_eq!(
                (fault.kind, fault.zone, fault.address),
                (FaultKind::DoubleFree, "heap", block.addr())
            );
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
            let fault = fault_of(|| {
                for &item in items[..=earlier].iter().chain([&items[earlier]]) {
                    unsafe { uma_zfree(zone, item) };
                }
            });
            assert_eq!(
                (fault.kind, fault.zone, fault.address),
                (FaultKind::DoubleFree, "twice", items[earlier].addr().get())
            );
            assert_eq!(heap.check(), Ok(()));
        }
    }
}

/// Overwrites each link of a free range in each way, and expects `request` to report it. That gets
/// the heap, in which no other range is free, and the live block before the range.
fn reports_overwritten_links(request: fn(&'static Heap, *mut u8)) {
    for link in 0..2 {
        for leads_into_the_heap in [false, true] {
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
            assert_eq!(
                (fault.kind, fault.address),
                (FaultKind::Corruption, freed.addr())
            );
            // Nothing was written through the link.
            assert_eq!(unsafe { before.cast::<[usize; 2]>().read() }, [0; 2]);
        }
    }
}

#[test]
fn overwritten_links_are_reported_by_a_size_class() {
    reports_overwritten_links(|heap, _| _ = unsafe { heap.alloc(layout(64)) });
}

#[test]
fn overwritten_links_are_reported_by_a_named_zone() {
    reports_overwritten_links(|heap, _| {
        let zone = Zone::new(heap, ZoneConfig::new("unlucky", 64));
        uma_zalloc(&zone, AllocFlags::empty()).unwrap();
    });
}

#[test]
fn overwritten_links_are_reported_by_a_large_request() {
    reports_overwritten_links(|heap, _| _ = unsafe { heap.alloc(layout(LARGE)) });
}

#[test]
fn overwritten_links_are_reported_by_a_free_beside_them() {
    reports_overwritten_links(|heap, before| {
        // The block's start is kept, since the test looks at it afterwards.
        _ = unsafe { heap.realloc(before, layout(LARGE), LARGE - 4096) };
    });
}
