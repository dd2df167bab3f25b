//! The allocator as the source of a heap and of a zone.

use std::alloc::{GlobalAlloc, Layout};
use std::iter;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use umalloc::frames::{FrameConfig, Frames, Request};
use umalloc::platform::Portable;
use umalloc::source::Source;
use umalloc::{Heap, HeapOn, Reclaim, TypedZone, ZoneConfig};

use crate::maps::SIZES;
use crate::support::frames::{CPUS, GIB, MIB, Rig};
use crate::support::layout;

/// A heap on frames.
type FramedHeap<'a> = HeapOn<Portable, &'a Frames<Portable, CPUS>>;

/// Allocates blocks until `heap` refuses, writes them, frees them, and returns their bytes.
fn fill_and_empty(heap: &FramedHeap, layout: Layout) -> u64 {
    // SAFETY: the layout is not empty, and each block is freed once.
    unsafe {
        let next = || Some(heap.alloc(layout)).filter(|block| !block.is_null());
        let blocks: Vec<_> = iter::from_fn(next).collect();
        for &block in &blocks {
            assert!(block.addr().is_multiple_of(layout.align()));
            block.write_bytes(0xee, layout.size());
        }
        assert_eq!(heap.check(), Ok(()));
        blocks.iter().for_each(|&block| heap.dealloc(block, layout));
        (blocks.len() * layout.size()) as u64
    }
}

#[test]
fn a_heap_takes_all_mapped_frames_and_gives_them_back() {
    for size in SIZES {
        let config = FrameConfig::new().frame_size(size);
        let rig = Rig::<Portable>::backed(config, GIB..GIB + 16 * MIB, GIB + 16 * MIB);
        rig.add(&[GIB..GIB + 20 * MIB], &[]).unwrap();
        let heap = FramedHeap::with_source(&rig);
        assert!(fill_and_empty(&heap, layout(1000, 8)) > 14 * MIB);
        assert!(fill_and_empty(&heap, layout(3 << 20, 1 << 16)) >= 12 * MIB);
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(rig.used(), 0);
    }
}

#[test]
fn chunks_go_back_to_frames_whose_addresses_a_pointer_cannot_hold() {
    // The second range lies across a multiple of 4 GiB.
    for start in [32 * GIB, 8 * GIB - 4 * MIB] {
        let rig = Rig::<Portable>::mapped(start..start + 8 * MIB);
        let heap = FramedHeap::with_source(&rig);
        assert!(fill_and_empty(&heap, layout(1000, 8)) > 6 * MIB);
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(rig.used(), 0);
    }
}

#[test]
fn a_shortage_of_frames_makes_the_heap_give_chunks_back() {
    static RIG: LazyLock<Rig<Portable>> = LazyLock::new(|| Rig::mapped(GIB..GIB + 8 * MIB));
    static HEAP: LazyLock<FramedHeap> = LazyLock::new(|| HeapOn::with_source(&**RIG));

    let most = Request::bytes(7 * MIB);
    fill_and_empty(&HEAP, layout(200, 8));
    assert!(RIG.alloc_run(most).is_err());
    RIG.on_shortage(|_| HEAP.reclaim(Reclaim::DrainCpu));
    drop(RIG.alloc_run(most).unwrap());
    // The heap's own shortage does not come round to it through the hook.
    assert!(fill_and_empty(&HEAP, layout(200, 8)) > 6 * MIB);
}

#[test]
fn a_watermarks_hook_may_grow_the_heap_that_crossed_it() {
    static RIG: LazyLock<Rig<Portable>> = LazyLock::new(|| Rig::mapped(GIB..GIB + 8 * MIB));
    static HEAP: LazyLock<FramedHeap> = LazyLock::new(|| HeapOn::with_source(&**RIG));
    static CALLS: AtomicUsize = AtomicUsize::new(0);

    RIG.set_watermarks(2048, u64::MAX, |_| {
        CALLS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the layout is not empty.
        assert!(!unsafe { HEAP.alloc(layout(1 << 20, 8)) }.is_null());
    });
    assert!(fill_and_empty(&HEAP, layout(200, 8)) > 5 * MIB);
    assert_eq!(CALLS.load(Ordering::Relaxed), 1);
}

#[test]
fn a_zone_has_its_items_in_frames() {
    static RIG: LazyLock<Rig<Portable>> = LazyLock::new(|| Rig::mapped(0..4 * MIB));

    let heap = Heap::new();
    heap.add_memory(vec![0; 1 << 20].leak()).unwrap();
    let config = ZoneConfig::of::<[u64; 40]>("framed").source(&**RIG);
    let zone = TypedZone::with_config(&heap, config);
    let items: Vec<_> = (0..1000).map(|n| zone.alloc([n; 40]).unwrap()).collect();
    let ram = RIG.ram.as_ref().unwrap().addresses();
    assert!(
        items
            .iter()
            .all(|item| ram.contains(&(item.as_ptr().addr() as u64)))
    );
    drop(items);
    zone.destroy().unwrap();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(RIG.used(), 0);
}

#[test]
fn a_chunk_is_never_unmapped_null_or_misaligned() {
    let rig = Rig::<Portable>::new(&[0..4096]);
    assert_eq!(rig.acquire(layout(4096, 16)), None);
    // SAFETY: the one frame is frame 0, which an identity map never uses.
    unsafe { rig.set_direct_map(0, u64::MAX) }.unwrap();
    assert_eq!((rig.acquire(layout(4096, 16)), rig.used()), (None, 0));

    let askew = Rig::<Portable>::mapped(8192..MIB);
    assert_eq!(askew.acquire(layout(4096, 16384)), None);
    let chunk = askew.acquire(layout(4096, 8192)).unwrap();
    assert!(chunk.addr().get().is_multiple_of(8192));
}
