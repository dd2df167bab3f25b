//! The timed patterns of requests. Random numbers are drawn beforehand.

use std::collections::HashSet;
use std::hint::black_box;
use std::sync::Arc;

use umalloc_measure::play::become_cpu;
use umalloc_measure::trace::{Action, Trace};
use umalloc_measure::workload::{Team, Worker, team};

use super::pagers::{FRAME, HUGE, Pager};

/// A pattern of requests.
#[derive(Clone, Copy)]
pub enum Pattern {
    /// Takes and frees one frame.
    Repeat,
    /// Takes this many frames, then frees them.
    Bulk(usize),
    /// Replaces one of this many frames, at random.
    Random(usize),
}

/// One thread's part in a [`Pattern`].
struct Player<A> {
    /// The allocator.
    pager: Arc<A>,
    /// The thread's CPU.
    cpu: usize,
    /// The pattern.
    pattern: Pattern,
    /// The frames that it holds.
    held: Vec<u64>,
    /// The places in `held` that one step replaces.
    picks: Vec<u32>,
}

/// A team of `threads` that play `pattern` on `pager`.
pub fn players<A: Pager>(pager: A, pattern: Pattern, threads: u64) -> Team {
    let pager = Arc::new(pager);
    team(threads, |cpu| {
        let mut random = fastrand::Rng::with_seed(cpu);
        let picks = match pattern {
            Pattern::Random(live) => (0..live).map(|_| random.u32(..live as u32)).collect(),
            _ => Vec::new(),
        };
        Player {
            pager: pager.clone(),
            cpu: cpu as usize,
            pattern,
            held: Vec::new(),
            picks,
        }
    })
}

impl<A: Pager> Worker for Player<A> {
    fn run(&mut self, steps: u64) {
        become_cpu(self.cpu);
        let (pager, held) = (&*self.pager, &mut self.held);
        match self.pattern {
            Pattern::Repeat => (0..steps).for_each(|_| pager.put(black_box(pager.take()))),
            Pattern::Bulk(count) => {
                for _ in 0..steps {
                    held.extend((0..count).map(|_| pager.take()));
                    held.drain(..).for_each(|frame| pager.put(frame));
                }
            }
            Pattern::Random(live) => {
                held.resize_with(live, || pager.take());
                for &pick in (0..steps).flat_map(|_| &self.picks) {
                    pager.put(held[pick as usize]);
                    held[pick as usize] = pager.take();
                }
            }
        }
    }

    fn pairs(&self) -> u64 {
        match self.pattern {
            Pattern::Repeat => 1,
            Pattern::Bulk(count) | Pattern::Random(count) => count as u64,
        }
    }
}

/// One event of a page trace.
#[derive(Clone, Copy)]
struct Step {
    /// The block's number.
    slot: u32,
    /// Its order.
    order: u8,
    /// The CPU to play it on.
    cpu: u8,
    /// Whether the block is freed.
    frees: bool,
    /// Whether Linux called it unmovable.
    is_unmovable: bool,
}

/// Plays a whole trace in each step, and then frees what it leaves.
pub struct Replay<A> {
    /// The allocator.
    pager: A,
    /// The events, and then a free of each block that is left: the unmovable ones last.
    steps: Vec<Step>,
    /// How many of the last steps free unmovable blocks that are left.
    unmovable_left: usize,
    /// Whether unmovable blocks are asked for as lasting.
    is_hinted: bool,
    /// Each live block's run.
    runs: Vec<u64>,
}

impl<A: Pager> Replay<A> {
    /// Prepares to play `trace` on `pager`, with the recorded CPU numbers.
    pub fn new(pager: A, trace: &Trace, is_hinted: bool) -> Self {
        let mut steps: Vec<_> = (trace.events().iter())
            .map(|event| Step {
                slot: event.slot,
                order: (u64::from(event.size) / FRAME).ilog2() as u8,
                cpu: event.cpu as u8,
                frees: event.action == Action::Free,
                is_unmovable: trace.kind(event) == "unmovable",
            })
            .collect();
        let mut left = vec![None; trace.slots()];
        for step in &steps {
            left[step.slot as usize] = (!step.frees).then_some(Step {
                frees: true,
                ..*step
            });
        }
        let (unmovable, others): (Vec<_>, Vec<_>) = left
            .into_iter()
            .flatten()
            .partition(|step| step.is_unmovable);
        steps.extend(others.iter().chain(&unmovable));
        Self {
            pager,
            steps,
            unmovable_left: unmovable.len(),
            is_hinted,
            runs: vec![0; trace.slots()],
        }
    }

    /// Makes it a team of one thread.
    pub fn into_team(self) -> Team {
        vec![Box::new(self)]
    }

    /// Plays the trace, and frees all that it leaves but the unmovable blocks, as if the page cache
    /// were dropped. Returns how many huge pages those blocks then lie in.
    pub fn broken_pages(mut self) -> usize {
        let end = self.steps.len() - self.unmovable_left;
        self.play(end);
        let pages = self.steps[end..].iter().flat_map(|step| {
            let first = A::place(self.runs[step.slot as usize]);
            first / HUGE..(first + (1 << step.order)).div_ceil(HUGE)
        });
        pages.collect::<HashSet<_>>().len()
    }

    /// Plays the first `count` steps.
    fn play(&mut self, count: usize) {
        for step in &self.steps[..count] {
            become_cpu(step.cpu.into());
            let run = &mut self.runs[step.slot as usize];
            if step.frees {
                self.pager.put_any(*run, step.order.into());
            } else if self.is_hinted && step.is_unmovable {
                *run = self.pager.take_lasting(step.order.into());
            } else {
                *run = self.pager.take_any(step.order.into());
            }
        }
    }
}

impl<A: Pager> Worker for Replay<A> {
    fn run(&mut self, steps: u64) {
        (0..steps).for_each(|_| self.play(self.steps.len()));
    }

    fn pairs(&self) -> u64 {
        self.steps.len() as u64 / 2
    }
}
