//! A context beside the heap, freeing each chunk, and beside `bumpalo`, freeing all at once.

use crate::HEAP;
use bumpalo::Bump;
use fastrand::Rng;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::ptr::NonNull;
use umalloc::Heap;
use umalloc::context::Context;
use umalloc::hosted::HostedHeap;
use umalloc_support::paired::{Times, nanos};

/// Allocations in a slice.
const SLICE: usize = 200_000;
/// Slices for each rival.
const ROUNDS: usize = 41;

/// An allocator behind direct, out-of-line calls.
trait Rival {
    /// Allocates a block.
    fn take(&self, layout: Layout) -> Option<NonNull<u8>>;
}

/// One that frees single blocks.
trait Frees: Rival {
    /// Frees a block.
    ///
    /// # Safety
    /// It is live, and came from [`Rival::take`] with `layout`.
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout);
}

/// A heap as a rival.
struct Global<'a, A>(&'a A);

impl<A: GlobalAlloc> Rival for Global<'_, A> {
    #[inline(never)]
    fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: no size here is zero.
        NonNull::new(unsafe { self.0.alloc(layout) })
    }
}

impl<A: GlobalAlloc> Frees for Global<'_, A> {
    #[inline(never)]
    unsafe fn give(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block.as_ptr(), layout) }
    }
}

impl Rival for Context<HostedHeap> {
    #[inline(never)]
    fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.alloc(layout).ok()
    }
}

impl Frees for Context<HostedHeap> {
    #[inline(never)]
    unsafe fn give(&self, block: NonNull<u8>, _: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.free(block) }
    }
}

impl Rival for Bump {
    #[inline(never)]
    fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.try_alloc_layout(layout).ok()
    }
}

/// Prints both tables.
pub fn run() {
    let mut rng = Rng::with_seed(3);
    let fixed = vec![Layout::new::<[u64; 8]>(); SLICE];
    let sizes = [("64", fixed), ("8 to 1024", spread(&mut rng, 1024))];
    freeing(&sizes);
    resetting(&sizes);
}

/// A slice of layouts: each doubling from 8 to `most` is equally likely.
fn spread(rng: &mut Rng, most: usize) -> Vec<Layout> {
    let size = |_| {
        let low = 1 << rng.u32(3..most.ilog2());
        Layout::from_size_align(rng.usize(low..2 * low), 8).unwrap()
    };
    (0..SLICE).map(size).collect()
}

/// Allocates a block and writes its first byte.
#[inline(always)]
fn touch(block: Option<NonNull<u8>>) -> NonNull<u8> {
    let block = block.expect("memory");
    // SAFETY: every block here is new, and has eight bytes or more.
    unsafe { block.write_volatile(1) };
    block
}

/// Allocates `depth` blocks and frees them, over and over.
fn cycles(rival: &impl Frees, layouts: &[Layout], depth: usize) -> f64 {
    let mut blocks = vec![NonNull::dangling(); depth];
    nanos(layouts.len(), || {
        for layouts in layouts.chunks(depth) {
            for (block, layout) in blocks.iter_mut().zip(layouts) {
                *block = touch(rival.take(*layout));
            }
            for (block, layout) in blocks.iter().zip(layouts) {
                // SAFETY: it was just allocated with this layout.
                unsafe { rival.give(*block, *layout) };
            }
        }
    })
}

/// Prints the table of allocate/free cycles.
fn freeing(sizes: &[(&str, Vec<Layout>)]) {
    println!("\nAllocate and free: ns a pair in a context, then each heap's time over it:\n");
    println!("| bytes | live blocks | ns | HostedHeap | Heap |\n|---|---|---|---|---|");
    let plain = Heap::new();
    plain.add_memory(vec![0u8; 16 << 20].leak()).unwrap();
    for (name, layouts) in sizes {
        for depth in [1, 1000] {
            let context = Context::new(HEAP, "cycles").unwrap();
            let times = Times::measure(3, ROUNDS, |rival, _| match rival {
                0 => cycles(&context, layouts, depth),
                1 => cycles(&Global(&HEAP), layouts, depth),
                _ => cycles(&Global(&plain), layouts, depth),
            });
            let (ns, hosted, plain) = (times.median(0), times.ratio(1, 0), times.ratio(2, 0));
            println!("| {name} | {depth} | {ns:.1} | {hosted:.2} | {plain:.2} |");
        }
    }
}

/// Allocates `count` blocks by `take` and resets, over and over.
#[inline(never)]
fn rounds<A>(
    arena: &mut A,
    layouts: &[Layout],
    count: usize,
    take: impl Fn(&A, Layout) -> Option<NonNull<u8>>,
    reset: impl Fn(&mut A),
) -> f64 {
    nanos(layouts.len(), || {
        for layouts in layouts.chunks(count) {
            for layout in layouts {
                touch(take(arena, *layout));
            }
            reset(black_box(arena));
        }
    })
}

/// Prints the table of allocate/reset rounds.
fn resetting(sizes: &[(&str, Vec<Layout>)]) {
    println!("\nAllocate and reset: ns an allocation, and the context's time over bumpalo's:\n");
    println!("| bytes | allocations a reset | context | bumpalo | ratio | ratio, both inlined |");
    println!("|---|---|---|---|---|---|");
    for (name, layouts) in sizes {
        for count in [10, 100, 1000, 10_000] {
            let (mut context, mut bump) = (Context::new(HEAP, "rounds").unwrap(), Bump::new());
            let ours = |context: &Context<_>, layout| context.alloc(layout).ok();
            let theirs = |bump: &Bump, layout| bump.try_alloc_layout(layout).ok();
            let times = Times::measure(4, ROUNDS, |rival, _| match rival {
                0 => rounds(&mut context, layouts, count, Rival::take, Context::reset),
                1 => rounds(&mut bump, layouts, count, Rival::take, Bump::reset),
                2 => rounds(&mut context, layouts, count, ours, Context::reset),
                _ => rounds(&mut bump, layouts, count, theirs, Bump::reset),
            });
            let (ours, theirs) = (times.median(0), times.median(1));
            let (called, inlined) = (times.ratio(0, 1), times.ratio(2, 3));
            println!("| {name} | {count} | {ours:.1} | {theirs:.1} | {called:.2} | {inlined:.2} |");
        }
    }
}
