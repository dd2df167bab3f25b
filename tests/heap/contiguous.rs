//! A source like `sbrk`, whose chunks follow each other and never go back.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::Mutex;

use umalloc::platform::Platform;
use umalloc::source::{Policy, Source};
use umalloc::{HeapOn, Reclaim};

use crate::support::{Arena, Block, KIB, MIB, PAGE, Reach, Shadow, layout, on_both_guards, totals};

/// The size of a page of WebAssembly's memory.
const WASM_PAGE: usize = 64 * KIB;

/// Memory that is handed out from its start, in multiples of a step.
struct Break {
    /// The memory.
    arena: Arena,
    /// Its length.
    len: usize,
    /// Every loan is a multiple of this.
    step: usize,
    /// The bytes that have been handed out.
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
        let (mut taken, len) = (
            self.taken.lock().unwrap(),
            bytes.next_multiple_of(self.step),
        );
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

/// A [`Break`] under talc, which extends one heap as its source for WebAssembly does.
struct ForTalc<'a>(&'a Break, Option<NonNull<u8>>);

impl std::fmt::Debug for ForTalc<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a break at {}", self.0.taken())
    }
}

// SAFETY: it does not use the allocator that it serves.
unsafe impl talc::source::Source for ForTalc<'_> {
    fn acquire<B: talc::base::binning::Binning>(
        talc: &mut talc::base::Talc<Self, B>,
        layout: Layout,
    ) -> Result<(), ()> {
        let chunk = talc.source.0.advance(layout.size() + 8).ok_or(())?;
        let start = chunk.cast::<u8>().as_ptr();
        // SAFETY: the chunk is new, and starts where the last one ended.
        talc.source.1 = unsafe {
            match talc.source.1 {
                Some(end) => Some(talc.extend(end, start.add(chunk.len()))),
                None => talc.claim(start, chunk.len()),
            }
        };
        Ok(())
    }
}

/// Grows a buffer from a page to `len` bytes by `next`, with a small block kept at each step if
/// `litter`.
fn grow(heap: &impl GlobalAlloc, len: usize, next: fn(usize) -> usize, litter: bool) {
    let (mut size, mut small) = (PAGE, Vec::new());
    // SAFETY: no size is 0, and the buffer is used with its latest layout.
    unsafe {
        let mut buffer = heap.alloc(layout(size, 8));
        while size < len {
            buffer = heap.realloc(buffer, layout(size, 8), next(size));
            assert!(!buffer.is_null(), "{size}");
            size = next(size);
            if litter {
                small.push(Block::new(heap, layout(100, 8), false).unwrap());
            }
        }
        heap.dealloc(buffer, layout(size, 8));
    }
    small.into_iter().for_each(|block| block.free(heap));
}

fn a_growing_buffer_takes_about_what_it_does_on_talc<P: Platform>() {
    let ways: [fn(usize) -> usize; 4] = [
        |size| size + 64 * KIB,
        |size| size + 5000,
        |size| size * 2,
        |size| size / 2 * 3,
    ];
    for (nth, next) in ways.into_iter().enumerate() {
        for (len, litter) in [(4 * MIB, false), (MIB, true)] {
            let [ours, theirs] = [(); 2].map(|()| Break::new(24 * MIB, WASM_PAGE));
            grow(&HeapOn::<P, _>::with_source(&ours), len, next, litter);
            let talc = talc::TalcCell::new(ForTalc(&theirs, None));
            grow(&talc, len, next, litter);
            let (ours, theirs) = (ours.taken(), theirs.taken());
            assert!(
                ours <= theirs / 2 * 5,
                "{nth}, {litter}: {ours} to {theirs}"
            );
        }
    }
}

fn chunks_join_and_are_kept<P: Platform>() {
    for (step, size) in [
        (PAGE, 360),
        (WASM_PAGE, 3000),
        (PAGE, 40 * KIB),
        (MIB, 1000),
    ] {
        let source = Break::new(16 * MIB, step);
        let heap = HeapOn::<P, _>::with_source(&source);
        Shadow::new(&heap).alloc_many(3 * MIB / size, size);
        let taken = source.taken();
        for _ in 0..3 {
            heap.tick();
        }
        heap.reclaim(Reclaim::DrainCpu);
        assert_eq!(totals(&heap).total, taken);
        Shadow::new(&heap).alloc_many(1, taken / 20 * 19);
        assert_eq!(source.taken(), taken, "by {step}");
    }
}

fn it_is_used_to_its_end_and_every_refusal_is_right<P: Platform>() {
    for seed in 0..4 {
        let source = Break::new(MIB, [PAGE, WASM_PAGE][seed as usize % 2]);
        let heap = HeapOn::<P, _>::with_source(&source);
        let credit = || source.len - source.taken();
        let mut shadow = Shadow::judged(&heap, Reach::AllCpus, &credit);
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..8 {
            (0..150).for_each(|_| shadow.step(&mut rng, 17));
            shadow.exhaust(rng.usize(1000..40_000), 8);
            assert_eq!(totals(&heap).used, shadow.used());
            shadow.free_where(|_| rng.u8(..3) == 0);
        }
        shadow.clear();
        shadow.alloc_many(1, MIB / 20 * 19);
    }
}

fn what_another_user_of_the_break_takes_is_left_alone<P: Platform>() {
    let source = Break::new(16 * MIB, PAGE);
    let heap = HeapOn::<P, _>::with_source(&source);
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

on_both_guards!(
    a_growing_buffer_takes_about_what_it_does_on_talc,
    chunks_join_and_are_kept,
    it_is_used_to_its_end_and_every_refusal_is_right,
    what_another_user_of_the_break_takes_is_left_alone,
);
