//! `stress`: random requests on many threads, with every block's contents checked.

use crate::output::{Report, Section, Table, progress};
use crate::peers::OnRegion;
use anyhow::Result;
use clap::{ValueEnum, value_parser};
use serde::Serialize;
use umalloc::Heap;
use umalloc::hosted::HostedHeap;

use umalloc_hosted_tests::checked::{Phase, Plan, Tally};
use umalloc_hosted_tests::reclaiming;

/// Times that all the threads end and new ones inherit their blocks.
const GENERATIONS: usize = 8;

/// The memory of the plain heap, for each thread.
const REGION_PER_THREAD: usize = 64 << 20;

/// The options that `stress` and `soak` share.
#[derive(clap::Args)]
pub struct Crew {
    /// The seed of every thread's choices [default: random].
    #[arg(long)]
    seed: Option<u64>,
    /// Threads at a time. They end and are replaced several times in a run.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..=256))]
    pub threads: u16,
}

impl Crew {
    /// A plan of `operations` for each thread. The seed is printed now, since a crash could not.
    pub fn plan(&self, operations: u64, phases: Vec<Phase>) -> Plan {
        let seed = self.seed.unwrap_or_else(|| fastrand::u32(..).into());
        eprintln!("seed {seed}");
        Plan {
            seed,
            threads: self.threads.into(),
            operations,
            phases,
        }
    }
}

/// The options of `stress`.
#[derive(clap::Args)]
pub struct Args {
    /// The seed and the threads.
    #[command(flatten)]
    crew: Crew,
    /// Operations for each thread.
    #[arg(long, default_value_t = 500_000, value_parser = value_parser!(u64).range(1..))]
    operations: u64,
    /// The heaps to test.
    #[arg(long, value_delimiter = ',', default_value = "hosted,heap")]
    allocators: Vec<Target>,
}

/// A heap to test.
#[derive(Clone, Copy, ValueEnum)]
enum Target {
    /// `HostedHeap`.
    Hosted,
    /// Plain `Heap::new()`, on a region.
    Heap,
}

/// The results of `stress`.
#[derive(Serialize)]
pub struct Stress {
    /// What was run.
    plan: Plan,
    /// What was done on each heap.
    runs: Vec<(&'static str, Tally)>,
}

/// Runs the test on each chosen heap.
pub fn run(args: &Args) -> Result<Stress> {
    let plan = args
        .crew
        .plan(args.operations, vec![Phase::MIXED; GENERATIONS]);
    let bar = progress(args.allocators.len() * GENERATIONS);
    let mut runs = Vec::new();
    for target in &args.allocators {
        let advance = &mut || bar.inc(1);
        runs.push(match target {
            Target::Hosted => {
                let heap = HostedHeap::new();
                ("hosted", reclaiming::run(&plan, &heap, &heap, advance)?)
            }
            Target::Heap => {
                let owner = OnRegion::<Heap>::new(plan.threads * REGION_PER_THREAD);
                (
                    "heap",
                    reclaiming::run(&plan, owner.heap(), owner.heap(), advance)?,
                )
            }
        });
    }
    Ok(Stress { plan, runs })
}

impl Report for Stress {
    fn sections(&self) -> Vec<Section> {
        let columns = [
            "allocations",
            "reallocations",
            "cross-thread frees",
            "bytes checked",
        ];
        let mut table = Table::new("allocator", columns);
        for (name, tally) in &self.runs {
            let cells = [
                tally.allocations,
                tally.reallocations,
                tally.cross_thread_frees,
                tally.bytes_checked,
            ];
            table.row(name, cells);
        }
        let Plan { seed, threads, .. } = self.plan;
        let caption = format!("Passed with --seed {seed} --threads {threads}");
        vec![Section::table(caption, &table)]
    }
}
