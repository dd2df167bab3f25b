//! All tasks allocate until the heap refuses even the smallest block, then free everything.

use alloc::alloc::{Layout, alloc, dealloc};
use core::hint::black_box;
use core::ptr::NonNull;

use super::block::spread;
use super::counter::Counter;
use super::worker::Worker;
use crate::heap;

/// Fills the heap, holds it full while handlers are refused, and empties it.
pub fn run(worker: &mut Worker) {
    /// Bytes that the tasks got.
    static TAKEN: Counter = Counter::new();

    let mut hoard = Hoard::default();
    worker.meet();
    // Small blocks of many sizes, then whatever is left, largest first, so that much RAM takes
    // no longer than little.
    for _ in 0..1000 {
        hoard.take(size_of::<Link>() + spread(&mut worker.rng, 2048));
    }
    for shift in (4..30).rev() {
        while hoard.take(1 << shift) {}
    }
    TAKEN.add(hoard.bytes);

    worker.one_does(|| {
        let (taken, capacity) = (TAKEN.get(), heap::capacity());
        println!("exhausted after {taken} of {capacity} bytes");
        assert!(taken > capacity / 2, "refused with most of the heap unused");
        assert!(
            !hoard.take(capacity / 4),
            "a full heap gave a quarter of itself"
        );
    });
}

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
/// Each block in the chain is live with [`layout`] of its size, and starts with a [`Link`].
#[derive(Default)]
struct Hoard {
    /// The block taken last.
    head: Option<NonNull<Link>>,
    /// The sum of the blocks' sizes.
    bytes: usize,
}

impl Hoard {
    /// Takes a block of `size` bytes, unless the heap refuses.
    fn take(&mut self, size: usize) -> bool {
        assert!(size >= size_of::<Link>());
        // SAFETY: the size is not zero.
        let Some(block) = NonNull::new(black_box(unsafe { alloc(layout(size)) })) else {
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
            unsafe { dealloc(block.as_ptr().cast(), layout(link.size)) };
        }
        assert_eq!(self.bytes, 0, "the chain was overwritten");
    }
}

/// The layout of a hoarded block of `size` bytes.
fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, align_of::<Link>()).expect("a size below 1 GiB")
}
