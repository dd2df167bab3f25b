//! `crowded`: speed in heaps that are small or nearly full.

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use serde_json::json;
use umalloc_measure::choices::{distinct, or_all};
use umalloc_measure::crowded::Crowded;
use umalloc_measure::tables;

use super::{count_instructions, instruction_section, race_on_region};
use crate::contender::Contender;
use crate::output::{Report, progress};
use crate::targets;

/// The options of `crowded`.
#[derive(clap::Args)]
pub struct Args {
    /// Run only these workloads.
    #[arg(long, short, value_delimiter = ',', ignore_case = true)]
    workloads: Vec<Crowded>,
    /// The allocators to run.
    #[arg(long, short, value_delimiter = ',', value_parser = Contender::region_parser())]
    #[arg(default_value = "heap,pinned,talc,rlsf,arceos")]
    allocators: Vec<Contender>,
    /// What to measure.
    #[arg(long, short, value_delimiter = ',', default_value = "time")]
    measure: Vec<Measure>,
    /// Timed passes for each allocator, run in rotating order after one that is not timed.
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
}

/// A kind of figure.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Nanoseconds a step.
    Time,
    /// Instructions a step. Needs valgrind.
    Instructions,
}

impl Args {
    /// The workloads and the allocators to run.
    fn chosen(&self) -> (Vec<Crowded>, Vec<Contender>) {
        let workloads = or_all(&self.workloads, Crowded::value_variants());
        (workloads, distinct(self.allocators.clone()))
    }
}

/// Measures each workload.
pub fn run(args: &Args) -> Result<Report> {
    let (workloads, rivals) = args.chosen();
    let (mut times, mut instructions) = (Vec::new(), Vec::new());
    if args.measure.contains(&Measure::Time) {
        for workload in progress(workloads.len()).wrap_iter(workloads.iter()) {
            let (trace, bytes) = (workload.trace(), workload.shape().0 as u64);
            times.push(race_on_region(&trace, bytes, &rivals, args.rounds)?);
        }
    }
    if args.measure.contains(&Measure::Instructions) {
        instructions = count_instructions()?;
    }
    let mut sections = tables::sections("kernel-crowded", "workload", "a step", &times);
    sections.extend(instruction_section("workload", &instructions));
    let results = json!({ "times": times, "instructions": instructions });
    Ok(Report::new(results, sections).judged(targets::CROWDED.on(&times)))
}

/// Plays each workload once on each allocator, for callgrind.
pub fn probe(args: &Args) -> Result<()> {
    let (workloads, rivals) = args.chosen();
    for workload in workloads {
        let bytes = workload.shape().0 as u64;
        super::probe(&workload.trace(), bytes, &rivals)?;
    }
    Ok(())
}
