//! A source like `sbrk`, whose chunks follow each other and never go back.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Mutex;

use fastrand::Rng;
use umalloc::Reclaim;
use umalloc::source::{Policy, Source};

use crate::support::sim::HintedSim;
use crate::support::{Arena, Borrowing, KIB, MIB, PAGE, Reach, Shadow, totals};

/// The size of a page of WebAssembly's memory.
const WASM_PAGE: usize = 64 * KIB;

/// Memory that is handed out from its start, in multiples of a step.
struct Break {
    arena: Arena,
    len: usize,
    step: usize,
    taken: Mutex<usize>,
}

impl Break {
    /// `len` bytes, to be handed out in multiples of `step`.
    fn new(len: usize, step: usize) -> Self {
        Self {
            arena: Arena::new(len),
            len,
            step,
            taken: Mutex::new(0),
        }
    }

    /// Hands out at least `bytes` more.
    fn advance(&self, bytes: usize) -> Option<NonNull<[u8]>> {
        let mut taken = self.taken.lock().unwrap();
        let len = bytes.next_multiple_of(self.step);
        if len > self.len - *taken {
            return None;
        }
        let start = NonNull::new(self.arena.at(*taken))?;
        *taken += len;
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    /// The bytes that have been handed out.
    fn taken(&self) -> usize {
        *self.taken.lock().unwrap()
    }
}

// SAFETY: no byte is lent twice, and every chunk's pointer is valid for the whole arena.
unsafe impl Source for Break {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        self.advance(layout.size())
    }

    unsafe fn release(&self, _chunk: NonNull<[u8]>, _layout: Layout) {
        panic!("a chunk came back");
    }

    fn policy(&self) -> Policy {
        Policy::new().contiguous().never_uses_heap()
    }
}

#[test]
fn a_growing_buffer_takes_a_small_multiple_of_its_size() {
    // It grows by a number of bytes, and by a percentage.
    for (bytes, percent) in [(64 * KIB, 0), (5000, 0), (0, 100), (0, 50)] {
        // A small block after each step keeps it from growing in place.
        for (small_blocks, most) in [(0, 2), (1, 5)] {
            let source = Break::new(12 * MIB, WASM_PAGE);
            let heap = Borrowing::<HintedSim>::with_source(&source);
            let (mut buffer, mut litter) = (Shadow::new(&heap), Shadow::new(&heap));
            let mut size = PAGE;
            buffer.alloc_many(1, size);
            while size < MIB {
                size += bytes + size * percent / 100;
                assert!(buffer.resize(0, size), "{size}");
                litter.alloc_many(small_blocks, 100);
            }
            let taken = source.taken();
            assert!(taken <= most * size, "{taken} for {size}");
        }
    }
}

#[test]
fn chunks_join_and_are_kept_and_every_refusal_is_right() {
    for seed in 0..4 {
        let source = Break::new(MIB, [PAGE, WASM_PAGE, MIB, PAGE][seed as usize]);
        let heap = Borrowing::<HintedSim>::with_source(&source);
        let credit = || source.len - source.taken();
        let mut shadow = Shadow::judged(&heap, Reach::AllCpus, &credit);
        let mut rng = Rng::with_seed(seed);
        for _ in 0..8 {
            (0..150).for_each(|_| shadow.step(&mut rng, 17));
            shadow.exhaust(rng.usize(1000..40_000), 8);
            assert_eq!(totals(&heap).used, shadow.used());
            shadow.free_where(|_| rng.u8(..3) == 0);
        }
        shadow.clear();
        (0..3).for_each(|_| heap.tick());
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(totals(&heap).total, source.taken());
        shadow.alloc_many(1, MIB / 20 * 19);
    }
}

#[test]
fn what_another_user_of_the_break_takes_is_left_alone() {
    let source = Break::new(16 * MIB, PAGE);
    let heap = Borrowing::<HintedSim>::with_source(&source);
    let (mut shadow, mut foreign) = (Shadow::new(&heap), Vec::new());
    for round in 1..=8 {
        shadow.alloc_many(3, 100 * KIB);
        assert!(shadow.resize(shadow.count() - 1, 200 * KIB));
        shadow.alloc_many(100, 360);
        foreign.push(source.taken()..source.taken() + round * PAGE);
        source.advance(round * PAGE).unwrap();
    }
    shadow.clear();
    heap.reclaim(Reclaim::DrainCpu);
    let theirs: usize = foreign.iter().map(|part| part.len()).sum();
    assert_eq!(totals(&heap).total, source.taken() - theirs);
    shadow.exhaust(40 * KIB, 8);
    assert!(foreign.into_iter().all(|it| source.arena.is_untouched(it)));
}
