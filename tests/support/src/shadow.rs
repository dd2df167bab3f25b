//! The shadow model: every live block, with the contents that it must have.

use std::alloc::Layout;
use std::ops::Range;

use umalloc::HeapOn;
use umalloc::platform::Platform;
use umalloc::source::Source;

use super::judge::{Judge, Live, Reach, slab_test};
use super::{Block, KIB, PAGE, any_size, layout};

/// Blocks of one heap, which must be disjoint. Dropping it checks and frees them.
pub struct Shadow<'a, P: Platform, S: Source> {
    heap: &'a HeapOn<P, S>,
    /// The blocks, each with its usable size.
    live: Vec<(Block, usize)>,
    /// The end of the block at each address.
    ends: Live,
    /// What checks each refusal.
    judge: Option<Judge<'a, P, S>>,
}

impl<'a, P: Platform, S: Source> Shadow<'a, P, S> {
    /// No blocks yet.
    pub fn new(heap: &'a HeapOn<P, S>) -> Self {
        Self {
            heap,
            live: Vec::new(),
            ends: Live::new(),
            judge: None,
        }
    }

    /// No blocks yet, on a heap that nothing else uses, so that every refusal can be checked. Its
    /// source would still lend `credit` bytes.
    pub fn judged(heap: &'a HeapOn<P, S>, reach: Reach, credit: &'a dyn Fn() -> usize) -> Self {
        let mut shadow = Self::new(heap);
        shadow.judge = Some(Judge::new(heap, reach, credit));
        shadow
    }

    /// The number of blocks.
    pub fn count(&self) -> usize {
        self.live.len()
    }

    /// The sum of their usable sizes.
    pub fn used(&self) -> usize {
        self.live.iter().map(|(_, usable)| usable).sum()
    }

    /// The usable bytes of the block at `index`.
    pub fn extent(&self, index: usize) -> Range<usize> {
        let (block, usable) = &self.live[index];
        block.address()..block.address() + usable
    }

    /// The addresses of the blocks, from the lowest.
    pub fn addresses(&self) -> Vec<usize> {
        self.ends.keys().copied().collect()
    }

    /// An address in `region` above which no block, and no block's slab, has any of it.
    pub fn high_water(&self, region: Range<usize>) -> usize {
        match self.ends.range(region.clone()).next_back() {
            None => region.start,
            Some((&start, &end)) if slab_test(self.heap)(&(start..end)) => region.end,
            Some((_, &end)) => end,
        }
    }

    /// Takes charge of `block`, and returns its address.
    pub fn adopt(&mut self, block: Block) -> usize {
        // SAFETY: the block is live.
        let usable = unsafe { self.heap.usable_size(block.start) };
        assert!(usable >= block.layout.size(), "{block:?} has {usable}");
        let (start, end) = (block.address(), block.address() + usable);
        let below = self.ends.range(..end).next_back();
        let is_apart = below.is_none_or(|(_, &other)| other <= start);
        assert!(is_apart, "{block:?} overlaps {below:x?}");
        self.ends.insert(start, end);
        self.live.push((block, usable));
        start
    }

    /// Gives up the block at `index`, whose place the last one takes.
    pub fn take(&mut self, index: usize) -> Block {
        let (block, _) = self.live.swap_remove(index);
        self.ends.remove(&block.address());
        block
    }

    /// Allocates a block, and returns its address.
    pub fn alloc(&mut self, size: usize, align: usize) -> Option<usize> {
        self.request(layout(size, align), false)
    }

    /// Allocates a block that is zero if `zeroed`, and returns its address.
    fn request(&mut self, layout: Layout, zeroed: bool) -> Option<usize> {
        let block = Block::new(self.heap, layout, zeroed);
        if let (None, Some(judge)) = (&block, &mut self.judge) {
            judge.refused(layout, None, &self.ends);
        }
        block.map(|block| self.adopt(block))
    }

    /// Reallocates the block at `index`, which becomes the last, and says whether that worked.
    pub fn resize(&mut self, index: usize, size: usize) -> bool {
        let old = self.extent(index);
        let mut block = self.take(index);
        let resized = block.resize(self.heap, size);
        if let (false, Some(judge)) = (resized, &mut self.judge) {
            assert!(size > old.len(), "{block:?} cannot have {size} bytes");
            judge.refused(layout(size, block.layout.align()), Some(old), &self.ends);
        }
        assert!(self.heap.contains(block.start.as_ptr()));
        self.adopt(block);
        resized
    }

    /// Allocates `count` blocks, all of which must be served.
    #[track_caller]
    pub fn alloc_many(&mut self, count: usize, size: usize) {
        for nth in 0..count {
            assert!(self.alloc(size, 8).is_some(), "block {nth} of {size} bytes");
        }
    }

    /// Allocates `count` blocks, or until one is refused.
    pub fn alloc_up_to(&mut self, count: usize, size: usize, align: usize) {
        _ = (0..count).all(|_| self.alloc(size, align).is_some());
    }

    /// Allocates blocks until one is refused, and returns the bytes served.
    pub fn exhaust(&mut self, size: usize, align: usize) -> usize {
        std::iter::from_fn(|| self.alloc(size, align)).count() * size
    }

    /// Allocates ever smaller blocks, until the least is refused.
    pub fn fill_up(&mut self) {
        for size in [256 * KIB, 40 * KIB, PAGE, 512, 64, 16, 8] {
            self.exhaust(size, 8);
        }
    }

    /// Frees the blocks whose addresses `is_picked`, and returns how many.
    pub fn free_where(&mut self, mut is_picked: impl FnMut(usize) -> bool) -> usize {
        let before = self.count();
        for index in (0..before).rev() {
            if is_picked(self.extent(index).start) {
                self.free(index);
            }
        }
        before - self.count()
    }

    /// Frees the block at `index`.
    pub fn free(&mut self, index: usize) {
        self.take(index).free(self.heap);
    }

    /// Frees every block, the newest first.
    pub fn clear(&mut self) {
        (0..self.count()).rev().for_each(|index| self.free(index));
    }

    /// Does one random thing to the blocks, whose sizes go up to `2^bits`.
    pub fn step(&mut self, rng: &mut fastrand::Rng, bits: u32) {
        let index = rng.usize(..self.count().max(1));
        match rng.u8(..if self.live.is_empty() { 5 } else { 12 }) {
            kind @ 0..5 => {
                let is_aligned = rng.u8(..4) == 0;
                let align = if is_aligned {
                    1 << rng.u32(..bits.min(15))
                } else {
                    8
                };
                self.request(layout(any_size(rng, bits), align), kind == 0);
            }
            5..7 => self.free(index),
            7 => {
                let start = self.take(index).into_raw();
                // SAFETY: the block is live, and is not used again.
                unsafe { self.heap.free(start) };
            }
            8 => {
                // Use all that `usable_size` promises, and free the block with that size.
                let usable = self.live[index].1;
                let mut block = self.take(index);
                block.check(block.layout.size());
                block.layout = layout(usable, block.layout.align());
                block.fill();
                block.free(self.heap);
            }
            kind => {
                let size = self.live[index].0.layout.size();
                let near = rng.usize(size.div_ceil(2)..=size * 3 / 2);
                let size = match kind {
                    9 => any_size(rng, bits),
                    _ => near.min(1 << bits),
                };
                self.resize(index, size);
            }
        }
    }
}

impl<P: Platform, S: Source> Drop for Shadow<'_, P, S> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.clear();
        }
    }
}
