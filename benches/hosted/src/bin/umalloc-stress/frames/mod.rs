//! `frames`: the page-frame allocator beside two others.

mod mixed;
mod pagers;
mod workloads;

use anyhow::Result;
use bitmap_allocator::BitAlloc16M;
use serde_json::json;
use umalloc::platform::{Hinted, Pinned};
use umalloc_measure::race::{Race, Times};
use umalloc_measure::tables::Versus;
use umalloc_measure::trace::LINUX_PAGES;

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
    ("repeat", Pattern::Repeat, 1),
    ("bulk", Pattern::Bulk(30_000), 1),
    ("random", Pattern::Random(30_000), 1),
    ("repeat, two threads", Pattern::Repeat, 2),
    ("bulk, two threads", Pattern::Bulk(30_000), 2),
    ("random, two threads", Pattern::Random(30_000), 2),
];

/// The sizes of memory for runs of mixed lengths.
const MIXED: [(&str, u64); 2] = [("1 GiB", GIB), ("64 GiB", 64 * GIB)];

/// What `$make` gives for each contestant in turn, with `$pager` as its type, beside its name.
/// bitmap-allocator needs another `$tree` for more than 4 GiB.
macro_rules! for_each_pager {
    (|$pager:ident| $make:expr $(, $tree:ty)?) => {
        for_each_pager!($pager, $make, Ours<Hinted>, Ours<Pinned>, Bitmap<$($tree)?>, Buddy)
    };
    ($pager:ident, $make:expr, $($type:ty),*) => {{
        names().map(String::from).zip([$({ type $pager = $type; $make }),*]).collect::<Vec<_>>()
    }};
}

/// Runs everything.
pub fn run(timing: &Timing) -> Result<Report> {
    let track = timing.track(COMPARED.len() + 2 * LINUX_PAGES.len() + 1)?;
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
        left.push((trace.name.clone(), Vec::from_iter(whole)));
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

    let sections = vec![
        speed_section(&compared),
        mixed_section(&mixed),
        left_section(&left),
    ];
    let results = json!({ "compared": compared, "mixed": mixed, "left": left });
    Ok(Report::new(results, sections).judged(verdicts(&mixed)))
}

/// What the race of mixed runs calls a contestant in one size of memory.
fn entrant(name: &str, size: &str) -> String {
    format!("{name}, {size}")
}

/// Every contestant.
fn names() -> impl Iterator<Item = &'static str> {
    OURS.into_iter().chain(PEERS)
}

/// The times of the patterns and the traces.
fn speed_section(races: &[Race]) -> Section {
    let (ours, rivals, unit) = (&OURS, &PEERS, "a pair on each thread in 1 GiB");
    let section = Versus { ours, rivals }.section("workload", unit, races, &[]);
    section.at("kernel-frames")
}

/// The times of the `race` of mixed runs.
fn mixed_section(race: &Race) -> Section {
    let mut table = Table::new("memory", names());
    for (size, _) in MIXED {
        let times = names().map(|name| race.of(&entrant(name, size)));
        table.row(size, times.map(|times| figure(times.map(Times::median))));
    }
    let caption = "Nanoseconds to replace a run of 1 to 600 frames, in memory that is half full";
    Section::table(caption, &table).at("frames-mixed")
}

/// For each trace, the huge pages that are `left` with the hint, and then by each contestant
/// without it.
fn left_section(left: &[(String, Vec<usize>)]) -> Section {
    let columns = ["pinned, with `lasting`"].into_iter().chain(names());
    let mut table = Table::new("trace", columns);
    for (name, pages) in left {
        table.row(name, pages);
    }
    let caption = "Wholly free huge pages of 512, once all but a trace's unmovable pages are freed";
    Section::table(caption, &table).at("frames-lasting")
}

/// The verdicts on the `race` of mixed runs.
fn verdicts(race: &Race) -> Vec<Verdict> {
    let sizes @ [small, large] = MIXED.map(|(size, _)| size);
    let leads = |ours, peer| {
        let lead = |size| {
            Some((
                size,
                race.ratio(&entrant(peer, size), &entrant(ours, size))?,
            ))
        };
        sizes.into_iter().filter_map(lead).collect()
    };
    let growth = |ours, _| {
        let ratio = race.ratio(&entrant(ours, large), &entrant(ours, small));
        Vec::from_iter(ratio.map(|ratio| (large, ratio)))
    };
    let mut verdicts = targets::MIXED_RUNS.verdicts(leads);
    verdicts.extend(targets::MIXED_GROWTH.verdicts(growth));
    verdicts
}
