//! `stress`: random requests on many threads, with every block's contents checked.

use crate::output::{Report, Section, Table, progress};
use crate::peers::OnRegion;
use anyhow::Result;
use clap::value_parser;
use serde_json::json;
use umalloc::Heap;
use umalloc::hosted::HostedHeap;

use umalloc_hosted_tests::checked::{Phase, Plan};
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
}

/// Runs the test on `HostedHeap`, and then on plain `Heap::new()`.
pub fn run(args: &Args) -> Result<Report> {
    let plan = (args.crew).plan(args.operations, vec![Phase::MIXED; GENERATIONS]);
    let bar = progress(2 * GENERATIONS);
    let advance = &mut || bar.inc(1);
    let owner = OnRegion::<Heap>::new(plan.threads * REGION_PER_THREAD);
    let (hosted, heap) = (&HostedHeap::new(), owner.heap());
    let runs = [
        ("hosted", reclaiming::run(&plan, hosted, hosted, advance)?),
        ("heap", reclaiming::run(&plan, heap, heap, advance)?),
    ];

    let columns = [
        "allocations",
        "reallocations",
        "cross-thread frees",
        "bytes checked",
    ];
    let mut table = Table::new("allocator", columns);
    for (name, tally) in &runs {
        let cells = [
            tally.allocations,
            tally.reallocations,
            tally.cross_thread_frees,
            tally.bytes_checked,
        ];
        table.row(name, cells);
    }
    let caption = format!(
        "Passed with --seed {} --threads {}",
        plan.seed, plan.threads
    );
    let results = json!({ "plan": plan, "runs": runs });
    Ok(Report::new(results, vec![Section::table(caption, &table)]))
}
