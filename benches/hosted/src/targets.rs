//! umalloc's targets for speed and space, from which `--check` gives its verdicts.
//!
//! The limits on the stack and on the size of the code are in `xtask`, which measures those.

use statrs::statistics::Statistics;

use self::Goal::{Each, EachAtMost, GeometricMean, Mean};
use crate::output::Verdict;
use crate::race::Race;
use crate::tables::ratios;

/// The region that traces are timed on, as a multiple of their peak.
pub const ROOM: f64 = 1.5;

/// What is measured, on what of umalloc's, against which peer if any, and the goals. With a peer,
/// a figure is its time over ours.
#[rustfmt::skip]
const TARGETS: &[(Measure, &str, &str, &[Goal])] = &[
    (TRACES,         "heap",   "talc",     &[GeometricMean(1.55), Each(1.25)]),
    (TRACES,         "pinned", "talc",     &[GeometricMean(1.2), Each(0.85)]),
    (AMPLE_TRACES,   "pinned", "mimalloc", &[GeometricMean(0.85)]),
    (WORKLOADS,      "pinned", "mimalloc", &[GeometricMean(1.25)]),
    (WORKLOADS,      "pinned", "snmalloc", &[GeometricMean(1.25)]),
    (CROWDED,        "heap",   "talc",     &[GeometricMean(1.35), Each(0.75)]),
    (CROWDED,        "heap",   "rlsf",     &[GeometricMean(1.0)]),
    (MILLION,        "heap",   "talc",     &[Each(1.1)]),
    (MILLION,        "pinned", "talc",     &[Each(1.1)]),
    (LEAST_HEAP,     "heap",   "",         &[Mean(91.)]),
    (LEAST_HEAP,     "pinned", "",         &[Mean(91.)]),
    (PASSING,        "heap",   "",         &[Each(70.)]),
    (PASSING,        "pinned", "",         &[Each(70.)]),
    (ARENA_LOCKS,    "pinned", "",         &[EachAtMost(0.5)]),

    (MEMORY,         "memory", "heap",     &[Each(0.91)]),
    (HUGE_PAGES,     "hinted", "",         &[Each(90.)]),
    (HUGE_PAGES,     "pinned", "",         &[Each(90.)]),

    (MIXED_RUNS,     "hinted", "bitmap-allocator",       &[GeometricMean(1.0)]),
    (MIXED_RUNS,     "hinted", "buddy_system_allocator", &[GeometricMean(1.0)]),
    (MIXED_RUNS,     "pinned", "bitmap-allocator",       &[GeometricMean(1.0)]),
    (MIXED_RUNS,     "pinned", "buddy_system_allocator", &[GeometricMean(1.0)]),
    (MIXED_GROWTH,   "hinted", "",         &[EachAtMost(1.5)]),
    (MIXED_GROWTH,   "pinned", "",         &[EachAtMost(1.5)]),

    // These count x86_64's instructions.
    (DOMAINS,        "pinned", "",         &[EachAtMost(11.)]),
    // The dearest makes a slab of the smallest items.
    (NO_RECLAIM,     "either guard", "",   &[EachAtMost(25_000.)]),
    // With the fewest blocks, the caches hold a good part of them.
    (SCALING,        "heap",   "",         &[EachAtMost(1.75)]),
];

/// The most instructions on x86_64 that each hit may take, to allocate and to free. They are about what
/// was measured, and catch growth.
pub const HITS: [(&str, [f64; 2]); 16] = [
    ("heap, 360 bytes", [33., 32.]),
    ("heap, 5000 bytes", [54., 47.]),
    ("heap, 360 bytes, no size", [33., 60.]),
    ("heap, zone", [27., 28.]),
    ("pinned kernel, 360 bytes", [28., 29.]),
    ("pinned kernel, 5000 bytes", [49., 42.]),
    ("pinned kernel, 360 bytes, no size", [28., 55.]),
    ("pinned kernel, zone", [22., 24.]),
    ("pinned kernel with a word, 360 bytes", [25., 26.]),
    ("pinned kernel with a word, 5000 bytes", [46., 39.]),
    ("pinned kernel with a word, 360 bytes, no size", [25., 52.]),
    ("pinned kernel with a word, zone", [19., 21.]),
    ("hosted, 360 bytes", [23., 23.]),
    ("hosted, 5000 bytes", [60., 55.]),
    ("hosted, 360 bytes, no size", [23., 100.]),
    ("hosted, zone", [16., 18.]),
];

/// A set of cases, each of which gives one figure, by its name in a verdict.
#[derive(Clone, Copy, PartialEq)]
pub struct Measure(&'static str);

/// Declares each [`Measure`].
macro_rules! measures {
    ($($measure:ident $name:literal,)*) => {
        $(#[doc = $name] pub const $measure: Measure = Measure($name);)*
    };
}

measures! {
    TRACES "traces in a region",
    AMPLE_TRACES "traces with ample memory",
    WORKLOADS "workloads with ample memory",
    CROWDED "crowded heaps",
    MILLION "a million blocks",
    LEAST_HEAP "percent of the least heap filled",
    PASSING "percent of passing buffers served",
    ARENA_LOCKS "arena locks in a thousand operations",
    MEMORY "socket loop and traces with ample RAM",
    HUGE_PAGES "percent of huge pages had again",
    MIXED_RUNS "mixed runs",
    MIXED_GROWTH "mixed runs, time in 64 GiB over that in 1 GiB",
    DOMAINS "instructions that domains add to a small local hit",
    NO_RECLAIM "instructions for a request with `NO_RECLAIM`",
    SCALING "dearest number of blocks over cheapest",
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

impl Measure {
    /// Its verdicts. Given what is ours and the peer, `cases` names each figure that the run has.
    pub fn verdicts<N: ToString>(
        self,
        cases: impl Fn(&'static str, &'static str) -> Vec<(N, f64)>,
    ) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for &(_, ours, peer, goals) in TARGETS.iter().filter(|target| target.0 == self) {
            let what = match peer {
                "" => format!("{}: {ours}", self.0),
                _ => format!("{}: {peer} over {ours}", self.0),
            };
            let cases = cases(ours, peer);
            verdicts.extend(goals.iter().map(|goal| goal.judge(&what, &cases)));
        }
        verdicts
    }

    /// Its verdicts, where each of `races` is a case.
    pub fn on(self, races: &[Race]) -> Vec<Verdict> {
        self.verdicts(|ours, peer| ratios(races, peer, ours))
    }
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
