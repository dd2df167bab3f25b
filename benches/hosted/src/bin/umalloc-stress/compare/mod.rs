//! `compare`: speed, memory and latency beside other allocators, on all the workloads.

pub mod observe;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use umalloc_measure::choices::or_all;
use umalloc_measure::race::Race;
use umalloc_measure::tables::{self, Versus};
use umalloc_measure::workload::Workload;

use self::observe::Observation;
use crate::contender::{Contender, Entry};
use crate::experiments::{Confidence, ministat};
use crate::output::{Report, Section, Table, Verdict, figure, progress};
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
    /// How sure a comparison of two must be.
    #[command(flatten)]
    confidence: Confidence,
}

/// The results of `compare`.
#[derive(Serialize)]
pub struct Compare {
    /// A race of all the allocators for each workload.
    races: Vec<Race>,
    /// Memory and latency, for each workload and allocator.
    observations: Vec<Observation>,
    /// The confidence for a comparison of two.
    confidence: Confidence,
}

/// Runs the races, and then the other measurements.
pub fn run(args: &Args) -> Result<Compare> {
    let mut workloads = or_all(&args.workloads, Workload::value_variants());
    let contenders = or_all(&args.allocators, &Contender::all_ample());
    Contender::warn_if_indirect(&contenders);
    let able =
        |workload| Vec::from_iter(contenders.iter().copied().filter(|who| who.runs(workload)));
    workloads.retain(|&workload| !able(workload).is_empty());
    ensure!(!workloads.is_empty(), "the bare bucket cannot run that");

    let track = args.timing.track(workloads.len())?;
    let mut races = Vec::new();
    for &workload in &workloads {
        let team = |entry: Entry| (entry.workload)(workload);
        races.push(track.race_ample(workload, &able(workload), team)?);
    }
    drop(track);

    let mut observations = Vec::new();
    if !args.speed_only {
        let bar = progress(workloads.len()).with_message("memory and latency");
        for workload in bar.wrap_iter(workloads.into_iter()) {
            for &who in contenders.iter().filter(|&&who| who != Contender::Bare) {
                observations.push(observe::run(workload, who)?);
            }
        }
    }
    Ok(Compare {
        races,
        observations,
        confidence: args.confidence,
    })
}

/// Those of `races` that the geometric means are taken over.
pub fn standard(races: &[Race]) -> Vec<Race> {
    let is_standard =
        |race: &&Race| Workload::from_str(&race.name, false).is_ok_and(Workload::is_standard);
    races.iter().filter(is_standard).cloned().collect()
}

impl Compare {
    /// A section with the `text` of each observation.
    fn observed(&self, caption: &str, text: impl Fn(&Observation) -> String) -> Section {
        let cells =
            (self.observations.iter()).map(|seen| (seen.workload, &seen.allocator, text(seen)));
        Section::table(caption, &Table::of_cells("workload", cells))
    }
}

impl Report for Compare {
    fn sections(&self) -> Vec<Section> {
        let (races, names) = (&self.races, tables::contestants(&self.races));
        let mut sections = vec![Section::table(
            "Nanoseconds a pair",
            &tables::times("workload", races),
        )];
        for ours in ["heap", "pinned", "hosted"] {
            let (ours, rivals): (Vec<_>, Vec<_>) = names.iter().partition(|&&name| name == ours);
            if !ours.is_empty() && !rivals.is_empty() {
                let versus = Versus {
                    ours: &ours,
                    rivals: &rivals,
                };
                sections.push(versus.section("workload", "a pair", races, &standard(races)));
            }
        }
        if let [first, second] = names[..] {
            let compare = |race| ministat(race, [first, second], self.confidence);
            sections.extend(races.iter().filter_map(compare));
        }
        if let Some(Observation { clock_ns, .. }) = self.observations.first() {
            let of_calls = format!(
                "Nanoseconds for one call, median / 99.9%, including {clock_ns} to read the clock"
            );
            sections.extend([
                self.observed("Peak resident memory of the process, in MiB", |seen| {
                    figure(seen.peak_kib.map(|kib| kib as f64 / 1024.))
                }),
                self.observed(&of_calls, |seen| {
                    format!("{} / {}", seen.median_ns, seen.tail_ns)
                }),
                self.observed("Microseconds for the worst call", |seen| {
                    figure(f64::from(seen.worst_ns) / 1e3)
                }),
            ]);
        }
        sections
    }

    fn verdicts(&self) -> Vec<Verdict> {
        targets::WORKLOADS.on(&standard(&self.races))
    }
}
