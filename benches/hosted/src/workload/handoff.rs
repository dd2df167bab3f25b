//! The workload in which one thread allocates and another frees.

use std::array;
use std::hint::black_box;
use std::marker::PhantomData;
use std::sync::Arc;

use spin::mutex::SpinMutex;

use super::{Team, Worker};
use crate::subject::{Align, Block, Subject};
use crate::trial::Patience;

/// The size of every block.
const SIZE: u32 = 256;

/// Blocks that change hands at once, so that the queue costs little beside the allocator.
const BATCH: usize = 64;

/// Batches that can be on their way.
const TRAYS: usize = 16;

/// A place for one batch, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Tray(SpinMutex<Option<[Block; BATCH]>>);

/// One end of the queue.
struct End<S> {
    /// Used in rotation by both ends.
    trays: Arc<[Tray; TRAYS]>,
    /// The tray to use next.
    next: usize,
    /// Whether this end allocates.
    produces: bool,
    /// The allocator.
    subject: PhantomData<fn() -> S>,
}

/// The producer, then the consumer.
pub fn team<S: Subject>() -> Team {
    let trays = Arc::<[Tray; TRAYS]>::default();
    super::team(2, |number| End::<S> {
        trays: trays.clone(),
        next: 0,
        produces: number == 0,
        subject: PhantomData,
    })
}

impl Tray {
    /// Waits until the tray is the opposite of `batch`, full or empty, and swaps the two.
    fn exchange(&self, mut batch: Option<[Block; BATCH]>) -> Option<[Block; BATCH]> {
        let mut patience = Patience::default();
        loop {
            if let Some(mut tray) = self.0.try_lock()
                && tray.is_some() != batch.is_some()
            {
                std::mem::swap(&mut *tray, &mut batch);
                return batch;
            }
            patience.wait();
        }
    }
}

impl<S: Subject> Worker for End<S> {
    fn run(&mut self, steps: u64) {
        let layout = Align::eight().layout(black_box(SIZE));
        let mut next = self.next;
        for _ in 0..steps {
            // SAFETY: the size is not zero.
            let allocate = || array::from_fn(|_| unsafe { Block::new::<S>(layout) });
            if let Some(batch) = &self.trays[next].exchange(self.produces.then(allocate)) {
                // SAFETY: the producer allocated them with this layout, and gave them up.
                (batch.iter()).for_each(|block| unsafe { block.free::<S>(layout) });
            }
            next = (next + 1) % TRAYS;
        }
        self.next = next;
    }

    fn pairs(&self) -> u64 {
        if self.produces { BATCH as u64 } else { 0 }
    }
}
