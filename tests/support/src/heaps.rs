//! Heaps for tests, and checks of their accounts.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use umalloc::platform::Platform;
use umalloc::source::{NoSource, Source};
use umalloc::{Heap, HeapOn, Reclaim, Totals, ZoneStats};

use crate::sim::HintedSim;
use crate::{Arena, Reach, Shadow, layout};

/// Dirty memory that lives for ever.
pub fn memory(bytes: usize) -> &'static mut [u8] {
    vec![0xa5; bytes].leak()
}

/// A heap of `bytes` that lives for ever.
pub fn heap_of<P: Platform>(bytes: usize) -> &'static HeapOn<P> {
    let heap = Box::leak(Box::new(HeapOn::new()));
    // Zeroed by the system, so that only the pages that a test touches cost anything.
    heap.add_memory(vec![0_u8; bytes].leak()).unwrap();
    heap
}

/// The same over dirty memory, so that nothing can lean on zeroes.
pub fn dirty_heap_of<P: Platform>(bytes: usize) -> &'static HeapOn<P> {
    let heap = Box::leak(Box::new(HeapOn::new()));
    heap.add_memory(memory(bytes)).unwrap();
    heap
}

/// Runs `test` on a new heap of `bytes`, and checks that it gives all its memory back.
pub fn with_heap(bytes: usize, test: impl FnOnce(&Heap)) {
    let mut memory = Vec::<u8>::with_capacity(bytes);
    let heap = Heap::new();
    // SAFETY: nothing else uses the memory, and it outlives the heap.
    unsafe { heap.add_region(memory.as_mut_ptr(), bytes) }.unwrap();
    test(&heap);
    heap.check().unwrap();
    heap.reclaim(Reclaim::Drain);
    assert_eq!(heap.totals().used, 0, "memory was not given back");
}

/// Whether `heap` can serve `size` bytes just now.
pub fn serves(heap: &(impl GlobalAlloc + ?Sized), size: usize) -> bool {
    let layout = layout(size.max(1), 8);
    // SAFETY: the layout is not empty, and the block is freed with it.
    unsafe {
        let block = NonNull::new(heap.alloc(layout));
        block.map(|block| heap.dealloc(block.as_ptr(), layout))
    }
    .is_some()
}

/// Blocks of `layout`, until `heap` refuses. They are not written to.
pub fn fill(heap: &(impl GlobalAlloc + ?Sized), layout: Layout) -> Vec<*mut u8> {
    assert!(layout.size() > 0);
    // SAFETY: the layout is not empty.
    let blocks = std::iter::repeat_with(|| unsafe { heap.alloc(layout) });
    let blocks = Vec::from_iter(blocks.take_while(|block| !block.is_null()));
    assert!(blocks.iter().all(|it| it.addr() % layout.align() == 0));
    blocks
}

/// Frees `blocks`, which the test has from `heap` with `layout`.
pub fn empty(heap: &impl GlobalAlloc, layout: Layout, blocks: impl IntoIterator<Item = *mut u8>) {
    for block in blocks {
        // SAFETY: the tests pass live blocks, and do not use them again.
        unsafe { heap.dealloc(block, layout) };
    }
}

/// The figures of the size class of `size` bytes.
pub fn class<P: Platform, S: Source>(heap: &HeapOn<P, S>, size: usize) -> ZoneStats {
    heap.zones().find(|zone| zone.size == size).unwrap()
}

thread_local!(static HOOK_CALLS: Cell<usize> = const { Cell::new(0) });

/// A hook that only counts its calls.
pub fn count_call<T>(_: T) {
    HOOK_CALLS.set(HOOK_CALLS.get() + 1);
}

/// This thread's calls of [`count_call`] since it last asked.
pub fn hook_calls() -> usize {
    HOOK_CALLS.take()
}

/// The heap's totals, which must add up.
#[track_caller]
pub fn totals<P: Platform, S: Source>(heap: &HeapOn<P, S>) -> Totals {
    assert_eq!(heap.check(), Ok(()));
    let totals = heap.totals();
    let sum = totals.used + totals.cached + totals.free + totals.metadata;
    assert_eq!(sum, totals.total, "{totals:?}");
    totals
}

/// Checks that a full reclaim brings the heap back to the state that it had `before`.
#[track_caller]
pub fn assert_all_returned<P: Platform, S: Source>(heap: &HeapOn<P, S>, before: Totals) {
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(totals(heap), before);
}

/// The shadow that [`on_judged_heap`] gives its test.
pub type Judged<'a> = Shadow<'a, HintedSim, NoSource>;

/// Runs `test` with every refusal checked, on a heap of `len` bytes, which must all come back.
pub fn on_judged_heap(len: usize, test: &mut dyn FnMut(&HeapOn<HintedSim>, &mut Judged<'_>)) {
    let (_arena, heap) = Arena::with_heap(len);
    let before = heap.totals();
    test(&heap, &mut Shadow::judged(&heap, Reach::AllCpus, &|| 0));
    assert_all_returned(&heap, before);
}

/// Checks that `heap`, which has only borrowed memory and no live block, gives all of it back.
#[track_caller]
pub fn assert_all_comes_back<P: Platform, S: Source, const CPUS: usize>(heap: &HeapOn<P, S, CPUS>) {
    heap.check().unwrap();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(heap.totals(), Totals::default());
}
