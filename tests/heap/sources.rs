//! Sources, good and bad, and giving memory back to them.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use umalloc::platform::Portable;
use umalloc::source::{LinkedListSource, Policy, Source, SourceError};
use umalloc::{Heap, Reclaim, RegionError};

use crate::support::sim::PinnedSim;
use crate::support::{
    Arena, Block, Borrowing, KIB, Lender, MIB, Misdeed, Shadow, assert_all_comes_back, layout,
    serves,
};

#[test]
fn a_source_is_used_to_its_end_whatever_the_bounds_on_its_chunks() {
    for (min, max) in [(0, 0), (0, 1), (MIB, 0)] {
        let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(min, max));
        let heap = lender.heap::<PinnedSim>();
        assert!(serves(&heap, 100 * KIB), "{min} to {max}");
    }
    let served = Shadow::new(&Lender::new(MIB).heap::<PinnedSim>()).exhaust(KIB, 8);
    assert!(served > MIB / 10 * 9, "{served}");
}

#[test]
fn a_misaligned_short_or_missing_chunk_is_refused_by_name() {
    assert_eq!(Heap::new().add_chunk(1), Err(SourceError::Exhausted));
    for (misdeed, error) in [
        (Misdeed::Misalign(1), SourceError::Misaligned),
        (Misdeed::Misalign(8), SourceError::Misaligned),
        (Misdeed::Shorten(0), SourceError::Short),
        (Misdeed::Shorten(MIB), SourceError::Short),
        (Misdeed::Refuse, SourceError::Exhausted),
    ] {
        let lender = Lender::new(usize::MAX);
        let heap = lender.heap::<PinnedSim>();
        let mut shadow = Shadow::new(&heap);
        lender.accounts().misdeed = Some(misdeed);
        assert_eq!((shadow.alloc(MIB, 8), lender.lent()), (None, 0));
        lender.accounts().misdeed = None;
        shadow.alloc_many(10, 360);
        let lent = lender.lent();
        lender.accounts().misdeed = Some(misdeed);
        assert_eq!(heap.add_chunk(MIB), Err(error));
        assert_eq!(lender.lent(), lent, "{misdeed:?} was not given back");
        lender.accounts().misdeed = None;
        shadow.alloc_many(1, MIB);
    }
}

#[test]
fn a_zeroed_block_has_no_word_of_the_free_range_that_it_filled() {
    let lender = Lender::with_policy(4 * MIB, Policy::new().zeroed());
    let heap = lender.heap::<Portable>();
    heap.add_chunk(MIB).unwrap();
    let whole = layout(heap.totals().largest_free, 8);
    // This checks every byte.
    Block::new(&heap, whole, true).unwrap().free(&heap);
    assert_eq!(lender.calls(), 1);
}

#[test]
fn a_longer_chunk_is_used_whole_and_goes_back_as_it_came() {
    let lender = Lender::new(MIB);
    lender.accounts().misdeed = Some(Misdeed::Lengthen(1001));
    let heap = lender.heap::<PinnedSim>();
    heap.add_chunk(100).unwrap();
    assert_eq!(heap.totals().total, 16 * KIB + 1001);
    assert_all_comes_back(&heap);
}

#[test]
fn a_chunk_that_the_heap_already_has_is_refused_and_harms_nothing() {
    /// Lends one arena again and again.
    struct Forgetful(Arena);

    // SAFETY: it breaks the contract, in a way that the heap promises to notice.
    unsafe impl Source for Forgetful {
        fn acquire(&self, _layout: Layout) -> Option<NonNull<[u8]>> {
            NonNull::new(std::ptr::slice_from_raw_parts_mut(self.0.at(0), 64 * KIB))
        }

        unsafe fn release(&self, _chunk: NonNull<[u8]>, _layout: Layout) {}
    }

    let source = Forgetful(Arena::new(64 * KIB));
    let heap = Borrowing::<Portable>::with_source(&source);
    let mut shadow = Shadow::new(&heap);
    assert!(shadow.exhaust(500, 4) > 48 * KIB);
    let overlaps = SourceError::Region(RegionError::Overlaps);
    assert_eq!(heap.add_chunk(1), Err(overlaps));
}

#[test]
fn only_wholly_free_chunks_go_back() {
    let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(64 * KIB, 64 * KIB));
    let heap = lender.heap::<PinnedSim>();
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(3000, 360);
    let kept = shadow.take(1500);
    shadow.clear();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(lender.lent(), 64 * KIB);
    kept.free(&heap);
    assert_all_comes_back(&heap);
    assert_eq!(lender.lent(), 0);
}

#[test]
fn dropping_a_heap_gives_back_all_but_the_chunks_of_live_blocks() {
    let lender = Lender::new(usize::MAX);
    Shadow::new(&lender.heap::<PinnedSim>()).alloc_many(3000, 360);
    assert_eq!(lender.lent(), 0);
    Block::new(&lender.heap::<PinnedSim>(), layout(8, 8), false).unwrap();
    assert_eq!(lender.lent(), 16 * KIB);
}

#[test]
fn a_policy_can_release_at_once_and_discard() {
    let policy = Policy::new().chunk_sizes(MIB, MIB).discards();
    let lender = Lender::with_policy(usize::MAX, policy.releases_after(2 * MIB));
    let heap = lender.heap::<PinnedSim>();
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(1, 100);
    Shadow::new(&heap).alloc_many(1, 2 * MIB);
    assert_eq!(lender.lent(), MIB);
    assert_eq!(lender.accounts().discarded, 0);
    heap.reclaim(Reclaim::Drain);
    assert!(lender.accounts().discarded > MIB / 10 * 9);
}

#[test]
fn a_linked_list_heap_lends_chunks_and_stays_usable() {
    let source: LinkedListSource = LinkedListSource::new();
    let heap = Borrowing::<Portable>::with_source(&source);
    let mut shadow = Shadow::new(&heap);
    assert_eq!(shadow.alloc(8, 8), None);
    let memory = vec![MaybeUninit::new(7); 100 * KIB].leak();
    // SAFETY: the lender is set up and used, not replaced.
    let own = unsafe {
        source.with(|list| {
            list.init_from_slice(memory);
            list.allocate_first_fit(layout(1000, 8))
        })
    };
    let free = source.free_bytes();
    for size in [64, 1024, 16] {
        let served = shadow.exhaust(size, 8);
        assert!(served > 75 * KIB, "{served} bytes in blocks of {size}");
        shadow.clear();
    }
    assert!(!heap.contains(own.unwrap().as_ptr()));
    // The small chunks go back, to make way for one large one.
    shadow.alloc_many(1, 80 * KIB);
    shadow.clear();
    assert_all_comes_back(&heap);
    assert_eq!(source.free_bytes(), free);
}
