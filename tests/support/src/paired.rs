//! Times rivals in turn, in short slices, so that a noisy machine slows them all alike.

use std::time::Instant;

/// Each rival's time in each round.
pub struct Times(Vec<Vec<f64>>);

impl Times {
    /// Calls `slice(rival, round)`, which returns a time, for every rival in rotating order.
    pub fn measure(
        rivals: usize,
        rounds: usize,
        mut slice: impl FnMut(usize, usize) -> f64,
    ) -> Self {
        let mut times = vec![Vec::with_capacity(rounds); rivals];
        for round in 0..rounds {
            for turn in 0..rivals {
                let rival = (round + turn) % rivals;
                times[rival].push(slice(rival, round));
            }
        }
        Self(times)
    }

    /// The median time of `rival`.
    pub fn median(&self, rival: usize) -> f64 {
        median(self.0[rival].clone())
    }

    /// The median over the rounds of the time of `rival` over that of `base`.
    pub fn ratio(&self, rival: usize, base: usize) -> f64 {
        let rounds = self.0[rival].iter().zip(&self.0[base]);
        median(rounds.map(|(a, b)| a / b).collect())
    }
}

/// The nanoseconds that `work` takes for each of its `operations`.
pub fn nanos(operations: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e9 / operations as f64
}

/// The middle one of `values`.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
