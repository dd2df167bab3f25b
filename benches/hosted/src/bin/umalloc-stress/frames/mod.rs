//! `frames`: the page-frame allocator beside two others, and on memory of growing size.

mod churn;
mod mixed;
mod pagers;
mod workloads;

use std::time::Instant;

use anyhow::Result;
use bitmap_allocator::BitAlloc16M;
use serde::{Deserialize, Serialize};
use umalloc::frames::Request;
use umalloc::platform::{Hinted, Pinned};
use umalloc_stress::race::{Race, Times, median};
use umalloc_stress::trace::LINUX_PAGES;

use self::churn::CHURNS;
use self::mixed::mixer;
use self::pagers::{Bitmap, Buddy, FRAME, HUGE, Ours, Pager};
use self::workloads::{Pattern, Replay, players};
use crate::output::{Report, Section, Table, Verdict, figure};
use crate::timing::{Timing, time_table};

/// The memory of the comparisons.
const GIB: u64 = 1 << 30;
/// umalloc's contestants.
const OURS: [&str; 2] = ["hinted", "pinned"];
/// The others.
const PEERS: [&str; 2] = ["bitmap-allocator", "buddy_system_allocator"];

/// Each compared pattern, its threads, and how many times faster than the faster peer we aim to be.
const COMPARED: [(&str, Pattern, u64, f64); 6] = [
    ("repeat", Pattern::Repeat(0), 1, 2.0),
    ("bulk", Pattern::Bulk(30_000), 1, 1.2),
    ("random", Pattern::Random(30_000), 1, 2.0),
    ("repeat, two threads", Pattern::Repeat(0), 2, 4.0),
    ("bulk, two threads", Pattern::Bulk(30_000), 2, 1.2),
    ("random, two threads", Pattern::Random(30_000), 2, 4.0),
];
/// The aim on the traces.
const TRACE_AIM: f64 = 1.2;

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
macro_rules! for_each_pager {
    (|$pager:ident| $make:expr) => {
        for_each_pager!($pager, $make, Ours<Hinted>, Ours<Pinned>, Bitmap, Buddy)
    };
    ($pager:ident, $make:expr, $($type:ty),*) => {{
        let names = OURS.into_iter().chain(PEERS).map(String::from);
        names.zip([$({ type $pager = $type; $make }),*]).collect::<Vec<_>>()
    }};
}

/// The results.
#[derive(Deserialize, Serialize)]
pub struct Results {
    /// The comparisons, each with its aim. Times are for each thread.
    pub compared: Vec<(Race, f64)>,
    /// Runs of mixed lengths, with every contestant in each size of memory.
    mixed: Race,
    /// For each trace, the huge pages that are left with the hint, and then by each contestant
    /// without it.
    left: Vec<(String, Vec<usize>)>,
    /// For each kind of churn, each contestant's whole huge pages.
    churned: Vec<(String, Vec<(String, usize)>)>,
    /// A race between the sizes of memory, for each pattern.
    scaled: Vec<Race>,
    /// For each size, the nanoseconds that adding it takes for each GiB.
    start_up: Vec<f64>,
}

/// Runs everything.
pub fn run(timing: &Timing) -> Result<Results> {
    let track = timing.track(COMPARED.len() + 2 * LINUX_PAGES.len() + 1 + SCALED.len())?;
    let mut compared = Vec::new();
    for (name, pattern, threads, aim) in COMPARED {
        let teams = for_each_pager!(|A| players(A::new(GIB), pattern, threads));
        let mut race = track.race(name, teams)?;
        let times = race.times.iter_mut().flat_map(|it| &mut it.nanoseconds);
        times.for_each(|time| *time *= threads as f64);
        compared.push((race, aim));
    }
    let mut left = Vec::new();
    for trace in LINUX_PAGES.map(|trace| trace.load()) {
        for (suffix, is_hinted) in [("", false), (", lasting", true)] {
            let teams =
                for_each_pager!(|A| Replay::new(A::new(GIB), &trace, is_hinted).into_team());
            compared.push((track.race(trace.name.clone() + suffix, teams)?, TRACE_AIM));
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
        for_each_pager!(
            A,
            mixer::<A>(large),
            Ours<Hinted>,
            Ours<Pinned>,
            Bitmap<BitAlloc16M>,
            Buddy
        ),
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
    Ok(Results {
        compared,
        mixed,
        left,
        churned: (CHURNS.iter())
            .map(|churn| {
                (
                    churn.name.into(),
                    for_each_pager!(|A| churn.whole_pages::<A>(GIB)),
                )
            })
            .collect(),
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

/// The faster peer's time over that of `ours`.
fn lead(race: &Race, ours: &str) -> Option<f64> {
    let ratios = PEERS.iter().filter_map(|peer| race.ratio(peer, ours));
    ratios.min_by(f64::total_cmp)
}

impl Report for Results {
    fn sections(&self) -> Vec<Section> {
        let leads = OURS.map(|ours| format!("lead, {ours}"));
        let names = || OURS.into_iter().chain(PEERS);
        let mut speed = Table::new("workload", names().chain(leads.iter().map(|it| &**it)));
        for (race, _) in &self.compared {
            let times = race.times.iter().map(|times| figure(times.median()));
            let leads = OURS.map(|ours| figure(lead(race, ours)));
            speed.row(&race.name, times.chain(leads));
        }
        let mut mixed = Table::new("memory", names());
        for (size, _) in MIXED {
            let times = names().map(|name| self.mixed.of(&entrant(name, size)));
            mixed.row(size, times.map(|times| figure(times.map(Times::median))));
        }
        let mut left = Table::new("trace", ["with `lasting`"].into_iter().chain(names()));
        for (name, pages) in &self.left {
            left.row(name, pages);
        }
        let mut whole = Table::new("churn", names());
        for (name, pages) in &self.churned {
            whole.row(name, pages.iter().map(|(_, pages)| pages));
        }
        let mut scale = time_table("workload", &self.scaled);
        let start_up = self.start_up.iter().map(|&time| figure(time));
        scale.row("start-up, for each GiB", start_up);
        vec![
            Section::table(
                "frames-speed",
                "Nanoseconds to allocate and free, for each thread, in 1 GiB. The lead is the faster \
                 peer's time over umalloc's",
                &speed,
            ),
            Section::table(
                "frames-mixed",
                "Nanoseconds to replace a run of 1 to 600 frames, in memory that is half full",
                &mixed,
            ),
            Section::table(
                "frames-lasting",
                "Wholly free huge pages of 512, once all but a trace's unmovable pages are freed",
                &left,
            ),
            Section::table(
                "frames-churn",
                "Wholly free huge pages of 512, after churn at half full",
                &whole,
            ),
            Section::table(
                "frames-scale",
                "Nanoseconds by the size of memory, half of it taken, with the pinned guard",
                &scale,
            ),
        ]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let speed = self.compared.iter().flat_map(|(race, aim)| {
            let what = |ours| format!("{}: lead, {ours}", race.name);
            OURS.map(|ours| Verdict::at_least(what(ours), lead(race, ours), *aim))
        });
        let whole = self.churned.iter().map(|(name, pages)| {
            let pages: Vec<_> = pages.iter().map(|&(_, pages)| pages as f64).collect();
            let more = pages[0].min(pages[1]) - pages[2].max(pages[3]);
            Verdict::at_least(
                format!("{name}: huge pages more than a peer"),
                Some(more),
                0.0,
            )
        });
        let flat = self.scaled.iter().map(|race| {
            let what = format!("{}: time in 1 TiB over that in 64 MiB", race.name);
            Verdict::at_most(what, race.ratio(SIZES[3].0, SIZES[0].0), 1.5)
        });
        let ratio = |a: &str, b: &str, [of_a, of_b]: [usize; 2]| {
            (self.mixed).ratio(&entrant(a, MIXED[of_a].0), &entrant(b, MIXED[of_b].0))
        };
        let mixed = OURS.into_iter().flat_map(|ours| {
            let leads = PEERS.map(|peer| {
                let both = ratio(peer, ours, [0, 0]).zip(ratio(peer, ours, [1, 1]));
                let mean = both.map(|(small, large)| (small * large).sqrt());
                Verdict::at_least(
                    format!("mixed runs: mean lead over {peer}, {ours}"),
                    mean,
                    1.0,
                )
            });
            let what = format!("mixed runs: time in 64 GiB over that in 1 GiB, {ours}");
            (leads.into_iter()).chain([Verdict::at_most(what, ratio(ours, ours, [1, 0]), 1.5)])
        });
        speed.chain(mixed).chain(whole).chain(flat).collect()
    }
}
