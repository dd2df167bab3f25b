//! The workloads that keep a set of blocks and replace them at random.

use std::marker::PhantomData;
use std::thread;

use fastrand::Rng;

use super::Worker;
use crate::subject::{Align, Block, Subject};
use umalloc_hosted_tests::sizes::spread;

/// The blocks that are kept.
const BLOCKS: u32 = 4096;

/// Replacements before the script repeats: too many for a branch predictor to learn.
const SCRIPT: usize = 1 << 16;

/// Replacements in a step.
const STEP: usize = 64;

/// Keeps a set of blocks, and replaces one at random by one of a random size.
pub struct Churn<S: Subject> {
    /// The first sizes, until the thread that runs the workload has allocated them.
    first: Vec<u32>,
    /// The blocks and their sizes.
    live: Vec<(Block, u32)>,
    /// Which block to replace, and the new size.
    script: Vec<(u32, u32)>,
    /// Where in the script the next step starts.
    next: usize,
    /// The allocator.
    subject: PhantomData<fn() -> S>,
}

impl<S: Subject> Churn<S> {
    /// [`BLOCKS`] blocks of 8 to `largest` bytes.
    pub fn new(seed: u64, largest: u32) -> Self {
        let rng = &mut Rng::with_seed(seed);
        Self {
            first: (0..BLOCKS).map(|_| spread(rng, 8, largest)).collect(),
            live: Vec::with_capacity(BLOCKS as usize),
            script: (0..SCRIPT)
                .map(|_| (rng.u32(..BLOCKS), spread(rng, 8, largest)))
                .collect(),
            next: 0,
            subject: PhantomData,
        }
    }
}

impl<S: Subject> Worker for Churn<S> {
    fn run(&mut self, steps: u64) {
        let align = Align::eight();
        for size in self.first.drain(..) {
            // SAFETY: no size is zero.
            let block = unsafe { Block::new::<S>(align.layout(size)) };
            self.live.push((block, size));
        }
        let (live, mut next) = (&mut self.live[..], self.next);
        for _ in 0..steps {
            for &(index, size) in &self.script[next..next + STEP] {
                let slot = &mut live[index as usize];
                // SAFETY: a slot holds a block and its size, and no size is zero.
                unsafe {
                    slot.0.free::<S>(align.layout(slot.1));
                    *slot = (Block::new::<S>(align.layout(size)), size);
                }
            }
            next = (next + STEP) % SCRIPT;
        }
        self.next = next;
    }

    fn pairs(&self) -> u64 {
        STEP as u64
    }

    fn settling_steps(&self) -> u64 {
        2 * (SCRIPT / STEP) as u64
    }
}

impl<S: Subject> Drop for Churn<S> {
    fn drop(&mut self) {
        for (block, size) in &self.live {
            // SAFETY: a slot holds a block and its size.
            unsafe { block.free::<S>(Align::eight().layout(*size)) };
        }
    }
}

/// Steps of churn in the life of one of a server's threads.
const LIFETIME: u64 = 256;

/// Starts a thread for each step, which churns the blocks that the last one left, and ends.
pub struct Server<S: Subject>(Churn<S>);

impl<S: Subject> Server<S> {
    /// 4,096 blocks of up to 1 KiB.
    pub fn new(seed: u64) -> Self {
        Self(Churn::new(seed, 1 << 10))
    }
}

impl<S: Subject> Worker for Server<S> {
    fn run(&mut self, steps: u64) {
        for _ in 0..steps {
            // Unlike the end of the scope, `join` waits for the thread-local destructors too.
            thread::scope(|scope| scope.spawn(|| self.0.run(LIFETIME)).join())
                .expect("a server's thread does not panic");
        }
    }

    fn pairs(&self) -> u64 {
        LIFETIME * self.0.pairs()
    }
}
