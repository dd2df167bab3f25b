//! The false-sharing workload, after Hoard's cache-scratch.

use std::hint::black_box;
use std::marker::PhantomData;

use super::Worker;
use crate::subject::{Align, Block, Subject};

/// The size of every block: several fit in a cache line.
const SIZE: u32 = 8;

/// Writes to each block.
const WRITES: u8 = 100;

/// Frees a block that the team's maker allocated, then allocates, writes and frees its own.
///
/// It is slow if the allocator keeps giving two threads blocks in one cache line.
pub struct Scratch<S: Subject> {
    /// The block from the team's maker, until it is freed.
    gift: Option<Block>,
    /// The allocator.
    subject: PhantomData<fn() -> S>,
}

impl<S: Subject> Scratch<S> {
    /// Allocates the block that the worker will free.
    pub fn new() -> Self {
        Self {
            // SAFETY: the size is not zero.
            gift: Some(unsafe { Block::new::<S>(Align::eight().layout(SIZE)) }),
            subject: PhantomData,
        }
    }
}

impl<S: Subject> Worker for Scratch<S> {
    fn run(&mut self, steps: u64) {
        let layout = Align::eight().layout(black_box(SIZE));
        // SAFETY: every block has this layout, which is not empty, and is freed once.
        unsafe {
            if let Some(gift) = self.gift.take() {
                gift.free::<S>(layout);
            }
            for _ in 0..steps {
                let block = Block::new::<S>(layout);
                (0..WRITES).for_each(|value| block.as_ptr().write_volatile(value));
                block.free::<S>(layout);
            }
        }
    }

    fn pairs(&self) -> u64 {
        1
    }
}

impl<S: Subject> Drop for Scratch<S> {
    fn drop(&mut self) {
        self.run(0);
    }
}
