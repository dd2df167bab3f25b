//! A heap or a zone whose source is a frame allocator, wired by hand.

use std::alloc::Layout;
use std::cell::Cell;
use std::iter;

use umalloc::frames::{FrameConfig, Request};

use umalloc::source::{Source, SourceError};
use umalloc::{Cause, Reclaim, TypedZone, ZoneConfig};

use super::{burst, reachable};
use crate::support::frames::{FRAME, FRAME_SIZES, GIB, MIB, Rig};
use crate::support::sim::HintedSim;
use crate::support::{Block, Borrowing, count_call, fill, heap_of, hook_calls, layout};

/// A heap on frames.
type FramedHeap<'a> = Borrowing<'a, HintedSim>;

/// Frames of `bytes` and a heap on them, for this test's hooks to find in [`WIRED`].
fn wire(bytes: u64) -> (&'static Rig<HintedSim>, &'static FramedHeap<'static>) {
    let rig = &*Box::leak(Box::new(Rig::mapped(GIB..GIB + bytes)));
    let heap = &*Box::leak(Box::new(FramedHeap::with_source(&**rig)));
    WIRED.set(Some(heap));
    (rig, heap)
}

thread_local!(static WIRED: Cell<Option<&'static FramedHeap<'static>>> = const { Cell::new(None) });

/// Allocates blocks until `heap` refuses, writes them, frees them, and returns their bytes.
fn fill_and_empty(heap: &FramedHeap, layout: Layout) -> u64 {
    let blocks = Vec::from_iter(iter::from_fn(|| Block::new(heap, layout, false)));
    assert_eq!(heap.check(), Ok(()));
    blocks.into_iter().map(|block| block.free(heap)).count() as u64 * layout.size() as u64
}

#[test]
fn a_heap_takes_all_mapped_frames_and_gives_them_back() {
    for (start, len, limit) in [
        // Only the first 16 MiB are mapped.
        (GIB, 20 * MIB, GIB + 16 * MIB),
        // A 32-bit pointer cannot hold these addresses. The second lie across a multiple of 4 GiB.
        (32 * GIB, 16 * MIB, u64::MAX),
        (8 * GIB - 4 * MIB, 16 * MIB, u64::MAX),
    ] {
        for size in FRAME_SIZES {
            let config = FrameConfig::new().frame_size(size);
            let rig = Rig::<HintedSim>::backed(config, start..start + 16 * MIB, limit);
            rig.add(&[start..start + len], &[]).unwrap();
            let heap = FramedHeap::with_source(&*rig);
            assert!(fill_and_empty(&heap, layout(1000, 8)) > 14 * MIB);
            assert!(fill_and_empty(&heap, layout(3 << 20, 1 << 16)) >= 12 * MIB);
            heap.reclaim(Reclaim::DrainCpu);
            assert_eq!(rig.used(), 0);
        }
    }
}

#[test]
fn a_shortage_of_frames_makes_the_heap_give_pages_back() {
    let (rig, heap) = wire(64 * MIB);
    burst(heap);
    assert!(rig.alloc_run(Request::bytes(60 * MIB)).is_err());
    rig.on_shortage(|_| WIRED.get().unwrap().reclaim(Reclaim::Drain));
    assert_eq!(reachable(rig), 100);
    // The heap's own shortage does not come round to it through the hook.
    let filled = fill_and_empty(heap, layout(3000, 8));
    assert!(filled > 56 * MIB, "{filled}");
}

#[test]
fn a_watermarks_hook_may_grow_the_heap_that_crossed_it() {
    let (rig, heap) = wire(8 * MIB);
    rig.set_watermarks(2048, u64::MAX, |mark| {
        count_call(mark);
        assert!(Block::new(WIRED.get().unwrap(), layout(1 << 20, 8), false).is_some());
    });
    assert!(fill_and_empty(heap, layout(200, 8)) > 5 * MIB);
    assert_eq!(hook_calls(), 1);
}

#[test]
fn a_zone_has_its_items_in_frames() {
    let (rig, heap) = (wire(4 * MIB).0, heap_of::<HintedSim>(1 << 20));
    let config = ZoneConfig::of::<[u64; 40]>("framed").source(&**rig);
    let zone = TypedZone::with_config(heap, config);
    let items = Vec::from_iter((0..1000).map(|n| zone.alloc([n; 40]).unwrap()));
    let ram = rig.ram.as_ref().unwrap().addresses();
    for item in items {
        assert!(ram.contains(&(item.as_ptr().addr() as u64)));
    }
    zone.destroy().unwrap();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_chunk_is_never_unmapped_null_or_misaligned() {
    let rig = Rig::<HintedSim>::new(&[0..4096]);
    assert_eq!(rig.acquire(layout(4096, 16)), None);
    // SAFETY: the one frame is frame 0, which an identity map never uses.
    unsafe { rig.set_direct_map(0, u64::MAX) }.unwrap();
    assert_eq!((rig.acquire(layout(4096, 16)), rig.used()), (None, 0));

    let askew = Rig::<HintedSim>::mapped(8192..MIB);
    assert_eq!(askew.acquire(layout(4096, 16384)), None);
    let chunk = askew.acquire(layout(4096, 8192)).unwrap();
    assert!(chunk.addr().get().is_multiple_of(8192));
}

#[test]
fn a_diagnosis_names_what_the_frames_lack() {
    let (rig, heap) = wire(MIB);
    let refusal = |size| {
        assert!(fill(heap, layout(size, 8)).is_empty());
        let diagnosis = heap.diagnose(layout(size, 8));
        assert_eq!(diagnosis.cause, Cause::SourceRefused);
        diagnosis.refusal.unwrap()
    };
    let frames = rig.take_all();
    assert_eq!(refusal(64), SourceError::OutOfFrames);
    let odd = frames.iter().filter(|&address| address / FRAME % 2 == 1);
    odd.for_each(|&address| rig.put(address, 1).unwrap());
    assert_eq!(refusal(5000), SourceError::Fragmented);
}
