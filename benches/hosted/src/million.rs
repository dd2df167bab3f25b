//! A million small blocks, far more than any cache holds.

use std::hint::black_box;
use std::time::Instant;

use fastrand::Rng;

use crate::subject::{Align, Block, Subject};
use umalloc_hosted_tests::sizes::spread;

/// The number of blocks.
const BLOCKS: u32 = 1_000_000;

/// Blocks of 16 to 256 bytes that are allocated, read in that order, and freed in a random one.
pub struct Million {
    /// Each block's size.
    sizes: Vec<u32>,
    /// The blocks' numbers, in the order to free them.
    order: Vec<u32>,
    /// Empty between passes, with room for every block and its size.
    live: Vec<(Block, u32)>,
}

impl Million {
    /// Draws the sizes and the order.
    pub fn draw() -> Self {
        let rng = &mut Rng::with_seed(0);
        let mut order = Vec::from_iter(0..BLOCKS);
        rng.shuffle(&mut order);
        Self {
            sizes: (0..BLOCKS).map(|_| spread(rng, 16, 256)).collect(),
            order,
            live: Vec::with_capacity(BLOCKS as usize),
        }
    }

    /// Makes one pass on `S`, and gives the nanoseconds for each block.
    pub fn pass<S: Subject>(&mut self) -> f64 {
        let (align, start) = (Align::eight(), Instant::now());
        // SAFETY: no size is zero.
        let allocate = |&size| (unsafe { Block::new::<S>(align.layout(size)) }, size);
        self.live.extend(self.sizes.iter().map(allocate));
        for (block, _) in &self.live {
            // SAFETY: the block is live, and `Block::new` wrote its first byte.
            black_box(unsafe { block.as_ptr().read() });
        }
        for &number in &self.order {
            let (block, size) = &self.live[number as usize];
            // SAFETY: the order names each block once, and the block has this size.
            unsafe { block.free::<S>(align.layout(*size)) };
        }
        self.live.clear();
        start.elapsed().as_nanos() as f64 / f64::from(BLOCKS)
    }
}
