//! A team of workers on its threads, timed a slice at a time.

use std::hint;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::workload::{Team, Worker};

/// A running workload. Its threads, and so their caches, last from one slice to the next.
pub struct Trial {
    /// The pairs in one step of the whole team.
    pairs: u64,
    /// The steps that the team takes to reach a steady state.
    settling_steps: u64,
    /// Where the workers run.
    crew: Crew,
}

/// Where a trial's workers run.
enum Crew {
    /// On the caller's thread.
    Alone(Box<dyn Worker>),
    /// Each on a thread and a core of its own.
    Threads(Vec<Member>),
}

/// A worker's thread, which sleeps between slices.
struct Member {
    /// Asks for a slice of so many steps. Closing it ends the thread.
    orders: Sender<u64>,
    /// When each slice began and ended.
    spans: Receiver<(Instant, Instant)>,
    /// The thread.
    thread: JoinHandle<()>,
}

impl Trial {
    /// Starts threads for `team`, if it has more than one worker.
    pub fn new(mut team: Team) -> Self {
        let pairs = team.iter().map(|worker| worker.pairs()).sum();
        let settling_steps = team[0].settling_steps();
        let crew = match team.len() {
            1 => Crew::Alone(team.remove(0)),
            parties => {
                let arrivals = AtomicUsize::new(0);
                let barrier = Arc::new(Barrier { parties, arrivals });
                let start = |(number, worker)| Member::start(number, worker, barrier.clone());
                Crew::Threads(team.into_iter().enumerate().map(start).collect())
            }
        };
        Self {
            pairs,
            settling_steps,
            crew,
        }
    }

    /// The pairs in one step of the whole team.
    pub fn pairs(&self) -> u64 {
        self.pairs
    }

    /// Runs until the team is in a steady state, or for about `limit` if the allocator is slow.
    pub fn settle(&mut self, limit: Duration) {
        const STRIDE: u64 = 16;
        let start = Instant::now();
        for _ in 0..self.settling_steps / STRIDE {
            self.time(STRIDE);
            if start.elapsed() > limit {
                break;
            }
        }
    }

    /// Warms up, then times `steps` steps from the first worker's start to the last one's end.
    pub fn time(&mut self, steps: u64) -> Duration {
        let (start, end) = match &mut self.crew {
            Crew::Alone(worker) => slice(&mut **worker, steps, || ()),
            Crew::Threads(members) => {
                for member in &*members {
                    member.orders.send(steps).expect("a worker is alive");
                }
                (members.iter())
                    .map(|member| member.spans.recv().expect("a worker is alive"))
                    .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
                    .expect("a team is not empty")
            }
        };
        end - start
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if let Crew::Threads(members) = &mut self.crew {
            for Member { orders, thread, .. } in members.drain(..) {
                drop(orders);
                thread.join().expect("a worker does not panic");
            }
        }
    }
}

impl Member {
    /// Starts the thread of the team's worker `number`.
    fn start(number: usize, mut worker: Box<dyn Worker>, barrier: Arc<Barrier>) -> Self {
        let (orders, inbox) = channel();
        let (outbox, spans) = channel();
        let thread = thread::spawn(move || {
            // Left alone, the scheduler often wakes two workers on one core for a slice this short.
            let cores = core_affinity::get_core_ids().unwrap_or_default();
            if let Some(&core) = cores.iter().cycle().nth(number) {
                core_affinity::set_for_current(core);
            }
            for steps in inbox {
                let span = slice(&mut *worker, steps, || barrier.wait());
                outbox.send(span).expect("the trial is alive");
            }
        });
        Self {
            orders,
            spans,
            thread,
        }
    }
}

/// Runs a quarter of a slice to refill the processor's caches, and then the slice.
fn slice(worker: &mut dyn Worker, steps: u64, line_up: impl Fn()) -> (Instant, Instant) {
    line_up();
    worker.run(steps / 4);
    line_up();
    let start = Instant::now();
    worker.run(steps);
    (start, Instant::now())
}

/// A barrier that does not sleep, so that its threads leave together.
struct Barrier {
    /// How many threads meet.
    parties: usize,
    /// All arrivals so far. Relaxed: it aligns threads in time, and publishes no data.
    arrivals: AtomicUsize,
}

impl Barrier {
    /// Returns once all the threads have arrived.
    fn wait(&self) {
        let earlier = self.arrivals.fetch_add(1, Ordering::Relaxed);
        let complete = (earlier + 1).next_multiple_of(self.parties);
        let mut patience = Patience::default();
        while self.arrivals.load(Ordering::Relaxed) < complete {
            patience.wait();
        }
    }
}

/// Waits by spinning at first, and later by yielding, in case the other thread needs this core.
#[derive(Debug, Default)]
pub struct Patience(u32);

impl Patience {
    /// Waits a moment.
    pub fn wait(&mut self) {
        if self.0 < 500 {
            self.0 += 1;
            (0..4).for_each(|_| hint::spin_loop());
        } else {
            thread::yield_now();
        }
    }
}
