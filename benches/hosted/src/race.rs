//! The method of every timed comparison: short slices in rotating order, and paired ratios.
//!
//! A single time on a shared machine swings widely. Slices that are milliseconds apart swing
//! together, so the median of each round's ratio repeats where the times do not.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use statrs::statistics::{Data, Median};

use crate::trial::Trial;
use crate::workload::Team;

/// Rounds that are run whatever the time.
const FEWEST_ROUNDS: usize = 3;

/// The longest that a contestant is given to reach a steady state, in slices.
const SETTLING_SLICES: u32 = 100;

/// How long a race lasts.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// Slices for each contestant.
    pub rounds: usize,
    /// The time that a slice aims at.
    pub slice: Duration,
    /// Stops early after this long, for contestants whose smallest step is longer than a slice.
    pub limit: Option<Duration>,
}

/// One contestant's results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Times {
    /// Who ran.
    pub name: String,
    /// Nanoseconds a pair in each round: wall time over the pairs of all threads.
    pub nanoseconds: Vec<f64>,
}

impl Times {
    /// The median time.
    pub fn median(&self) -> f64 {
        median(self.nanoseconds.clone())
    }

    /// The median of each round's time over that of `other` in the same race.
    pub fn over(&self, other: &Self) -> f64 {
        let rounds = self.nanoseconds.iter().zip(&other.nanoseconds);
        median(rounds.map(|(ours, theirs)| ours / theirs).collect())
    }
}

/// The results of one race.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Race {
    /// What was run.
    pub name: String,
    /// Each contestant's results.
    pub times: Vec<Times>,
    /// How many requests were refused, by each contestant that refused any.
    pub refused: BTreeMap<String, usize>,
}

impl Race {
    /// Races the named teams.
    pub fn run(name: impl ToString, method: Method, teams: Vec<(String, Team)>) -> Self {
        let start = Instant::now();
        let (mut names, mut trials) = (Vec::new(), Vec::new());
        for (name, team) in teams {
            let mut trial = Trial::new(team);
            trial.settle(method.slice * SETTLING_SLICES);
            trials.push((calibrate(&mut trial, method.slice), trial));
            names.push(name);
        }
        let has_time = || method.limit.is_none_or(|limit| start.elapsed() <= limit);
        let rounds = (0..method.rounds).take_while(|&round| round < FEWEST_ROUNDS || has_time());
        Self::of_passes(name, rounds, names, |index| {
            let (steps, trial) = &mut trials[index];
            trial.time(*steps).as_nanos() as f64 / (*steps * trial.pairs()) as f64
        })
    }

    /// Races contestants whose slice is fixed. `time` runs the one with the given index once, and
    /// gives its nanoseconds for each operation.
    pub fn of_passes(
        name: impl ToString,
        rounds: impl Iterator<Item = usize>,
        names: impl IntoIterator<Item = impl ToString>,
        mut time: impl FnMut(usize) -> f64,
    ) -> Self {
        let entrants = names.into_iter().map(|name| Times {
            name: name.to_string(),
            nanoseconds: Vec::new(),
        });
        let mut times = Vec::from_iter(entrants);
        for round in rounds {
            for turn in 0..times.len() {
                let index = (round + turn) % times.len();
                times[index].nanoseconds.push(time(index));
            }
        }
        Self {
            name: name.to_string(),
            times,
            refused: BTreeMap::new(),
        }
    }

    /// The results of the contestant `name`, if it ran.
    pub fn of(&self, name: &str) -> Option<&Times> {
        self.times.iter().find(|times| times.name == name)
    }

    /// The paired ratio of the time of `peer` to that of `ours`, if both ran.
    pub fn ratio(&self, peer: &str, ours: &str) -> Option<f64> {
        Some(self.of(peer)?.over(self.of(ours)?))
    }
}

/// The number of steps that fills a slice. Finding it also warms the allocator up.
fn calibrate(trial: &mut Trial, slice: Duration) -> u64 {
    let mut steps = 1;
    loop {
        // The better of two, so that one page fault or preemption does not set a short slice.
        let time = trial.time(steps).min(trial.time(steps));
        if time >= slice / 2 {
            return (steps as f64 * slice.div_duration_f64(time)).ceil() as u64;
        }
        steps *= 2;
    }
}

/// The middle one of `values`.
pub fn median(values: Vec<f64>) -> f64 {
    Data::new(values).median()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_paired_by_round() {
        let times = |nanoseconds: [f64; 3]| Times {
            name: String::new(),
            nanoseconds: nanoseconds.into(),
        };
        // The ratio of the medians would be 3.
        assert_eq!(times([2., 30., 40.]).over(&times([1., 10., 20.])), 2.);
    }
}
