//! Why a request failed: each cause, and the figures.

use std::alloc::Layout;

use umalloc::platform::{Platform, Portable};
use umalloc::source::{Source, SourceError};
use umalloc::{AllocFlags, Cause, Diagnosis, Heap, HeapOn, Reclaim, TypedZone};

use crate::support::sim::{HintedSim, PinnedSim, on_cpu};
use crate::support::{Arena, Block, KIB, Lender, MIB, Misdeed, PAGE, Shadow, layout};

/// The diagnosis of `request`, which the heap must refuse. It must change nothing, and its figures
/// must be those of the heap's other reports.
#[track_caller]
fn refused<P: Platform, S: Source>(heap: &HeapOn<P, S>, request: Layout) -> Diagnosis {
    assert!(heap.try_alloc(request, AllocFlags::empty()).is_err());
    let before = heap.totals();
    let diagnosis = heap.diagnose(request);
    assert_eq!(heap.totals(), before);
    assert_eq!((diagnosis.total, diagnosis.layout), (before.total, request));
    assert_eq!(diagnosis.free, before.free);
    assert_eq!(diagnosis.cached + diagnosis.out_of_reach, before.cached);
    assert!(diagnosis.complete && diagnosis.longest_free >= Some(before.largest_free));
    diagnosis
}

#[test]
fn a_full_heap_is_out_of_memory_and_names_its_largest_zones() {
    let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
    let inodes = TypedZone::<[u8; 600], _>::new(&heap, "inode");
    let _inodes: Vec<_> = (0..600).map(|_| inodes.alloc([0; 600]).unwrap()).collect();
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(1, 100 * KIB);
    for (count, size) in [(10, 16), (50, PAGE), (100, 48), (400, 256), (40, 512)] {
        shadow.alloc_many(count, size);
    }
    let diagnosis = refused(&heap, layout(500 * KIB + 1, 8));
    assert_eq!(diagnosis.cause, Cause::OutOfMemory);
    assert_eq!(diagnosis.needed, 500 * KIB + 16);
    assert_eq!(diagnosis.in_large_blocks, 100 * KIB);

    let mut zones = Vec::from_iter(heap.zones().map(|it| (it.bytes, it.name, it.size)));
    zones.sort_by(|a, b| b.cmp(a));
    let named = diagnosis.largest_zones();
    let named: Vec<_> = named.map(|it| (it.bytes, it.name, it.size)).collect();
    assert_eq!(named, zones[..4]);
    let text = diagnosis.to_string();
    assert!(text.starts_with("umalloc: 512001 bytes aligned to 8: too little memory is free\n"));
    assert!(text.contains(&format!("{} in zone inode, of 600-byte", zones[0].0)));
}

#[test]
fn short_holes_are_fragmentation_until_two_of_them_join() {
    let (_arena, heap) = Arena::with_heap::<Portable>(MIB);
    let mut shadow = Shadow::new(&heap);
    shadow.exhaust(40 * KIB, 8);
    let blocks = shadow.addresses();
    shadow.free_where(|block| blocks[..10].iter().step_by(2).any(|&it| it == block));
    let request = layout(50 * KIB, 8);
    let diagnosis = refused(&heap, request);
    assert_eq!(diagnosis.cause, Cause::Fragmented);
    assert_eq!(diagnosis.longest_free, Some(40 * KIB));

    shadow.free_where(|block| block == blocks[1]);
    assert_eq!(heap.diagnose(request).cause, Cause::Available);
}

#[test]
fn a_range_that_is_long_enough_may_lack_the_alignment() {
    let (arena, heap) = (Arena::new(2 * MIB), Heap::new());
    // The region lies between two multiples of the alignment.
    let start = arena.at(0).align_offset(MIB) + PAGE;
    arena.give(&heap, start..start + MIB / 2).unwrap();
    assert_eq!(refused(&heap, layout(PAGE, MIB)).cause, Cause::Alignment);
    assert_eq!(heap.diagnose(layout(PAGE, PAGE)).cause, Cause::Available);
}

/// Leaves items of 256 bytes in the cache of CPU 1.
fn cache_on_another_cpu<P: Platform>(heap: &HeapOn<P>) {
    for _ in 0..20 {
        on_cpu(Some(1), || Shadow::new(heap).alloc_many(40, 256));
    }
    assert!(heap.totals().cached > 0);
}

#[test]
fn a_pinned_cpus_cache_is_out_of_reach() {
    let (_arena, heap) = Arena::with_heap::<PinnedSim>(4 * MIB);
    cache_on_another_cpu(&heap);
    let mut shadow = Shadow::new(&heap);
    shadow.fill_up();
    for size in [256, 320] {
        let diagnosis = refused(&heap, layout(size, 8));
        assert_eq!(diagnosis.cause, Cause::OutOfReach, "{diagnosis}");
        assert!(diagnosis.out_of_reach >= size);
    }
    assert_eq!(refused(&heap, layout(MIB, 8)).cause, Cause::OutOfMemory);
    let on_its_own_cpu = on_cpu(Some(1), || heap.diagnose(layout(256, 8)));
    assert_eq!(on_its_own_cpu.cause, Cause::Available);

    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(heap.diagnose(layout(256, 8)).out_of_reach, 0);
    assert!(shadow.alloc(256, 8).is_some());
}

#[test]
fn caches_within_reach_have_only_not_been_reclaimed() {
    let (_arena, heap) = Arena::with_heap::<HintedSim>(4 * MIB);
    cache_on_another_cpu(&heap);
    let request = layout(heap.totals().free + 16, 8);
    assert!(heap.try_alloc(request, AllocFlags::NO_RECLAIM).is_err());
    let diagnosis = heap.diagnose(request);
    assert_eq!(diagnosis.cause, Cause::NotReclaimed);
    assert_eq!(diagnosis.out_of_reach, 0);
    Block::new(&heap, request, false).unwrap().free(&heap);
}

#[test]
fn a_source_is_blamed_for_its_latest_answer_and_is_not_called() {
    let lender = Lender::new(MIB);
    let heap = lender.heap::<Portable>();
    let request = layout(100 * KIB, 8);
    assert_eq!(heap.diagnose(request).cause, Cause::NotReclaimed);
    assert_eq!(lender.calls(), 0);

    let diagnosis = refused(&heap, layout(2 * MIB, 8));
    let exhausted = (Cause::SourceRefused, Some(SourceError::Exhausted));
    assert_eq!((diagnosis.cause, diagnosis.refusal), exhausted);
    let text = diagnosis.to_string();
    assert!(text.ends_with("the source has no chunk that large"));
    for (misdeed, error) in [
        (Misdeed::Misalign(8), SourceError::Misaligned),
        (Misdeed::Shorten(PAGE), SourceError::Short),
    ] {
        lender.accounts().misdeed = Some(misdeed);
        assert_eq!(refused(&heap, request).refusal, Some(error));
    }
    lender.accounts().misdeed = None;
    let endless = layout(isize::MAX as usize, 1);
    assert_eq!(refused(&heap, endless).refusal, Some(SourceError::TooLarge));

    heap.add_chunk(PAGE).unwrap();
    assert_eq!(heap.diagnose(request).refusal, None);
}
