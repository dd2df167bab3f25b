//! `compare`: speed, memory and latency beside other allocators, on all the workloads.

pub mod observe;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;
use umalloc_stress::race::Race;
use umalloc_stress::workload::Workload;

use self::observe::Observation;
use crate::contender::Contender;
use crate::experiments::{Confidence, ministat};
use crate::output::{Report, Section, Table, Verdict, figure, progress};
use crate::targets::{self, Measure};
use crate::timing::{Timing, contestants, ratio_table, time_table};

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
#[derive(Serialize, Deserialize)]
pub struct Compare {
    /// A race of all the allocators for each workload.
    pub races: Vec<Race>,
    /// Memory and latency, for each workload and allocator.
    pub observations: Vec<Observation>,
    /// The confidence for a comparison of two.
    confidence: Confidence,
}

/// `chosen` without repeats, or `all` if it is empty.
pub fn or_all<T: Copy + PartialEq>(chosen: &[T], all: &[T]) -> Vec<T> {
    let first = |&(index, item): &(usize, &T)| !chosen[..index].contains(item);
    match chosen {
        [] => all.to_vec(),
        _ => (chosen.iter().enumerate().filter(first).map(|pair| *pair.1)).collect(),
    }
}

/// Runs the races, and then the other measurements.
pub fn run(args: &Args) -> Result<Compare> {
    let workloads = or_all(&args.workloads, Workload::value_variants());
    let contenders = or_all(&args.allocators, &Contender::all_ample());
    Contender::warn_if_indirect(&contenders);
    let mut cells = Vec::new();
    for &workload in &workloads {
        let able = contenders.iter().filter(|who| who.runs(workload));
        cells.extend(able.map(|&who| (workload, who)));
    }
    ensure!(!cells.is_empty(), "the bare bucket cannot run that");
    let rows: Vec<_> = cells.chunk_by(|a, b| a.0 == b.0).collect();

    let track = (args.timing).track(rows.len())?;
    let mut report = Compare {
        races: Vec::new(),
        observations: Vec::new(),
        confidence: args.confidence,
    };
    for row in rows {
        let team = |&(workload, who): &(Workload, Contender)| {
            Ok((who.to_string(), (who.entry()?.workload)(workload)))
        };
        let teams = row.iter().map(team).collect::<Result<_>>()?;
        report.races.push(track.race(row[0].0, teams)?);
    }
    drop(track);
    if args.speed_only {
        return Ok(report);
    }

    cells.retain(|cell| cell.1 != Contender::Bare);
    let bar = progress(cells.len()).with_message("memory and latency");
    for (workload, who) in bar.wrap_iter(cells.into_iter()) {
        report.observations.push(observe::run(workload, who)?);
    }
    Ok(report)
}

impl Compare {
    /// The race of `workload`, if it was run.
    fn race(&self, workload: Workload) -> Option<&Race> {
        (self.races.iter()).find(|race| race.name == workload.to_string())
    }

    /// The time of `peer` over that of `ours` on each standard workload that both ran.
    fn standard_ratios(&self, peer: &str, ours: &str) -> Vec<(Workload, f64)> {
        let standard = Workload::value_variants().iter().copied();
        let ratio = |workload| Some((workload, self.race(workload)?.ratio(peer, ours)?));
        (standard.filter(|workload| workload.is_standard()))
            .filter_map(ratio)
            .collect()
    }

    /// The geometric mean of [`Self::standard_ratios`].
    pub fn mean_ratio(&self, peer: &str, ours: &str) -> Option<f64> {
        let ratios = self.standard_ratios(peer, ours);
        let mean = ratios.iter().map(|ratio| ratio.1).geometric_mean();
        (!ratios.is_empty()).then_some(mean)
    }

    /// The other allocators' times over that of `ours`, and their geometric means.
    fn ratios(&self, ours: &str) -> Table {
        let mut table = ratio_table("workload", &self.races, ours);
        let peers = contestants(&self.races).into_iter();
        let means = peers.filter(|&peer| peer != ours);
        let means = means.map(|peer| figure(self.mean_ratio(peer, ours)));
        table.row("geometric mean", means);
        table
    }

    /// A cell for each observation, with a row for each workload.
    fn observed(&self, cell: impl Fn(&Observation) -> String) -> Table {
        let rows = || self.observations.chunk_by(|a, b| a.workload == b.workload);
        let first = rows().next().unwrap_or_default();
        let mut table = Table::new("workload", first.iter().map(|seen| &seen.allocator));
        rows().for_each(|row| table.row(row[0].workload, row.iter().map(&cell)));
        table
    }
}

impl Report for Compare {
    fn sections(&self) -> Vec<Section> {
        let names = contestants(&self.races);
        let times = time_table("workload", &self.races);
        let mut sections = vec![Section::table("times", "Nanoseconds a pair", &times)];
        for ours in ["heap", "pinned", "hosted"] {
            if names.len() > 1 && names.contains(&ours) {
                let caption = format!("Time over that of {ours} (above 1, {ours} is faster)");
                sections.push(Section::table("ratios", caption, &self.ratios(ours)));
            }
        }
        if let [first, second] = names[..] {
            let compare = |race| ministat("versus", race, [first, second], self.confidence);
            sections.extend(self.races.iter().filter_map(compare));
        }
        if self.observations.is_empty() {
            return sections;
        }

        let peaks = self.observed(|seen| figure(seen.peak_kib.map(|kib| kib as f64 / 1024.)));
        let caption = "Peak resident memory of the process, in MiB";
        sections.push(Section::table("memory", caption, &peaks));
        let clock = self.observations[0].clock_ns;
        let caption = format!(
            "Nanoseconds for one call, median / 99.9%, including {clock} to read the clock"
        );
        let usual = self.observed(|seen| format!("{} / {}", seen.median_ns, seen.tail_ns));
        sections.push(Section::table("latency", caption, &usual));
        let worst = self.observed(|seen| figure(f64::from(seen.worst_ns) / 1e3));
        let caption = "Microseconds for the worst call";
        sections.push(Section::table("latency", caption, &worst));
        sections
    }

    fn verdicts(&self) -> Vec<Verdict> {
        targets::verdicts(Measure::Workloads, |ours, peer| {
            self.standard_ratios(peer, ours)
        })
    }
}
