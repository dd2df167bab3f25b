//! Runs of mixed lengths, replaced at random in memory that is half full.

use umalloc_measure::play::become_cpu;
use umalloc_measure::workload::{Team, Worker};

use super::pagers::{FRAME, Pager};

/// The longest run. Each length from 1 up is equally likely.
const LONGEST: u64 = 600;

/// The runs that one step replaces.
const STEP: u64 = 16;

/// The one thread of the workload.
struct Mixer<A> {
    /// The allocator.
    pager: A,
    /// Each run that is held, and its length.
    held: Vec<(u64, u64)>,
    /// Chooses runs and lengths.
    random: fastrand::Rng,
}

/// A team that plays the workload on an allocator of `bytes`.
pub fn mixer<A: Pager>(bytes: u64) -> Team {
    become_cpu(0);
    let (pager, mut random) = (A::new(bytes), fastrand::Rng::with_seed(1));
    // With a mean length of half the longest, so many runs fill half of memory.
    let lengths = (0..bytes / FRAME / LONGEST).map(|_| random.u64(1..=LONGEST));
    let held = lengths.map(|len| (pager.take_run(len, 0), len)).collect();
    vec![Box::new(Mixer {
        pager,
        held,
        random,
    })]
}

impl<A: Pager> Worker for Mixer<A> {
    fn run(&mut self, steps: u64) {
        become_cpu(0);
        for _ in 0..steps * STEP {
            let (pick, len) = (
                self.random.usize(..self.held.len()),
                self.random.u64(1..=LONGEST),
            );
            let (run, old_len) = self.held[pick];
            self.pager.put_run(run, old_len);
            self.held[pick] = (self.pager.take_run(len, 0), len);
        }
    }

    fn pairs(&self) -> u64 {
        STEP
    }

    fn settling_steps(&self) -> u64 {
        8 * self.held.len() as u64 / STEP
    }
}
