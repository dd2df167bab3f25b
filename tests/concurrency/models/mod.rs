//! loom models of the real code: two CPUs, in every order with up to a few preemptions, and with
//! the stale values that the orderings allow. `cargo xtask test --only loom` runs them.

mod counted;
mod deferred;
mod direct_map;
mod first_use;
mod frames;
mod guards;
mod sizes;
mod watched;
mod zones;

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use umalloc::HeapOn;
use umalloc::platform::{Guard, model};
use umalloc::source::{Policy, Source};

use crate::support::two_cpus::{TwoCpus, on_second_cpu};
use crate::support::{Block, assert_all_comes_back};

/// The memory of a model's heap. It is aligned to its size, so that every schedule finds it cut alike.
const MEMORY: Layout = match Layout::from_size_align(256 << 10, 256 << 10) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

/// The blocks of the models.
const ITEM: Layout = Layout::new::<u64>();

/// Lends one dirty chunk, which stays readable when it has come back, as a race needs.
struct OneChunk {
    memory: NonNull<[u8]>,
    /// It is on loan. Relaxed: a model runs on one real thread.
    is_lent: AtomicBool,
}

// SAFETY: the chunk has one borrower at a time.
unsafe impl Sync for OneChunk {}

// SAFETY: as above, and `explore` keeps the memory for longer than the heap.
unsafe impl Source for OneChunk {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        (layout.size() <= self.memory.len() && !self.is_lent.swap(true, Relaxed))
            .then_some(self.memory)
    }

    unsafe fn release(&self, _chunk: NonNull<[u8]>, _layout: Layout) {
        assert!(self.is_lent.swap(false, Relaxed));
    }

    /// With plenty expected, even this small heap has caches and slabs.
    fn policy(&self) -> Policy {
        Policy::new().expects(16 << 20)
    }
}

/// The heap of the models.
type Heap<G> = HeapOn<TwoCpus<G>, OneChunk, 2>;

/// Races `first` and `second`, each on its CPU and with its own view of the memory of `heap`.
fn race<G: Guard, A, B: Send>(
    heap: &Heap<G>,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    // SAFETY: the memory is initialised, and outlives the heap, which only this model uses.
    unsafe { model::race(heap.source().memory, first, || on_second_cpu(second)) }
}

/// Runs `scenario` on a new heap for every schedule with up to `preemptions`, and checks the heap
/// after each.
fn explore<G: Guard>(preemptions: usize, scenario: fn(&Heap<G>)) {
    model::explore(preemptions, move || {
        // SAFETY: the layout is not empty, and the block has its size.
        let start = unsafe {
            let start = NonNull::new(std::alloc::alloc(MEMORY)).unwrap();
            start.write_bytes(0xa5, MEMORY.size());
            start
        };
        let heap = Heap::<G>::with_source(OneChunk {
            memory: NonNull::slice_from_raw_parts(start, MEMORY.size()),
            is_lent: AtomicBool::new(false),
        });
        heap.add_chunk(1).unwrap();
        scenario(&heap);
        on_second_cpu(|| heap.flush_this_cpu());
        assert_all_comes_back(&heap);
        drop(heap);
        // SAFETY: it was allocated above, and the heap has given it back.
        unsafe { std::alloc::dealloc(start.as_ptr(), MEMORY) };
    });
}

/// Allocates a block with the pattern of `mark`.
fn alloc<G: Guard>(heap: &Heap<G>, mark: u8) -> Block {
    Block::marked(heap, ITEM, mark).unwrap()
}

/// Checks and frees `blocks`.
fn free<G: Guard>(heap: &Heap<G>, blocks: impl IntoIterator<Item = Block>) {
    blocks.into_iter().for_each(|block| block.free(heap));
}
