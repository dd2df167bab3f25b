//! Blocks of all sizes that come and go at random, and change hands between CPUs.

use alloc::vec::Vec;
use core::{iter, mem};

use fastrand::Rng;
use spin::mutex::SpinMutex;

use super::block::{Block, REMOTE_FREES};
use super::worker::Worker;
use crate::machine::MAX_CPUS;

/// Blocks that any task or handler may take. Nobody waits for these locks.
static SHELF: [SpinMutex<Option<Block>>; 16] = [const { SpinMutex::new(None) }; 16];

/// Leaves `block` on the shelf, and frees the one that was in its place.
pub fn trade(rng: &mut Rng, mut block: Option<Block>) {
    if let Some(mut place) = SHELF[rng.usize(..SHELF.len())].try_lock() {
        mem::swap(&mut *place, &mut block);
    }
}

/// Frees what is left on the shelf, once nobody trades.
pub fn finish() {
    SHELF.iter().for_each(|place| *place.lock() = None);
}

/// Replaces, resizes and trades live blocks at random.
pub fn run(worker: &mut Worker) {
    let (rng, budget) = (&mut worker.rng, worker.plan.budget);
    let largest = budget / 16;
    let allocate = |rng: &mut Rng| Block::random(rng, largest).expect("room within the budget");

    let mut live: Vec<_> = iter::repeat_with(|| allocate(rng)).take(48).collect();
    for _ in 0..2000 {
        let block = &mut live[rng.usize(..48)];
        match rng.u8(..8) {
            0 => block.resize(rng, largest),
            1 => {
                let old = mem::replace(block, allocate(rng));
                trade(rng, Some(old));
            }
            _ => *block = allocate(rng),
        }
    }
}

/// Each task allocates batches of small blocks, and the next task frees them.
pub fn hand_off(worker: &mut Worker) {
    /// Each task's last batch. There are at most two tasks for each CPU.
    static OUTBOXES: [SpinMutex<Vec<Block>>; 2 * MAX_CPUS] =
        [const { SpinMutex::new(Vec::new()) }; 2 * MAX_CPUS];

    let before = REMOTE_FREES.get();
    let batch = (worker.plan.budget / 256).min(1000);
    let neighbour = (worker.index + 1) % worker.plan.workers;
    for _ in 0..8 {
        let blocks = iter::repeat_with(|| Block::random(&mut worker.rng, 256));
        let blocks = blocks
            .take(batch)
            .map(|block| block.expect("room within the budget"));
        *OUTBOXES[worker.index].lock() = blocks.collect();
        worker.meet();
        *OUTBOXES[neighbour].lock() = Vec::new();
        worker.meet();
    }
    worker.one_does(|| println!("freed on another CPU: {}", REMOTE_FREES.get() - before));
}
