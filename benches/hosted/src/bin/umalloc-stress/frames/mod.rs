//! `frames`: the page-frame allocator beside two others, and on memory of growing size.

mod churn;
mod mixed;
mod pagers;
mod workloads;

use std::time::Instant;

use anyhow::Result;
use bitmap_allocator::BitAlloc16M;
use serde::Serialize;
use umalloc::frames::Request;
use umalloc::platform::{Hinted, Pinned};
use umalloc_measure::race::{Race, Times, median};
use umalloc_measure::tables::{self, Versus};
use umalloc_measure::trace::LINUX_PAGES;

use self::churn::{CHURNS, Churn};
use self::mixed::mixer;
use self::pagers::{Bitmap, Buddy, FRAME, HUGE, Ours, Pager};
use self::workloads::{Pattern, Replay, players};
use crate::output::{Report, Section, Table, Verdict, figure};
use crate::targets;
use crate::timing::Timing;

/// The memory of the comparisons.
const GIB: u64 = 1 << 30;
/// umalloc's contestants.
const OURS: [&str; 2] = ["hinted", "pinned"];
/// The others.
const PEERS: [&str; 2] = ["bitmap-allocator", "buddy_system_allocator"];

/// Each compared pattern, and its threads.
const COMPARED: [(&str, Pattern, u64); 6] = [
    ("repeat", Pattern::Repeat(0), 1),
    ("bulk", Pattern::Bulk(30_000), 1),
    ("random", Pattern::Random(30_000), 1),
    ("repeat, two threads", Pattern::Repeat(0), 2),
    ("bulk, two threads", Pattern::Bulk(30_000), 2),
    ("random, two threads", Pattern::Random(30_000), 2),
];

/// The sizes of memory for runs of mixed lengths.
const MIXED: [(&str, u64); 2] = [("1 GiB", GIB), ("64 GiB", 64 * GIB)];

/// The sizes of memory over which the cost should be flat.
const SIZES: [(&str, u64); 4] = [
    ("64 MiB", 64 << 20),
    ("1 GiB", GIB),
    ("32 GiB", 32 * GIB),
    ("1 TiB", 1024 * GIB),
];
/// What is timed on each.
const SCALED: [(&str, Pattern); 5] = [
    ("repeat", Pattern::Repeat(0)),
    ("bulk", Pattern::Bulk(4096)),
    ("random", Pattern::Random(4096)),
    ("8 frames", Pattern::Repeat(3)),
    ("2 MiB", Pattern::Repeat(9)),
];

/// What `$make` gives for each contestant in turn, with `$pager` as its type, beside its name.
/// bitmap-allocator needs another `$tree` for more than 4 GiB.
macro_rules! for_each_pager {
    (|$pager:ident| $make:expr $(, $tree:ty)?) => {
        for_each_pager!($pager, $make, Ours<Hinted>, Ours<Pinned>, Bitmap<$($tree)?>, Buddy)
    };
    ($pager:ident, $make:expr, $($type:ty),*) => {{
        let names = OURS.into_iter().chain(PEERS).map(String::from);
        names.zip([$({ type $pager = $type; $make }),*]).collect::<Vec<_>>()
    }};
}

/// The results.
#[derive(Serialize)]
pub struct Results {
    /// The patterns, and then the traces. Times are for each thread.
    compared: Vec<Race>,
    /// Runs of mixed lengths, with every contestant in each size of memory.
    mixed: Race,
    /// For each trace, the huge pages that are left with the hint, and then by each contestant
    /// without it.
    left: Vec<(String, Vec<usize>)>,
    /// For each kind of churn, each contestant's whole huge pages.
    churned: Vec<(&'static str, Vec<(String, usize)>)>,
    /// A race between the sizes of memory, for each pattern.
    scaled: Vec<Race>,
    /// For each size, the nanoseconds that adding it takes for each GiB.
    start_up: Vec<f64>,
}

/// Runs everything.
pub fn run(timing: &Timing) -> Result<Results> {
    let track = timing.track(COMPARED.len() + 2 * LINUX_PAGES.len() + 1 + SCALED.len())?;
    let mut compared = Vec::new();
    for (name, pattern, threads) in COMPARED {
        let teams = for_each_pager!(|A| players(A::new(GIB), pattern, threads));
        let mut race = track.race(name, teams)?;
        let times = race.times.iter_mut().flat_map(|it| &mut it.nanoseconds);
        times.for_each(|time| *time *= threads as f64);
        compared.push(race);
    }
    let mut left = Vec::new();
    for trace in LINUX_PAGES.map(|trace| trace.load()) {
        for (suffix, is_hinted) in [("", false), (", lasting", true)] {
            let teams =
                for_each_pager!(|A| Replay::new(A::new(GIB), &trace, is_hinted).into_team());
            compared.push(track.race(trace.name.clone() + suffix, teams)?);
        }
        let hinted = Replay::new(Ours::<Pinned>::new(GIB), &trace, true).broken_pages();
        let plain = for_each_pager!(|A| Replay::new(A::new(GIB), &trace, false).broken_pages());
        let broken = [hinted].into_iter().chain(plain.into_iter().map(|it| it.1));
        let whole = broken.map(|pages| (GIB / FRAME / HUGE) as usize - pages);
        left.push((trace.name.clone(), whole.collect()));
    }
    // One race, so that the two sizes are compared in pairs of slices too.
    let [(_, small), (_, large)] = MIXED;
    let sizes = [
        for_each_pager!(|A| mixer::<A>(small)),
        for_each_pager!(|A| mixer::<A>(large), BitAlloc16M),
    ];
    let teams = MIXED.into_iter().zip(sizes).flat_map(|((size, _), teams)| {
        (teams.into_iter()).map(move |(name, team)| (entrant(&name, size), team))
    });
    let mixed = track.race("mixed runs", teams.collect())?;
    let mut scaled = Vec::new();
    for (name, pattern) in SCALED {
        let team = |bytes| players(half_full(bytes, pattern), pattern, 1);
        let teams = SIZES.map(|(size, bytes)| (size.to_owned(), team(bytes)));
        scaled.push(track.race(name, teams.into())?);
    }
    let churned = |churn: Churn| (churn.name, for_each_pager!(|A| churn.whole_pages::<A>(GIB)));
    Ok(Results {
        compared,
        mixed,
        left,
        churned: CHURNS.map(churned).into(),
        scaled,
        start_up: SIZES.map(|(_, bytes)| start_up(bytes)).into(),
    })
}

/// What the race of mixed runs calls a contestant in one size of memory.
fn entrant(name: &str, size: &str) -> String {
    format!("{name}, {size}")
}

/// An allocator of `bytes`, whose lower half is taken. For a `pattern` of runs, each huge page there
/// has a free frame, which a search must get past.
fn half_full(bytes: u64, pattern: Pattern) -> Ours<Pinned> {
    let ours = Ours::new(bytes);
    let half = ours.frames.alloc_run(Request::bytes(bytes / 2));
    let start = half.expect("it is all free").into_raw();
    if matches!(pattern, Pattern::Repeat(1..)) {
        let pages = (start..start + bytes / 2).step_by((HUGE * FRAME) as usize);
        pages.for_each(|page| ours.put(page));
    }
    ours
}

/// The nanoseconds that adding `bytes` takes for each GiB: the median of five.
fn start_up(bytes: u64) -> f64 {
    let time = |_| {
        let mut ours = Ours::<Pinned>::empty(bytes);
        let start = Instant::now();
        ours.fill(bytes);
        start.elapsed().as_nanos() as f64 * GIB as f64 / bytes as f64
    };
    median((0..5).map(time).collect())
}

impl Results {
    /// Each peer's time over each of ours, on the pattern `name` or on all the traces.
    fn leads(&self, name: &str) -> Vec<(String, f64)> {
        let (patterns, traces) = self.compared.split_at(COMPARED.len());
        let mut leads = Vec::new();
        for race in match name {
            "traces" => Vec::from_iter(traces),
            _ => Vec::from_iter(patterns.iter().filter(|race| race.name == name)),
        } {
            for (peer, ours) in PEERS
                .into_iter()
                .flat_map(|peer| OURS.map(|ours| (peer, ours)))
            {
                let what = format!("{}: {peer} over {ours}", race.name);
                leads.extend(race.ratio(peer, ours).map(|ratio| (what, ratio)));
            }
        }
        leads
    }
}

impl Report for Results {
    fn sections(&self) -> Vec<Section> {
        let names = || OURS.into_iter().chain(PEERS);
        let versus = Versus {
            ours: &OURS,
            rivals: &PEERS,
        };
        let speed = versus.section(
            "workload",
            "a pair on each thread in 1 GiB",
            &self.compared,
            &[],
        );
        let mut mixed = Table::new("memory", names());
        for (size, _) in MIXED {
            let times = names().map(|name| self.mixed.of(&entrant(name, size)));
            mixed.row(size, times.map(|times| figure(times.map(Times::median))));
        }
        let mut left = Table::new(
            "trace",
            ["pinned, with `lasting`"].into_iter().chain(names()),
        );
        for (name, pages) in &self.left {
            left.row(name, pages);
        }
        let mut whole = Table::new("churn", names());
        for (name, pages) in &self.churned {
            whole.row(name, pages.iter().map(|(_, pages)| pages));
        }
        let mut scale = tables::times("workload", &self.scaled);
        let start_up = self.start_up.iter().map(|&time| figure(time));
        scale.row("start-up, for each GiB", start_up);

        let of_mixed =
            "Nanoseconds to replace a run of 1 to 600 frames, in memory that is half full";
        let of_left =
            "Wholly free huge pages of 512, once all but a trace's unmovable pages are freed";
        let of_whole = "Wholly free huge pages of 512, after churn at half full";
        let of_scale = "Nanoseconds by the size of memory, half of it taken, with the pinned guard";
        vec![
            speed.at("kernel-frames"),
            Section::table(of_mixed, &mixed).at("frames-mixed"),
            Section::table(of_left, &left).at("frames-lasting"),
            Section::table(of_whole, &whole),
            Section::table(of_scale, &scale),
        ]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let [(small, _), (large, _)] = MIXED;
        let mixed = |[a, b]: [(&str, &'static str); 2]| {
            Some((
                a.1,
                self.mixed.ratio(&entrant(a.0, a.1), &entrant(b.0, b.1))?,
            ))
        };
        let mixed_leads = |ours, peer| {
            let leads = [small, large].map(|size| mixed([(peer, size), (ours, size)]));
            leads.into_iter().flatten().collect()
        };
        let more_pages = |ours, _| {
            let more = |(name, pages): &(&'static str, Vec<(String, usize)>)| {
                let of = |who: &str| Some(pages.iter().find(|it| it.0 == who)?.1 as f64);
                Some((*name, of(ours)? - of(PEERS[0])?.max(of(PEERS[1])?)))
            };
            self.churned.iter().filter_map(more).collect()
        };
        [
            targets::FRAMES.verdicts(|name, _| self.leads(name)),
            targets::MIXED_RUNS.verdicts(mixed_leads),
            targets::MIXED_GROWTH
                .verdicts(|ours, _| Vec::from_iter(mixed([(ours, large), (ours, small)]))),
            targets::FRAME_CHURN.verdicts(more_pages),
            targets::FRAME_GROWTH
                .verdicts(|_, _| tables::ratios(&self.scaled, SIZES[3].0, SIZES[0].0)),
        ]
        .concat()
    }
}
