//! Requests that must not fail while the memory for them exists.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use umalloc::platform::Portable;
use umalloc::source::{Policy, Source};
use umalloc::{
    AllocFlags, Heap, HeapOn, Hooks, Reclaim, StaticMemory, Zone, ZoneConfig, uma_zalloc,
};

use crate::support::{Lender, serves};

#[test]
fn caches_give_up_the_chunks_that_a_larger_one_needs() {
    let heap = HeapOn::<Portable, _>::with_source(Lender::new(1 << 20));
    heap.add_chunk(500 << 10).unwrap();
    assert!(serves(&heap, 64));
    assert!(heap.totals().cached > 0);
    assert!(serves(&heap, 900 << 10));
}

#[test]
fn a_heap_serves_requests_while_its_source_discards() {
    /// Lends one chunk, and allocates while it discards, as an interrupt handler might.
    struct Discarder;

    static LENDER: std::sync::LazyLock<Lender> = std::sync::LazyLock::new(|| Lender::new(5 << 20));
    static HEAP: HeapOn<Portable, Discarder> = HeapOn::with_source(Discarder);
    static REQUEST: AtomicUsize = AtomicUsize::new(0);
    static DISCARDED: AtomicUsize = AtomicUsize::new(0);
    static REFUSED: AtomicUsize = AtomicUsize::new(0);

    // SAFETY: the chunks are the lender's.
    unsafe impl Source for Discarder {
        fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
            LENDER.acquire(layout)
        }

        unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
            // SAFETY: the contract is the same.
            unsafe { LENDER.release(chunk, layout) }
        }

        fn policy(&self) -> Policy {
            Policy::new().discards()
        }

        unsafe fn discard(&self, unused: NonNull<[u8]>) {
            // SAFETY: nobody is using this memory.
            unsafe { unused.cast::<u8>().write_bytes(0xdd, unused.len()) };
            DISCARDED.fetch_add(unused.len(), Relaxed);
            let size = REQUEST.load(Relaxed);
            REFUSED.fetch_add(usize::from(size > 0 && !serves(&HEAP, size)), Relaxed);
        }
    }

    HEAP.add_chunk(4 << 20).unwrap();
    // SAFETY: the layout is not empty. The block stays, and keeps the chunk on loan.
    assert!(!unsafe { HEAP.alloc(Layout::new::<u64>()) }.is_null());
    HEAP.reclaim(Reclaim::DrainCpu);
    let (free, discarded) = (HEAP.totals().free, DISCARDED.load(Relaxed));
    assert!(discarded <= free && discarded > free - (80 << 10));

    REQUEST.store(1 << 20, Relaxed);
    HEAP.reclaim(Reclaim::DrainCpu);
    assert!(DISCARDED.load(Relaxed) > discarded);
    assert_eq!(REFUSED.load(Relaxed), 0);
    assert_eq!(HEAP.totals().free, free);
}

#[test]
fn a_reclaim_under_way_leaves_a_new_reserve() {
    /// Sets a reserve in the middle of a reclaim, as another CPU might.
    #[derive(Clone)]
    struct Reserver;

    static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    static ZONE: Zone<&Heap, Reserver> =
        Zone::with_hooks(&HEAP, ZoneConfig::new("reserved", 256), Reserver);
    static RESERVED: AtomicBool = AtomicBool::new(false);

    impl Hooks for Reserver {
        unsafe fn fini(&self, _item: NonNull<u8>) {
            if !RESERVED.swap(true, Relaxed) {
                ZONE.reserve(50).unwrap();
            }
        }
    }

    ZONE.prealloc(200).unwrap();
    ZONE.reclaim(Reclaim::Drain);
    assert!(RESERVED.load(Relaxed));
    for _ in 0..50 {
        uma_zalloc(&ZONE, AllocFlags::USE_RESERVE | AllocFlags::NO_GROW).unwrap();
    }
}
