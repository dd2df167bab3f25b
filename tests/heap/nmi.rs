//! Requests that land inside the heap: a trap after every instruction, which no mask keeps away.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ptr::NonNull;

use umalloc::platform::{Guard, Hinted, Pinned, Platform};
use umalloc::{AllocFlags, BareHeap, HeapRef, Memory, Reclaim, Zone, ZoneConfig};
use umalloc::{uma_zalloc, uma_zfree};

use crate::support::frames::Ram;
use crate::support::stepper::{Stepped, storm};
use crate::support::{KIB, MIB, heap_of, layout, memory};

/// One CPU with the guard `G`, whose traps are not masked.
struct Unmasked<G>(PhantomData<G>);

// SAFETY: each heap on this platform is used by one thread, whose handlers run to their end.
unsafe impl<G: Guard> Platform for Unmasked<G> {
    type Guard = G;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn cpu() -> Option<usize> {
        Some(0)
    }

    fn relax() {
        Stepped::<G>::relax();
    }
}

/// The sizes that are asked for: of a slab's items, of a class's blocks, and of large ones.
const SIZES: [usize; 3] = [48, 3000, 40 * KIB];

/// Runs `work` while a handler frees blocks and allocates others with `alloc`. Then frees them all.
fn under_fire(
    heap: &dyn GlobalAlloc,
    alloc: &dyn Fn(Layout, AllocFlags) -> Option<NonNull<u8>>,
    work: impl FnOnce(),
    also: &dyn Fn(),
) {
    let take = |nth: usize, flags| {
        let block = alloc(layout(SIZES[nth % 3], 8), flags)?;
        // SAFETY: the block is ours, and is longer than this.
        unsafe { block.cast().write([nth; 4]) };
        Some((block, nth))
    };
    // SAFETY: the block is live, and `take` wrote to it.
    let put = |(block, nth): (NonNull<u8>, usize)| unsafe {
        assert_eq!(block.cast::<[usize; 4]>().read(), [nth; 4]);
        heap.dealloc(block.as_ptr(), layout(SIZES[nth % 3], 8));
    };
    let held: Vec<_> = (0..30).map(|it| take(it, AllocFlags::empty())).collect();
    let (held, traps, refused) = (
        RefCell::new(held),
        Cell::new(0),
        [const { Cell::new(0) }; 2],
    );
    storm(work, &|| {
        let nth = traps.replace(traps.get() + 1);
        // A nested request spins before it is refused, so most traps do nothing.
        if nth % 23 != 0 {
            return;
        }
        let waits = nth % 59 == 0;
        let flags = [AllocFlags::NO_RECLAIM, AllocFlags::WAIT][usize::from(waits)];
        let new = take(nth, flags);
        refused[usize::from(waits)].update(|count| count + usize::from(new.is_none()));
        std::mem::replace(&mut held.borrow_mut()[nth % 29], new).map(put);
        also();
    });
    held.into_inner().into_iter().flatten().for_each(put);
    let refused = refused.map(Cell::into_inner);
    assert!(refused[0] > 10 && refused[1] > 0, "{refused:?}");
    assert!(refused[0] < traps.get() / 23 * 9 / 10);
}

/// Allocates, resizes and frees a block of each size.
fn churn(heap: &dyn GlobalAlloc) {
    for size in SIZES {
        // SAFETY: the layouts are not empty, and each block is freed with its own.
        unsafe {
            let block = heap.realloc(heap.alloc(layout(size, 8)), layout(size, 8), 2 * size);
            heap.dealloc(block, layout(2 * size, 8));
        }
    }
}

/// A handler's step that takes an item of `zone`, or frees the one that it has `kept`.
fn toggle<H: HeapRef>(zone: &Zone<H>, kept: &Cell<Option<NonNull<u8>>>) {
    match kept.take() {
        // SAFETY: the item is the zone's, and is not used again.
        Some(item) => unsafe { uma_zfree(zone, item) },
        None => kept.set(uma_zalloc(zone, AllocFlags::NO_RECLAIM).ok()),
    }
}

fn a_heap_and_a_zone_serve_or_refuse_and_lose_no_free<G: Guard>() {
    let heap = heap_of::<Unmasked<G>>(8 * MIB);
    let config = ZoneConfig::new("event", 100).flags(umalloc::ZoneFlags::NO_BUCKETS);
    let (zone, kept) = (Zone::new(heap, config), Cell::new(None));
    let work = || {
        churn(heap);
        heap.reclaim(Reclaim::DrainCpu);
    };
    let alloc = |layout, flags| heap.try_alloc(layout, flags).ok();
    under_fire(heap, &alloc, work, &|| toggle(&zone, &kept));
    kept.get().inspect(|_| toggle(&zone, &kept));
    assert_eq!((heap.totals().used, heap.check()), (0, Ok(())));
    zone.destroy().unwrap();
}

#[test]
fn hinted() {
    a_heap_and_a_zone_serve_or_refuse_and_lose_no_free::<Hinted>();
}

#[test]
fn pinned() {
    a_heap_and_a_zone_serve_or_refuse_and_lose_no_free::<Pinned>();
}

#[test]
fn so_does_a_heap_that_is_moving_pages() {
    let (ram, heap) = (Ram::new(16 << 20), Memory::<Unmasked<Pinned>, 1>::new());
    // SAFETY: the RAM is ours and outlives the heap, which stays here.
    unsafe { heap.init(0, || [ram.addresses()], &[]) }.unwrap();
    let work = || {
        churn(&heap);
        heap.reclaim(Reclaim::Drain);
        drop(heap.frames().alloc());
    };
    let alloc = |layout, flags| heap.try_alloc(layout, flags).ok();
    under_fire(&heap, &alloc, work, &|| ());
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!((heap.frames().totals().used, heap.check()), (0, Ok(())));
}

#[test]
fn so_does_a_bare_heap() {
    let heap = BareHeap::<Unmasked<Hinted>>::new();
    heap.add_memory(memory(4 * MIB)).unwrap();
    let alloc = |layout, flags| heap.try_alloc(layout, flags).ok();
    under_fire(&heap, &alloc, || (0..3).for_each(|_| churn(&heap)), &|| ());
    assert_eq!(heap.totals().used, 0);
}
