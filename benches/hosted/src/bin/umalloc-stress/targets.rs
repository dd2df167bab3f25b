//! umalloc's targets for speed and space, from which `--check` gives its verdicts.
//!
//! Limits that only catch growth stand beside what they count: in `count`, and for the stack and
//! the size of the code in `xtask`.

use statrs::statistics::Statistics;

use self::Goal::{Each, EachAtMost, GeometricMean, Mean};
use crate::output::Verdict;

/// The region that traces are timed on, as a multiple of their peak.
pub const ROOM: f64 = 1.5;

/// What is measured, on which of umalloc's heaps, against which peer if any, and the goals.
/// With a peer, a figure is its time over ours.
#[rustfmt::skip]
const TARGETS: &[(Measure, &str, &str, &[Goal])] = &[
    (Measure::Traces,        "heap",   "talc",     &[GeometricMean(1.55), Each(1.25)]),
    (Measure::Traces,        "pinned", "talc",     &[GeometricMean(1.2), Each(0.85)]),
    (Measure::AmpleTraces,   "pinned", "mimalloc", &[GeometricMean(0.85)]),
    (Measure::Workloads,     "pinned", "mimalloc", &[GeometricMean(1.25)]),
    (Measure::Workloads,     "pinned", "snmalloc", &[GeometricMean(1.25)]),
    (Measure::Crowded,       "heap",   "talc",     &[GeometricMean(1.35), Each(0.75)]),
    (Measure::Crowded,       "heap",   "rlsf",     &[GeometricMean(1.0)]),
    (Measure::Million,       "heap",   "talc",     &[Each(1.1)]),
    (Measure::Million,       "pinned", "talc",     &[Each(1.1)]),
    (Measure::LeastHeap,     "heap",   "",         &[Mean(91.)]),
    (Measure::LeastHeap,     "pinned", "",         &[Mean(91.)]),
    (Measure::Passing,       "heap",   "",         &[Each(70.)]),
    (Measure::Passing,       "pinned", "",         &[Each(70.)]),
    (Measure::ArenaLocks,    "pinned", "",         &[EachAtMost(0.5)]),
    (Measure::MemorySockets, "memory", "heap",     &[Each(0.91)]),
    (Measure::MemoryTraces,  "memory", "heap",     &[Each(0.91)]),
    (Measure::HugePages,     "hinted", "",         &[Each(90.)]),
    (Measure::HugePages,     "pinned", "",         &[Each(90.)]),
];

/// A set of cases, each of which gives one figure.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// Times on the traces, in [`ROOM`] times their peak.
    Traces,
    /// Times on the traces, with ample memory.
    AmpleTraces,
    /// Times on the standard workloads.
    Workloads,
    /// Times on the crowded heaps.
    Crowded,
    /// Times on a million small blocks.
    Million,
    /// The percentage of its least heap that each trace fills.
    LeastHeap,
    /// The percentage of passing buffers that are served.
    Passing,
    /// How often the arena's lock is taken, in each steady workload.
    ArenaLocks,
    /// Times of `Memory` on the socket loop.
    MemorySockets,
    /// Times of `Memory` on the traces.
    MemoryTraces,
    /// The percentage of huge pages that `Memory` gives again after each pair of traces.
    HugePages,
}

impl Measure {
    /// Its name in a verdict.
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces in a region",
            Self::AmpleTraces => "traces with ample memory",
            Self::Workloads => "workloads with ample memory",
            Self::Crowded => "crowded heaps",
            Self::Million => "a million blocks",
            Self::LeastHeap => "percent of the least heap filled",
            Self::Passing => "percent of passing buffers served",
            Self::ArenaLocks => "arena locks in a thousand operations",
            Self::MemorySockets => "socket loop with ample RAM",
            Self::MemoryTraces => "traces with ample RAM",
            Self::HugePages => "percent of huge pages had again",
        }
    }
}

/// What the figures of a [`Measure`] must reach.
#[derive(Clone, Copy)]
enum Goal {
    /// Their geometric mean is at least this.
    GeometricMean(f64),
    /// Their mean is at least this.
    Mean(f64),
    /// Each is at least this.
    Each(f64),
    /// Each is at most this.
    EachAtMost(f64),
}

impl Goal {
    /// The verdict on `cases`, which are `what`. With none, the goal is not measured.
    fn judge(self, what: &str, cases: &[(impl ToString, f64)]) -> Verdict {
        let figures = || cases.iter().map(|case| case.1);
        let count = cases.len();
        let measured = |figure| (count > 0).then_some(figure);
        let worst = |figure| match cases.iter().find(|case| case.1 == figure) {
            Some((name, _)) if count > 1 => {
                format!("{what}, worst of {count} ({})", name.to_string())
            }
            _ => what.to_owned(),
        };
        let mean = format!("{what}, mean of {count}");
        let (least, most) = (Statistics::min(figures()), Statistics::max(figures()));
        match self {
            GeometricMean(bound) => {
                Verdict::at_least(mean, measured(figures().geometric_mean()), bound)
            }
            Mean(bound) => Verdict::at_least(mean, measured(figures().mean()), bound),
            Each(bound) => Verdict::at_least(worst(least), measured(least), bound),
            EachAtMost(bound) => Verdict::at_most(worst(most), measured(most), bound),
        }
    }
}

/// The verdicts on `measure`. Given our heap and the peer, `cases` names each figure that the run has.
pub fn verdicts<N: ToString>(
    measure: Measure,
    cases: impl Fn(&'static str, &'static str) -> Vec<(N, f64)>,
) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for &(_, ours, peer, goals) in TARGETS.iter().filter(|target| target.0 == measure) {
        let what = match peer {
            "" => format!("{}: {ours}", measure.name()),
            _ => format!("{}: {peer} over {ours}", measure.name()),
        };
        let cases = cases(ours, peer);
        verdicts.extend(goals.iter().map(|goal| goal.judge(&what, &cases)));
    }
    verdicts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_met_up_to_its_bound_and_never_without_figures() {
        let is_met = |goal: Goal, cases: &[(&str, f64)]| goal.judge("", cases).met;
        let cases = [("fast", 4.), ("slow", 1.)];
        for (met, missed) in [
            (GeometricMean(1.99), GeometricMean(2.01)),
            (Mean(2.5), Mean(2.51)),
            (Each(1.), Each(1.01)),
            (EachAtMost(4.), EachAtMost(3.99)),
        ] {
            assert!(is_met(met, &cases) && !is_met(missed, &cases) && !is_met(met, &[]));
        }
    }
}
