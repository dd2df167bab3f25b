//! Heap blocks that notice when someone else writes to them.

use alloc::alloc::{Layout, alloc_zeroed, dealloc, realloc};
use core::hint::black_box;
use core::ptr::NonNull;
use core::slice;

use fastrand::Rng;

use super::counter::Counter;
use crate::arch;

/// How many blocks were freed on another CPU than the one that allocated them.
pub static REMOTE_FREES: Counter = Counter::new();

/// A block from the global allocator, filled with a random tag that is checked when it is dropped.
///
/// # Invariants
/// `start` is a live, initialised allocation of `layout`, which only this value uses.
pub struct Block {
    /// The first byte.
    start: NonNull<u8>,
    /// What it was allocated, or last reallocated, as.
    layout: Layout,
    /// What every eight bytes hold.
    tag: u64,
    /// Where it was allocated.
    cpu: usize,
}

// SAFETY: a block owns its bytes, and any CPU may free them.
unsafe impl Send for Block {}

impl Block {
    /// A block of a random size up to `largest`, now and then with a large alignment.
    pub fn random(rng: &mut Rng, largest: usize) -> Option<Self> {
        let most_align = if rng.u8(..16) == 0 {
            largest.ilog2().min(12)
        } else {
            3
        };
        let layout = Layout::from_size_align(spread(rng, largest), 1 << rng.u32(..=most_align));
        Self::new(layout.expect("a small layout"), rng.u64(..))
    }

    /// A block of `layout`, which is not empty, or `None` if the heap refuses.
    pub fn new(layout: Layout, tag: u64) -> Option<Self> {
        assert_ne!(layout.size(), 0);
        // SAFETY: the size is not zero. Hiding the result keeps the checks from being folded.
        let start = NonNull::new(black_box(unsafe { alloc_zeroed(layout) }))?;
        let cpu = arch::cpu_number();
        // INVARIANT: just allocated, and zeroed.
        let mut block = Self {
            start,
            layout,
            tag: 0,
            cpu,
        };
        block.check();
        block.fill(tag);
        Some(block)
    }

    /// Reallocates to a random size up to `largest`. If the heap refuses, nothing may change.
    pub fn resize(&mut self, rng: &mut Rng, largest: usize) {
        let (old, size) = (self.layout, spread(rng, largest));
        let new = Layout::from_size_align(size, old.align()).expect("a small layout");
        // SAFETY: the block is live with `old`, and `new` is valid and not empty.
        let moved = black_box(unsafe { realloc(self.start.as_ptr(), old, size) });
        if let Some(start) = NonNull::new(moved) {
            let kept = old.size().min(size);
            // SAFETY: the block now has `size` bytes. INVARIANT: this initialises the new ones.
            unsafe { start.add(kept).write_bytes(0, size - kept) };
            (self.start, self.layout) = (start, new);
            self.check_first(kept);
            self.fill(rng.u64(..));
        }
    }

    /// Writes `tag` all over the block.
    fn fill(&mut self, tag: u64) {
        self.tag = tag;
        let (words, rest) = self.bytes().as_chunks_mut();
        words.fill(tag.to_le_bytes());
        rest.copy_from_slice(&tag.to_le_bytes()[..rest.len()]);
    }

    /// Panics unless the whole block is as it was left.
    fn check(&mut self) {
        self.check_first(self.layout.size());
    }

    /// Panics unless the block is aligned, and its first `len` bytes hold the tag.
    fn check_first(&mut self, len: usize) {
        let (start, layout, tag) = (self.start, self.layout, self.tag.to_le_bytes());
        assert!(
            start.addr().get() % layout.align() == 0,
            "{start:p} is not {layout:?}"
        );
        let (words, rest) = self.bytes()[..len].as_chunks();
        let intact = words.iter().all(|word| *word == tag) && tag.starts_with(rest);
        assert!(
            intact,
            "the block at {start:p}, {layout:?}, was overwritten"
        );
    }

    /// The block's contents.
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: by the invariant.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.layout.size()) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.check();
        if self.cpu != arch::cpu_number() {
            REMOTE_FREES.add(1);
        }
        // SAFETY: by the invariant.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}

/// A size from 1 to `largest`, with each doubling as likely as the next.
pub fn spread(rng: &mut Rng, largest: usize) -> usize {
    let ceiling = largest >> rng.u32(..largest.ilog2());
    rng.usize(ceiling / 2..=ceiling)
}
