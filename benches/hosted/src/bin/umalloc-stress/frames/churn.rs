//! How many huge pages stay whole under long random churn at half full. Nothing here is timed.

use umalloc_measure::play::become_cpu;

use super::pagers::{FRAME, HUGE, Pager};

/// A kind of churn.
#[derive(Clone, Copy)]
pub struct Churn {
    /// What the report calls it.
    pub name: &'static str,
    /// It begins by taking every frame, and freeing half of them at random.
    scattered: bool,
    /// One request in 32 is for a run of 2 to 16 frames, about as in Linux's traces.
    mixed: bool,
    /// The most runs that are freed before they are made up for.
    burst: usize,
}

/// Each kind.
#[rustfmt::skip]
pub const CHURNS: [Churn; 5] = [
    Churn { name: "one frame at a time", scattered: false, mixed: false, burst: 1 },
    Churn { name: "bursts of up to 1,000", scattered: false, mixed: false, burst: 1000 },
    Churn { name: "runs and bursts", scattered: false, mixed: true, burst: 1000 },
    Churn { name: "from a scattered half", scattered: true, mixed: false, burst: 1 },
    Churn { name: "the same, with runs and bursts", scattered: true, mixed: true, burst: 1000 },
];

impl Churn {
    /// The wholly free huge pages in `bytes` of memory, after each run has been replaced 20 times on
    /// average. They are counted from the runs that are held, not by the allocator.
    pub fn whole_pages<A: Pager>(self, bytes: u64) -> usize {
        become_cpu(0);
        let (pager, frames) = (A::new(bytes), bytes / FRAME);
        let mut random = fastrand::Rng::with_seed(1);
        let (mut held, mut used) = (Vec::new(), 0);
        if self.scattered {
            held.extend((0..frames).map(|_| (pager.take(), 0)));
            random.shuffle(&mut held);
            used = frames / 2;
            (held.drain(used as usize..)).for_each(|(frame, _)| pager.put(frame));
        }
        let mut replaced = 0;
        loop {
            while used < frames / 2 {
                // A scattered half has no runs to give until it has been churned for a while.
                let may_run = self.mixed && (!self.scattered || replaced > 3 * held.len());
                let is_run = may_run && random.u8(..32) == 0;
                let order = if is_run { random.u32(1..=4) } else { 0 };
                held.push((pager.take_any(order), order));
                used += 1 << order;
            }
            if replaced >= 20 * held.len() {
                break;
            }
            for _ in 0..random.usize(1..=self.burst) {
                let (run, order) = held.swap_remove(random.usize(..held.len()));
                pager.put_any(run, order);
                (used, replaced) = (used - (1 << order), replaced + 1);
            }
        }
        let mut is_whole = vec![true; (frames / HUGE) as usize];
        for (run, _) in held {
            is_whole[(A::place(run) / HUGE) as usize] = false;
        }
        is_whole.into_iter().filter(|&whole| whole).count()
    }
}
