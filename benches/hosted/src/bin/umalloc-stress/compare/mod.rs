//! `compare`: speed, memory and latency beside other allocators, on all the workloads.

pub mod observe;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;
use umalloc_measure::choices::or_all;
use umalloc_measure::ministat;
use umalloc_measure::race::Race;
use umalloc_measure::tables::{self, Versus};
use umalloc_measure::workload::Workload;

use self::observe::Observation;
use crate::contender::{Contender, Entry};
use crate::output::{Report, Section, Table, figure, progress};
use crate::targets;
use crate::timing::Timing;

/// The options of `compare`.
#[derive(clap::Args)]
pub struct Args {
    /// Run only these workloads.
    #[arg(long, short, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Run only these allocators. Exactly two are also compared as `ministat` does.
    #[arg(long, short, value_delimiter = ',')]
    allocators: Vec<Contender>,
    /// Leave out memory and latency, which take a process each.
    #[arg(long, short)]
    speed_only: bool,
    /// How long to measure.
    #[command(flatten)]
    timing: Timing,
}

/// Runs the races, and then the other measurements.
pub fn run(args: &Args) -> Result<Report> {
    let workloads = or_all(&args.workloads, Workload::value_variants());
    let contenders = or_all(&args.allocators, &Contender::all_ample());
    Contender::warn_if_indirect(&contenders);

    let track = args.timing.track(workloads.len())?;
    let mut races = Vec::new();
    for &workload in &workloads {
        let team = |entry: Entry| (entry.workload)(workload);
        races.push(track.race_ample(workload, &contenders, team)?);
    }
    drop(track);

    let mut observations = Vec::new();
    if !args.speed_only {
        let bar = progress(workloads.len()).with_message("memory and latency");
        for workload in bar.wrap_iter(workloads.into_iter()) {
            for &who in &contenders {
                observations.push(observe::run(workload, who)?);
            }
        }
    }

    let mut sections = speed_sections(&races);
    sections.extend(races.iter().filter_map(ministat::section));
    sections.extend(observed_sections(&observations));
    let results = json!({ "races": races, "observations": observations });
    Ok(Report::new(results, sections).judged(targets::WORKLOADS.on(&standard(&races))))
}

/// Those of `races` that the geometric means are taken over.
pub fn standard(races: &[Race]) -> Vec<Race> {
    let is_standard =
        |race: &&Race| Workload::from_str(&race.name, false).is_ok_and(Workload::is_standard);
    races.iter().filter(is_standard).cloned().collect()
}

/// Everyone's times, and then the others' over those of each of umalloc's heaps that ran.
fn speed_sections(races: &[Race]) -> Vec<Section> {
    let (names, times) = (tables::contestants(races), tables::times("workload", races));
    let mut sections = vec![Section::table("Nanoseconds a pair", &times)];
    for ours in ["heap", "pinned", "hosted"] {
        let (ours, rivals): (Vec<_>, Vec<_>) = names.iter().partition(|&&name| name == ours);
        if !ours.is_empty() && !rivals.is_empty() {
            let (ours, rivals) = (&ours, &rivals);
            let versus = Versus { ours, rivals };
            sections.push(versus.section("workload", "a pair", races, &standard(races)));
        }
    }
    sections
}

/// The tables of memory and latency, if there are any `observations`.
fn observed_sections(observations: &[Observation]) -> Vec<Section> {
    let Some(Observation { clock_ns, .. }) = observations.first() else {
        return Vec::new();
    };
    let section = |caption: &str, text: fn(&Observation) -> String| {
        let cells = (observations.iter()).map(|seen| (seen.workload, &seen.allocator, text(seen)));
        Section::table(caption, &Table::of_cells("workload", cells))
    };
    let of_calls =
        format!("Nanoseconds for one call, median / 99.9%, including {clock_ns} to read the clock");
    vec![
        section("Peak resident memory of the process, in MiB", |seen| {
            figure(seen.peak_kib.map(|kib| kib as f64 / 1024.))
        }),
        section(&of_calls, |seen| {
            format!("{} / {}", seen.median_ns, seen.tail_ns)
        }),
        section("Microseconds for the worst call", |seen| {
            figure(f64::from(seen.worst_ns) / 1e3)
        }),
    ]
}
