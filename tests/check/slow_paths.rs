//! A bad free that reaches a slab or the extents is reported, and changes nothing.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use umalloc::platform::FaultKind;
use umalloc::{AllocFlags, Reclaim, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};

use crate::support::fatal::{fault_of, heap, layout};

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
