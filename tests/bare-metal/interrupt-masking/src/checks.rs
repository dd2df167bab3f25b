//! What each platform must pass. The atomics are all SeqCst, which keeps them in program order.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use umalloc::platform::Platform;
use umalloc::{HeapOn, Reclaim};

use crate::{arch, timer};

/// The interrupts that must land inside calls of the heap.
const INSIDE: usize = 2000;

/// An interrupt is held back until the outermost mask is undone, and no longer.
pub fn masks_nest<P: Platform>() {
    let ticks = AtomicUsize::new(0);
    let ticks_by_now = || {
        timer::outlast();
        ticks.load(SeqCst)
    };
    timer::with_handler(&mut || _ = ticks.fetch_add(1, SeqCst), || {
        // SAFETY: both masks are undone here, the inner one first.
        unsafe {
            let outer = P::mask_interrupts();
            arch::start_timer(500);
            assert_eq!(ticks_by_now(), 0, "the mask let an interrupt in");
            P::restore_interrupts(P::mask_interrupts());
            assert_eq!(ticks_by_now(), 0, "the inner mask undid the outer");
            P::restore_interrupts(outer);
        }
        assert_eq!(ticks_by_now(), 1, "interrupts stayed masked");
    });
}

/// A task and the timer's handler both use `heap`, and all its memory comes back.
pub fn handlers_share<P: Platform>(heap: &HeapOn<P>) {
    let (is_inside, landed) = (AtomicBool::new(false), AtomicUsize::new(0));
    let (mut tasks, mut handlers) = (Blocks::new(heap, 1), Blocks::new(heap, 2));
    let mut handler = || {
        landed.fetch_add(is_inside.load(SeqCst).into(), SeqCst);
        handlers.replace_one(|call| call());
        arch::start_timer(handlers.random.u32(200..3000));
    };
    let marked = |call: &mut dyn FnMut()| {
        is_inside.store(true, SeqCst);
        call();
        is_inside.store(false, SeqCst);
        assert!(arch::are_interrupts_on(), "the heap left them masked");
    };
    let mut rounds = 0;
    timer::with_handler(&mut handler, || {
        arch::start_timer(500);
        while landed.load(SeqCst) < INSIDE {
            tasks.replace_one(marked);
            rounds += 1;
            if rounds % 256 == 0 {
                marked(&mut || heap.reclaim(Reclaim::DrainCpu));
            }
        }
    });
    drop((tasks, handlers));
    heap.reclaim(Reclaim::DrainCpu);
    let totals = heap.totals();
    assert_eq!((totals.used, totals.cached, heap.check()), (0, 0, Ok(())));
    println!("  {INSIDE} interrupts allocated inside the heap, in {rounds} rounds");
}

/// Live blocks of one heap. Each starts and ends with a word that is its own address.
struct Blocks<'a, P: Platform> {
    /// Their heap.
    heap: &'a HeapOn<P>,
    /// Each one's address and layout.
    held: [Option<(usize, Layout)>; 24],
    /// The source of sizes.
    random: Rng,
}

impl<'a, P: Platform> Blocks<'a, P> {
    /// No blocks yet.
    fn new(heap: &'a HeapOn<P>, seed: u64) -> Self {
        let (held, random) = ([None; 24], Rng::with_seed(seed));
        Self { heap, held, random }
    }

    /// Frees one block and allocates another, passing each call of the heap to `run`.
    fn replace_one(&mut self, run: impl Fn(&mut dyn FnMut())) {
        let index = self.random.usize(..self.held.len());
        self.free(index, &run);
        // The first is too large for a cache, and so always takes a lock.
        let bytes = if index == 0 {
            33_000
        } else {
            16 << (index % 8)
        };
        let words = self.random.usize(bytes..2 * bytes) / size_of::<usize>();
        let (layout, mut block) = (Layout::array::<usize>(words).unwrap(), 0);
        // SAFETY: the layout is not empty.
        run(&mut || block = unsafe { self.heap.alloc(layout) }.expose_provenance());
        assert_ne!(block, 0, "{}", self.heap.diagnose(layout));
        for end in [0, words - 1] {
            // SAFETY: the block is new, and has that many words.
            unsafe { (block as *mut usize).add(end).write(block) };
        }
        self.held[index] = Some((block, layout));
    }

    /// Checks and frees the block at `index`, if there is one.
    fn free(&mut self, index: usize, run: impl Fn(&mut dyn FnMut())) {
        if let Some((block, layout)) = self.held[index].take() {
            let (first, words) = (block as *mut usize, layout.size() / size_of::<usize>());
            // SAFETY: the block was held, so it is live and both words are written.
            assert_eq!(unsafe { [*first, *first.add(words - 1)] }, [block; 2]);
            // SAFETY: it is this heap's, with this layout, and is no longer held.
            run(&mut || unsafe { self.heap.dealloc(first.cast(), layout) });
        }
    }
}

impl<P: Platform> Drop for Blocks<'_, P> {
    fn drop(&mut self) {
        (0..self.held.len()).for_each(|index| self.free(index, |call| call()));
    }
}
