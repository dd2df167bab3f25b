//! Growing from a source, and giving memory back to it.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use umalloc::platform::Portable;
use umalloc::source::{LinkedListSource, Policy, Source, SourceError};
use umalloc::{Heap, HeapOn, Reclaim, RegionError, Totals};

use crate::support::sim::PinnedSim;
use crate::support::{
    Arena, Block, KIB, Lender, MIB, Misdeed, PAGE, Shadow, assert_all_returned, layout,
};

/// A heap over `lender`.
fn heap_over(lender: &Lender) -> HeapOn<PinnedSim, &Lender> {
    HeapOn::with_source(lender)
}

#[test]
fn requests_around_a_page_or_a_chunk_grow_once_and_then_stop() {
    for edge in [PAGE, 16 * KIB, 32 * KIB, 64 * KIB, MIB] {
        for size in [edge - 300, edge - 16, edge - 1, edge, edge + 1, edge + 16] {
            for align in [1, PAGE, 64 * KIB] {
                let lender =
                    Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(16 * KIB, MIB));
                let heap = heap_over(&lender);
                let (mut shadow, mut settled) = (Shadow::new(&heap), 0);
                for round in 0..6 {
                    for _ in 0..3 {
                        let calls = lender.calls();
                        shadow.alloc(size, align).unwrap();
                        assert!(lender.calls() <= calls + 1, "{size} aligned to {align}");
                    }
                    shadow.clear();
                    assert!(
                        round < 2 || lender.calls() == settled,
                        "{size} aligned to {align}"
                    );
                    settled = lender.calls();
                }
            }
        }
    }
}

#[test]
fn chunks_grow_geometrically_within_the_policy() {
    let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(32 * KIB, MIB));
    let heap = heap_over(&lender);
    Shadow::new(&heap).alloc_many(2000, PAGE);
    let asked = lender.accounts().asked.clone();
    assert!(asked.is_sorted() && asked.len() < 20, "{asked:?}");
    assert_eq!((asked[0], asked[asked.len() - 1]), (32 * KIB, MIB));
}

#[test]
fn a_request_gets_its_chunk_whatever_the_bounds() {
    for (min, max) in [(0, 0), (0, 1), (MIB, 0)] {
        let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(min, max));
        let served = Shadow::new(&heap_over(&lender)).alloc(100 * KIB, 8);
        assert!(served.is_some(), "{min} to {max}");
    }
}

#[test]
fn a_source_that_runs_low_is_used_to_its_end() {
    let lender = Lender::new(MIB);
    let served = Shadow::new(&heap_over(&lender)).exhaust(KIB, 8);
    assert!(served > MIB / 10 * 9, "{served}");
}

#[test]
fn a_misaligned_short_or_missing_chunk_is_refused_by_name() {
    for (misdeed, error) in [
        (Misdeed::Misalign(1), SourceError::Misaligned),
        (Misdeed::Misalign(8), SourceError::Misaligned),
        (Misdeed::Shorten(0), SourceError::Short),
        (Misdeed::Shorten(MIB), SourceError::Short),
        (Misdeed::Refuse, SourceError::Exhausted),
    ] {
        let lender = Lender::new(usize::MAX);
        let heap = heap_over(&lender);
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
fn a_longer_chunk_is_used_whole_and_goes_back_as_it_came() {
    let lender = Lender::new(MIB);
    lender.accounts().misdeed = Some(Misdeed::Lengthen(1001));
    let heap = heap_over(&lender);
    heap.add_chunk(100).unwrap();
    assert_eq!(heap.totals().total, 16 * KIB + 1001);
    assert_all_returned(&heap, Totals::default());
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

    let heap = HeapOn::<Portable, _>::with_source(Forgetful(Arena::new(64 * KIB)));
    let mut shadow = Shadow::new(&heap);
    assert!(shadow.exhaust(500, 4) > 48 * KIB);
    assert_eq!(
        heap.add_chunk(1),
        Err(SourceError::Region(RegionError::Overlaps))
    );
}

#[test]
fn a_heap_without_a_source_says_so() {
    assert_eq!(Heap::new().add_chunk(1), Err(SourceError::Exhausted));
}

#[test]
fn a_source_that_allocates_from_its_heap_is_served_or_refused() {
    /// Wants a page table and a log line for every call.
    struct Mapper(Lender);

    static HEAP: LazyLock<HeapOn<PinnedSim, Mapper>> =
        LazyLock::new(|| HeapOn::with_source(Mapper(Lender::new(usize::MAX))));
    static DEPTH: AtomicUsize = AtomicUsize::new(0);
    static SERVED: Mutex<Vec<bool>> = Mutex::new(Vec::new());

    /// Uses the heap from inside its source.
    fn allocate() {
        assert_eq!(DEPTH.fetch_add(1, Relaxed), 0, "the source was re-entered");
        let mut shadow = Shadow::new(&*HEAP);
        let served = [shadow.alloc(PAGE, PAGE), shadow.alloc(80, 1)];
        SERVED
            .lock()
            .unwrap()
            .extend(served.map(|block| block.is_some()));
        assert_eq!(shadow.alloc(64 * MIB, 8), None);
        assert_eq!(HEAP.add_chunk(1), Err(SourceError::Nested));
        shadow.clear();
        HEAP.reclaim(Reclaim::DrainCpu);
        DEPTH.fetch_sub(1, Relaxed);
    }

    // SAFETY: the chunks are the lender's.
    unsafe impl Source for Mapper {
        fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
            allocate();
            self.0.acquire(layout)
        }

        unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
            allocate();
            // SAFETY: the contract is the same.
            unsafe { self.0.release(chunk, layout) }
        }
    }

    let mut shadow = Shadow::new(&*HEAP);
    for size in [360, 100 * KIB, 24, MIB] {
        shadow.alloc_many(5, size);
    }
    shadow.clear();
    // The source's own blocks may keep a chunk from one reclaim to the next.
    HEAP.reclaim(Reclaim::DrainCpu);
    assert_all_returned(&*HEAP, Totals::default());
    let served = SERVED.lock().unwrap();
    assert!(served.contains(&true) && served.contains(&false));
}

#[test]
fn only_wholly_free_chunks_go_back() {
    let lender = Lender::with_policy(usize::MAX, Policy::new().chunk_sizes(64 * KIB, 64 * KIB));
    let heap = heap_over(&lender);
    let mut shadow = Shadow::new(&heap);
    shadow.alloc_many(3000, 360);
    let kept = shadow.take(1500);
    shadow.clear();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(lender.lent(), 64 * KIB);
    kept.free(&heap);
    assert_all_returned(&heap, Totals::default());
    assert_eq!(lender.lent(), 0);
}

#[test]
fn freed_memory_is_reused_before_more_is_borrowed() {
    let lender = Lender::new(usize::MAX);
    let heap = heap_over(&lender);
    Shadow::new(&heap).alloc_many(2 * MIB / 256, 256);
    let calls = lender.calls();
    for size in [96, 1024, 3072, 8192] {
        Shadow::new(&heap).alloc_many(3 * MIB / 2 / size, size);
    }
    assert_eq!(lender.calls(), calls);
}

#[test]
fn dropping_a_heap_gives_back_all_but_the_chunks_of_live_blocks() {
    let lender = Lender::new(usize::MAX);
    let heap = heap_over(&lender);
    Shadow::new(&heap).alloc_many(3000, 360);
    drop(heap);
    assert_eq!(lender.lent(), 0);

    let heap = heap_over(&lender);
    Block::new(&heap, layout(8, 8), false).unwrap();
    drop(heap);
    assert_eq!(lender.lent(), 16 * KIB);
}

#[test]
fn a_policy_can_release_at_once_and_discard() {
    let policy = Policy::new()
        .chunk_sizes(MIB, MIB)
        .releases_after(2 * MIB)
        .discards();
    let lender = Lender::with_policy(usize::MAX, policy);
    let heap = heap_over(&lender);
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
    let heap = HeapOn::<Portable, LinkedListSource>::with_source(LinkedListSource::new());
    let mut shadow = Shadow::new(&heap);
    assert_eq!(shadow.alloc(8, 8), None);
    let memory = vec![MaybeUninit::new(7); 100 * KIB].leak();
    // SAFETY: the lender is set up and used, not replaced.
    let own = unsafe {
        heap.source().with(|list| {
            list.init_from_slice(memory);
            list.allocate_first_fit(layout(1000, 8))
        })
    };
    let free = heap.source().free_bytes();
    for size in [64, 1024, 16] {
        let served = shadow.exhaust(size, 8);
        assert!(served > 75 * KIB, "{served} bytes in blocks of {size}");
        shadow.clear();
    }
    assert!(!heap.contains(own.unwrap().as_ptr()));
    // The small chunks go back, to make way for one large one.
    shadow.alloc_many(1, 80 * KIB);
    shadow.clear();
    assert_all_returned(&heap, Totals::default());
    assert_eq!(heap.source().free_bytes(), free);
}
