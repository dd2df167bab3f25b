//! Rare meetings of two features: shrunk items with sizes, and hooks with sparse slabs.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;

use umalloc::Heap;

use crate::support::{MIB, layout};

/// Allocates blocks of `layout` until one is refused.
fn exhaust(heap: &Heap, layout: Layout) -> Vec<NonNull<u8>> {
    // SAFETY: no layout here is empty.
    std::iter::from_fn(|| NonNull::new(unsafe { heap.alloc(layout) })).collect()
}

#[cfg(not(feature = "debug"))]
#[test]
fn a_block_that_once_shrank_may_be_resized_from_its_usable_size() {
    let heap = Heap::new();
    heap.add_memory(vec![0; 8 * MIB].leak()).unwrap();
    let (large, small) = (layout(72, 8), layout(64, 8));
    let spare = layout(5 * MIB, 8);
    // SAFETY: each block is freed or resized once, with a size that its owner may use.
    unsafe {
        let room = heap.alloc(spare);
        let items = exhaust(&heap, large);
        exhaust(&heap, small);
        let item = *items[items.len() / 2..]
            .iter()
            .find(|item| item.addr().get() % 64 == 0)
            .unwrap();
        assert_eq!(heap.realloc(item.as_ptr(), large, 64), item.as_ptr());
        heap.dealloc(room, spare);
        // The class gets a bucket again, which then takes the item.
        (0..1000).for_each(|_| heap.dealloc(heap.alloc(small), small));
        heap.dealloc(item.as_ptr(), small);

        let block = NonNull::new(heap.alloc(layout(64, 64))).unwrap();
        let grown = heap.realloc(block.as_ptr(), layout(heap.usable_size(block), 64), 128);
        assert!(heap.usable_size(NonNull::new(grown).unwrap()) >= 128);
    }
}

#[test]
fn what_a_low_memory_hook_frees_in_slabs_serves_other_sizes() {
    static HEAP: Heap = Heap::new();
    thread_local! {
        static SPARE: RefCell<Vec<NonNull<u8>>> = const { RefCell::new(Vec::new()) };
    }
    HEAP.add_memory(vec![0; 4 * MIB].leak()).unwrap();
    let items = exhaust(&HEAP, layout(600, 8));
    exhaust(&HEAP, layout(256, 8));
    let in_slabs = &items[items.len() / 2..][..1000];
    SPARE.set(in_slabs.iter().copied().step_by(2).collect());
    HEAP.on_low_memory(|_| {
        for item in SPARE.take() {
            // SAFETY: the block has this layout, and is not used again.
            unsafe { HEAP.dealloc(item.as_ptr(), layout(600, 8)) };
        }
    })
    .unwrap();
    assert!(exhaust(&HEAP, layout(256, 8)).len() >= 500);
}

#[test]
fn a_large_preallocation_runs_no_hook_while_the_source_has_memory() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use umalloc::platform::Portable;
    use umalloc::source::Policy;
    use umalloc::{HeapOn, Zone, ZoneConfig};

    use crate::support::{KIB, Lender};

    static HOOKED: AtomicUsize = AtomicUsize::new(0);
    let lender = Lender::with_policy(64 * MIB, Policy::new().chunk_sizes(16 * KIB, 16 * KIB));
    let heap = HeapOn::<Portable, _>::with_source(&lender);
    heap.on_low_memory(|_| _ = HOOKED.fetch_add(1, Relaxed))
        .unwrap();
    let zone = Zone::new(&heap, ZoneConfig::new("many", 1000));
    zone.prealloc(4000).unwrap();
    assert_eq!(HOOKED.load(Relaxed), 0);
}
