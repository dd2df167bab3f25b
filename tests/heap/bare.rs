//! `BareHeap`, the heap without caches.

use std::alloc::{GlobalAlloc, Layout};

use allocator_api2::alloc::Allocator;
use fastrand::Rng;
use umalloc::platform::FaultKind;
use umalloc::source::{Policy, Source};
use umalloc::{AllocError, AllocFlags, BareHeap, Cause, Reclaim, ShrinkError, StaticMemory};

use crate::support::fatal::fault_of;
use crate::support::sim::{self, HintedSim};
use crate::support::{
    Arena, Block, KIB, Lender, MIB, PAGE, any_size, count_call, hook_calls, layout, memory,
    on_threads, serves,
};

/// A heap over `bytes` of dirty memory.
fn heap_of(bytes: usize) -> BareHeap<HintedSim> {
    let heap = BareHeap::new();
    heap.add_memory(memory(bytes)).unwrap();
    heap
}

/// Makes random requests with checked contents, tells `refused` of each refusal with the live
/// blocks, and frees everything.
fn churn(
    heap: &BareHeap<HintedSim, impl Source>,
    (seed, steps): (u64, usize),
    mut refused: impl FnMut(Layout, &[Block]),
) {
    let (mut rng, mut live) = (Rng::with_seed(seed), Vec::<Block>::new());
    for _ in 0..steps {
        let (size, index) = (any_size(&mut rng, 14), rng.usize(..live.len().max(1)));
        match rng.u8(..8) {
            0 if !live.is_empty() => live.swap_remove(index).free(heap),
            // SAFETY: the block is live, and is given up.
            1 if !live.is_empty() => unsafe { heap.free(live.swap_remove(index).into_raw()) },
            2..=4 if !live.is_empty() => {
                let old = live[index].layout;
                if !live[index].resize(heap, size) {
                    assert!(size > old.size(), "shrinking failed");
                    refused(layout(size, old.align()), &live);
                }
            }
            _ => {
                let request = layout(size, 1 << rng.u32(..11));
                match Block::new(heap, request, rng.bool()) {
                    Some(block) => live.push(block),
                    None => refused(request, &live),
                }
            }
        }
    }
    live.into_iter().for_each(|block| block.free(heap));
}

#[test]
fn a_request_is_refused_only_if_no_gap_between_live_blocks_holds_it() {
    let heap = heap_of(128 * KIB);
    let (before, mut refusals) = (heap.totals(), 0);
    let whole = Block::new(&heap, layout(before.largest_free, 1), false).unwrap();
    let (first, limit) = (whole.address(), whole.address() + before.free);
    whole.free(&heap);
    churn(&heap, (1, 10_000), |request, live| {
        let len = |block: &Block| block.layout.size().next_multiple_of(16);
        assert_eq!(heap.totals().used, live.iter().map(len).sum());
        let blocks = live.iter().map(|it| (it.address(), it.address() + len(it)));
        let mut walls = Vec::from_iter(blocks.chain([(first, first), (limit, limit)]));
        walls.sort_unstable();
        for pair in walls.windows(2) {
            let end = pair[0].1.next_multiple_of(request.align()) + request.size();
            assert!(end > pair[1].0, "{request:?} fits");
        }
        assert_ne!(heap.diagnose(request).cause, Cause::Available);
        refusals += 1;
    });
    assert!(refusals > 100);
    assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
}

#[test]
fn threads_and_interrupt_handlers_share_it() {
    let heap = heap_of(256 * KIB);
    let before = heap.totals();
    on_threads(3, &|seed| {
        let work = || churn(&heap, (seed as u64, 2000), |_, _| {});
        let mut served = 0;
        let mut handler = || served += usize::from(serves(&heap, 48));
        sim::with_handler(&mut handler, true, work);
        assert!(served > 300);
    });
    assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
}

#[test]
fn a_block_that_cannot_move_slides_down() {
    let heap = heap_of(64 * KIB);
    let sizes = [7 * KIB, 51 * KIB];
    let [low, mut high] = sizes.map(|size| Block::new(&heap, layout(size, 64), false).unwrap());
    let start = low.address();
    low.free(&heap);
    assert!(high.resize(&heap, 60 * KIB));
    assert_eq!((high.address(), heap.totals().used), (start, 60 * KIB));
    assert_eq!(heap.check(), Ok(()));
}

#[test]
fn chunks_are_borrowed_and_all_go_back() {
    let eager = Policy::new().releases_after(PAGE);
    for policy in [Policy::new(), Policy::new().discards(), eager] {
        let lender = Lender::with_policy(512 * KIB, policy);
        let heap = BareHeap::with_source(&lender);
        let refused = heap.try_alloc(layout(1, 1), AllocFlags::NO_RECLAIM);
        assert!(refused.is_err() && lender.calls() == 0);
        churn(&heap, (2, 4000), |request, _| {
            assert_eq!(heap.diagnose(request).cause, Cause::SourceRefused);
        });
        heap.reclaim(Reclaim::Drain);
        assert_eq!((lender.lent(), heap.check()), (0, Ok(())));

        assert!(serves(&heap, 100 * KIB));
        heap.tick();
        assert_eq!(lender.lent() == 0, policy == eager);
        heap.tick();
        assert_eq!(lender.lent(), 0);
        heap.add_chunk(PAGE).unwrap();
        drop(heap);
        assert_eq!(lender.lent(), 0);
    }
}

#[test]
fn a_region_grows_shrinks_and_goes() {
    let (arena, heap) = (Arena::new(MIB), BareHeap::<HintedSim>::new());
    // SAFETY: the arena is the heap's alone, and its pointer is valid for all of it.
    unsafe {
        heap.add_region(arena.at(0), PAGE).unwrap();
        heap.extend(arena.at(PAGE), MIB - PAGE).unwrap();
    }
    let block = Block::new(&heap, layout(900 * KIB, 8), true).unwrap();
    assert!(heap.contains(block.start.as_ptr()) && !heap.contains(&arena));
    let free = heap.totals().free as u64;
    assert_eq!(heap.picture().free_ranges(..), (1, free));
    assert!(heap.picture().to_string().contains("# used       900 KiB"));
    let in_use = ShrinkError::InUse { bytes: 900 * KIB };
    assert_eq!(heap.remove_region(arena.at(0)), Err(in_use));
    block.free(&heap);
    assert_eq!(heap.shrink_region(arena.at(MIB), MIB / 2), Ok(()));
    assert_eq!(heap.remove_region(arena.at(0)), Ok(MIB / 2));
    assert!(!serves(&heap, 1));
}

#[test]
fn hooks_run_in_order_until_the_request_is_served() {
    static MEMORY: StaticMemory<PAGE> = StaticMemory::new();
    static HEAP: BareHeap<HintedSim> = BareHeap::with_memory(&MEMORY);
    let useless = |need| {
        count_call(need);
        assert!(!serves(&HEAP, MIB));
    };
    let adding = |need: Layout| HEAP.add_memory(memory(2 * need.size())).unwrap();
    for hook in [useless, adding, useless] {
        HEAP.on_low_memory(hook).unwrap();
    }
    assert!(serves(&HEAP, KIB) && hook_calls() == 0);
    assert!(serves(&HEAP, 10 * KIB) && hook_calls() == 1);
}

#[test]
fn flags_and_extreme_layouts_are_honoured() {
    let heap = heap_of(16 * KIB);
    let most = isize::MAX as usize;
    for (size, align) in [(most, 1), (1, most / 2 + 1), (16 * KIB, 8)] {
        let refused = heap.try_alloc(layout(size, align), AllocFlags::WAIT);
        assert_eq!(refused, Err(AllocError::OutOfMemory));
    }
    let empty = heap.try_alloc(layout(0, 1), AllocFlags::ZERO).unwrap();
    // SAFETY: the block is live until it is freed, and a refused resize leaves it so.
    unsafe {
        assert_eq!(heap.usable_size(empty), 16);
        assert!(heap.realloc(empty.as_ptr(), layout(16, 1), most).is_null());
        heap.free(empty);
    }
    let _half = Block::new(&heap, layout(8 * KIB, 8), false).unwrap();
    let fault = fault_of(|| _ = heap.try_alloc(layout(8 * KIB, 8), AllocFlags::WAIT));
    assert_eq!(fault.kind, FaultKind::CannotWait);
}

#[test]
fn a_bad_free_is_reported_and_changes_nothing() {
    let heap = heap_of(16 * KIB);
    let [gone, live] = [(); 2].map(|()| Block::new(&heap, layout(64, 8), false).unwrap());
    let (freed, start, mut foreign) = (gone.start.as_ptr(), live.start.as_ptr(), 0);
    gone.free(&heap);
    let before = heap.totals();
    for (pointer, size, kind) in [
        (freed, 64, FaultKind::DoubleFree),
        (start.wrapping_add(16), 48, FaultKind::InteriorPointer),
        (start, 32, FaultKind::WrongSize),
        (&raw mut foreign, 64, FaultKind::ForeignPointer),
    ] {
        // SAFETY: not sound in general, but this heap checks a block before it touches it.
        let freeing = fault_of(|| unsafe { heap.dealloc(pointer, layout(size, 8)) });
        // SAFETY: as above.
        let resizing = fault_of(|| _ = unsafe { heap.realloc(pointer, layout(size, 8), 16) });
        assert_eq!((freeing.kind, freeing.address), (kind, pointer.addr()));
        assert_eq!((resizing.kind, resizing.address), (kind, pointer.addr()));
    }
    assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
}

#[test]
fn it_is_an_allocator_for_collections() {
    let heap = heap_of(64 * KIB);
    let mut numbers = allocator_api2::vec::Vec::new_in(&heap);
    (0..10_000_u32).for_each(|number| {
        numbers.try_reserve_exact(1).unwrap();
        numbers.push(number);
    });
    assert!(numbers.iter().copied().eq(0..10_000) && heap.contains(numbers.as_ptr()));
    drop(numbers);
    assert!(heap.allocate(layout(0, 8)).unwrap().is_empty());
    assert_eq!(heap.totals().used, 0);
    assert_eq!(heap.allocate(layout(17, 8)).unwrap().len(), 32);
}
