//! `BareHeap`, the heap without caches.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use allocator_api2::alloc::Allocator;
use umalloc::platform::{FaultKind, Platform, Portable};
use umalloc::source::{Policy, Source};
use umalloc::{AllocError, AllocFlags, BareHeap, Cause, Reclaim, ShrinkError, StaticMemory};

use crate::support::fatal::fault_of;
use crate::support::sim::{self, HintedSim};
use crate::support::{Arena, Block, KIB, Lender, MIB, PAGE, any_size, layout, memory, serves};

/// A heap over `bytes` of dirty memory, with its arena.
fn heap_of<P: Platform>(bytes: usize) -> (Arena, BareHeap<P>) {
    let (arena, heap) = (Arena::new(bytes), BareHeap::new());
    // SAFETY: the arena is the heap's alone, and is kept for as long.
    unsafe { heap.add_region(arena.at(0), bytes) }.unwrap();
    (arena, heap)
}

/// Makes random requests with checked contents, tells `refused` of each refusal with the live
/// blocks, and frees everything. Returns how many were refused.
fn churn<P: Platform, S: Source>(
    heap: &BareHeap<P, S>,
    (seed, steps): (u64, usize),
    refused: impl Fn(Layout, &[Block]),
) -> usize {
    let (mut rng, mut live, mut refusals) =
        (fastrand::Rng::with_seed(seed), Vec::<Block>::new(), 0);
    for _ in 0..steps {
        let size = any_size(&mut rng, 14);
        let (index, choice) = (rng.usize(..live.len().max(1)), rng.u8(..8));
        let refusal = match choice {
            0 if !live.is_empty() => {
                live.swap_remove(index).free(heap);
                None
            }
            1 if !live.is_empty() => {
                // SAFETY: the block is live, and is given up.
                unsafe { heap.free(live.swap_remove(index).into_raw()) };
                None
            }
            2..=4 if !live.is_empty() => {
                let old = live[index].layout;
                let resized = live[index].resize(heap, size);
                assert!(resized || size > old.size(), "shrinking failed");
                (!resized).then(|| layout(size, old.align()))
            }
            _ => {
                let request = layout(size, 1 << rng.u32(..11));
                let block = Block::new(heap, request, rng.bool());
                block
                    .map(|block| live.push(block))
                    .is_none()
                    .then_some(request)
            }
        };
        if let Some(request) = refusal {
            refused(request, &live);
            refusals += 1;
        }
    }
    live.into_iter().for_each(|block| block.free(heap));
    refusals
}

#[test]
fn a_request_is_refused_only_if_no_gap_between_live_blocks_holds_it() {
    let (_arena, heap) = heap_of::<Portable>(128 * KIB);
    let before = heap.totals();
    let whole = Block::new(&heap, layout(before.largest_free, 1), false).unwrap();
    let (first, limit) = (whole.address(), whole.address() + before.free);
    whole.free(&heap);
    let refusals = churn(&heap, (1, 10_000), |request, live| {
        let extent = |it: &Block| {
            (
                it.address(),
                it.address() + it.layout.size().next_multiple_of(16),
            )
        };
        let mut blocks: Vec<_> = live.iter().map(extent).collect();
        assert_eq!(
            heap.totals().used,
            blocks.iter().map(|it| it.1 - it.0).sum()
        );
        blocks.extend([(first, first), (limit, limit)]);
        blocks.sort_unstable();
        let fits = |pair: &[(usize, usize)]| {
            pair[0].1.next_multiple_of(request.align()) + request.size() <= pair[1].0
        };
        assert!(!blocks.windows(2).any(fits), "{request:?} fits");
        assert_ne!(heap.diagnose(request).cause, Cause::Available);
    });
    assert!(refusals > 100);
    assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
}

#[test]
fn threads_and_interrupt_handlers_share_it() {
    let (_arena, heap) = heap_of::<HintedSim>(256 * KIB);
    let (before, handled) = (heap.totals(), AtomicUsize::new(0));
    thread::scope(|scope| {
        for seed in 0..3 {
            let (heap, handled) = (&heap, &handled);
            scope.spawn(move || {
                let mut handler =
                    || _ = handled.fetch_add(serves(heap, 48).into(), Ordering::Relaxed);
                sim::with_handler(&mut handler, true, || {
                    _ = churn(heap, (seed, 2000), |_, _| {})
                });
            });
        }
    });
    assert!(handled.into_inner() > 1000);
    assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
}

#[test]
fn a_block_that_cannot_move_slides_down() {
    let (_arena, heap) = heap_of::<Portable>(64 * KIB);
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
    for policy in [
        Policy::new(),
        Policy::new().discards(),
        Policy::new().releases_after(PAGE),
    ] {
        let lender = Lender::with_policy(512 * KIB, policy);
        let heap = BareHeap::<HintedSim, _>::with_source(&lender);
        assert!(
            heap.try_alloc(layout(1, 1), AllocFlags::NO_RECLAIM)
                .is_err()
        );
        assert_eq!(lender.calls(), 0);
        churn(&heap, (2, 4000), |request, _| {
            assert_eq!(heap.diagnose(request).cause, Cause::SourceRefused);
        });
        heap.reclaim(Reclaim::Drain);
        assert_eq!((lender.lent(), heap.check()), (0, Ok(())));

        assert!(serves(&heap, 100 * KIB));
        heap.tick();
        assert_eq!(
            lender.lent() == 0,
            policy == Policy::new().releases_after(PAGE)
        );
        heap.tick();
        assert_eq!(lender.lent(), 0);
        heap.add_chunk(PAGE).unwrap();
        drop(heap);
        assert_eq!(lender.lent(), 0);
    }
}

#[test]
fn a_region_grows_shrinks_and_goes() {
    let (arena, heap) = (Arena::new(MIB), BareHeap::<Portable>::new());
    // SAFETY: the arena is the heap's alone, and its pointer is valid for all of it.
    unsafe {
        heap.add_region(arena.at(0), PAGE).unwrap();
        heap.extend(arena.at(PAGE), MIB - PAGE).unwrap();
    }
    let block = Block::new(&heap, layout(900 * KIB, 8), true).unwrap();
    assert!(heap.contains(block.start.as_ptr()) && !heap.contains(&arena));
    assert_eq!(
        heap.picture().free_ranges(..),
        (1, heap.totals().free as u64)
    );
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
    static HEAP: BareHeap = BareHeap::with_memory(&MEMORY);
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let count = |_| {
        CALLS.fetch_add(1, Ordering::Relaxed);
        assert!(!serves(&HEAP, MIB));
    };
    HEAP.on_low_memory(count).unwrap();
    HEAP.on_low_memory(|need| HEAP.add_memory(memory(2 * need.size())).unwrap())
        .unwrap();
    HEAP.on_low_memory(count).unwrap();
    assert!(serves(&HEAP, KIB) && CALLS.load(Ordering::Relaxed) == 0);
    assert!(serves(&HEAP, 10 * KIB) && CALLS.load(Ordering::Relaxed) == 1);
}

#[test]
fn flags_and_extreme_layouts_are_honoured() {
    let (_arena, heap) = heap_of::<HintedSim>(16 * KIB);
    let most = isize::MAX as usize;
    for request in [
        layout(most, 1),
        layout(1, most / 2 + 1),
        layout(16 * KIB, 8),
    ] {
        assert_eq!(
            heap.try_alloc(request, AllocFlags::WAIT),
            Err(AllocError::OutOfMemory)
        );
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
    let (_arena, heap) = heap_of::<HintedSim>(16 * KIB);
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
        let faults = unsafe {
            [
                fault_of(|| heap.dealloc(pointer, layout(size, 8))),
                fault_of(|| _ = heap.realloc(pointer, layout(size, 8), 16)),
            ]
        };
        assert_eq!(
            faults.map(|it| (it.kind, it.address)),
            [(kind, pointer.addr()); 2]
        );
    }
    assert_eq!((heap.totals(), heap.check()), (before, Ok(())));
}

#[test]
fn it_is_an_allocator_for_collections() {
    let (_arena, heap) = heap_of::<Portable>(64 * KIB);
    let mut numbers = allocator_api2::vec::Vec::new_in(&heap);
    (0..10_000_u32).for_each(|number| {
        numbers.try_reserve_exact(1).unwrap();
        numbers.push(number);
    });
    assert!(numbers.iter().copied().eq(0..10_000) && heap.contains(numbers.as_ptr()));
    drop(numbers);
    assert_eq!(
        (
            heap.allocate(layout(0, 8)).unwrap().len(),
            heap.totals().used
        ),
        (0, 0)
    );
    assert_eq!(heap.allocate(layout(17, 8)).unwrap().len(), 32);
}
