//! The tasks that run the scenarios, and how they keep in step.

use core::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use spin::Once;

use super::counter::Counter;
use crate::{heap, smp};

/// How the work is shared out.
pub struct Plan {
    /// How many tasks there are.
    pub workers: usize,
    /// The bytes that each may keep live, so that together they leave most of the heap free.
    pub budget: usize,
}

/// Set before the second task starts.
pub static PLAN: Once<Plan> = Once::new();

/// Shares the heap between that many `workers`.
pub fn plan(workers: usize) {
    let budget = (heap::capacity() / workers / 6).min(1 << 20);
    PLAN.call_once(|| Plan { workers, budget });
}

/// One task's part in the scenarios.
pub struct Worker {
    /// Which task this is, from zero.
    pub index: usize,
    /// What all tasks share.
    pub plan: &'static Plan,
    /// Its random numbers, the same in every boot.
    pub rng: Rng,
    /// How many meetings it has been to.
    meetings: usize,
}

impl Worker {
    /// Takes the next free place.
    pub fn join() -> Self {
        /// How many places are taken.
        static JOINED: Counter = Counter::new();
        let index = JOINED.add(1);
        Self {
            index,
            plan: PLAN.wait(),
            rng: Rng::with_seed(index as u64),
            meetings: 0,
        }
    }

    /// Waits until every task has come this far.
    pub fn meet(&mut self) {
        /// Arrivals at all meetings so far.
        static ARRIVALS: AtomicUsize = AtomicUsize::new(0);
        self.meetings += 1;
        // Release and Acquire: what any task did before the meeting, all see after it.
        ARRIVALS.fetch_add(1, Ordering::Release);
        smp::wait_until(|| ARRIVALS.load(Ordering::Acquire) >= self.meetings * self.plan.workers);
    }

    /// Has the first task run `job` while all the others wait.
    pub fn one_does(&mut self, job: impl FnOnce()) {
        self.meet();
        if self.index == 0 {
            job();
        }
        self.meet();
    }
}
