//! All tasks allocate until even the smallest request is refused, then free everything. On `Memory`,
//! they do so with the heap, then with frames, then with the heap again.

use alloc::alloc::{Layout, alloc, dealloc};
use core::hint::black_box;
use core::ptr::NonNull;

use super::block::spread;
use super::counter::Counter;
use super::worker::Worker;
use crate::heap;

/// Fills memory, holds it full while handlers are refused, and empties it.
pub fn run(worker: &mut Worker) {
    exhaust(worker, &HEAP);
    #[cfg(feature = "frames")]
    for kind in [&FRAMES, &HEAP] {
        exhaust(worker, kind);
    }
}

/// One round, with memory of `kind`.
fn exhaust(worker: &mut Worker, kind: &'static Kind) {
    /// Bytes that the tasks got in all rounds.
    static TAKEN: Counter = Counter::new();
    /// Whether the heap is on frames. The other set-ups may be too small to promise much.
    const IS_MEMORY: bool = cfg!(feature = "frames");

    let mut hoard = Hoard {
        kind,
        head: None,
        bytes: 0,
    };
    let before = TAKEN.get();
    worker.meet();
    // Small blocks of many sizes, then whatever is left, largest first, so that much RAM takes
    // no longer than little. Every task has its turn before any takes the rest.
    for _ in 0..(1 << 20) / kind.least.max(1024) {
        let size = (size_of::<Link>() + spread(&mut worker.rng, 2048)).max(kind.least);
        let is_served = hoard.take(size);
        assert!(is_served || !IS_MEMORY, "refused with memory to spare");
    }
    worker.meet();
    for shift in (kind.least.ilog2()..30).rev() {
        while hoard.take(1 << shift) {}
    }
    TAKEN.add(hoard.bytes);

    worker.one_does(|| {
        let (name, taken, capacity) = (kind.name, TAKEN.get() - before, heap::capacity());
        println!("{name} exhausted after {taken} of {capacity} bytes");
        let tenths = if IS_MEMORY { 9 } else { 5 };
        assert!(taken > capacity / 10 * tenths, "refused with much unused");
        let quarter = (capacity / 4).next_multiple_of(kind.least);
        assert!(!hoard.take(quarter), "full memory gave a quarter of itself");
    });
}

/// A kind of memory.
struct Kind {
    /// What to call it.
    name: &'static str,
    /// The least size to ask for.
    least: usize,
    /// Gives a new block of a size that suits a [`Link`], aligned for one, unless it is refused.
    alloc: fn(usize) -> Option<NonNull<u8>>,
    /// Frees a block. The caller gives up one that `alloc` gave for that size.
    free: unsafe fn(NonNull<u8>, usize),
}

/// Blocks of the global allocator.
static HEAP: Kind = Kind {
    name: "heap",
    least: size_of::<Link>(),
    // SAFETY: `layout` is never empty.
    alloc: |size| NonNull::new(black_box(unsafe { alloc(layout(size)) })),
    // SAFETY: the caller gives up a block of that layout.
    free: |block, size| unsafe { dealloc(block.as_ptr(), layout(size)) },
};

/// Runs of frames. Sizes are multiples of a frame's.
#[cfg(feature = "frames")]
static FRAMES: Kind = Kind {
    name: "frames",
    least: heap::FRAME,
    alloc: |size| {
        let request = umalloc::frames::Request::frames((size / heap::FRAME) as u64);
        let run = heap::FRAMES.alloc_run(request).ok()?;
        heap::FRAMES.pointer(run.into_raw())
    },
    free: |block, size| {
        let address = heap::FRAMES.address_of(block.as_ptr()).expect("a frame");
        // SAFETY: the caller gives up a run of that size.
        unsafe { heap::FRAMES.free(address, (size / heap::FRAME) as u64) }.expect("frames in use");
    },
};

/// The start of a hoarded block.
struct Link {
    /// The block taken before this one.
    next: Option<NonNull<Link>>,
    /// This block's size.
    size: usize,
}

/// Blocks chained through their own memory, since a full heap has no room for a list of them.
///
/// # Invariants
/// Each block in the chain is a live one of `kind`, and starts with a [`Link`] that has its size.
struct Hoard {
    /// Where the blocks come from.
    kind: &'static Kind,
    /// The block taken last.
    head: Option<NonNull<Link>>,
    /// The sum of the blocks' sizes.
    bytes: usize,
}

impl Hoard {
    /// Takes a block of `size` bytes, unless it is refused.
    fn take(&mut self, size: usize) -> bool {
        assert!(size >= self.kind.least);
        let Some(block) = (self.kind.alloc)(size) else {
            return false;
        };
        let next = self.head.replace(block.cast());
        // SAFETY: the block has the size and alignment of a link. INVARIANT: it now holds one.
        unsafe { block.cast().write(Link { next, size }) };
        self.bytes += size;
        true
    }
}

impl Drop for Hoard {
    fn drop(&mut self) {
        while let Some(block) = self.head {
            // SAFETY: by the invariant.
            let link = unsafe { block.read() };
            (self.head, self.bytes) = (link.next, self.bytes - link.size);
            // SAFETY: by the invariant, and the block has left the chain.
            unsafe { (self.kind.free)(block.cast(), link.size) };
        }
        assert_eq!(self.bytes, 0, "the chain was overwritten");
    }
}

/// The layout of a hoarded block of `size` bytes, which is not empty.
fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.max(1), align_of::<Link>()).expect("a size below 1 GiB")
}
