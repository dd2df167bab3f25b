//! `locks`: the locks that each workload takes on 64 simulated CPUs. These are counts, not speeds.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use umalloc::Reclaim;
use umalloc_measure::workload::{Team, Workload};

use crate::output::{Report, Section, Table, Verdict, progress};
use crate::simulated::{CPUS, HEAP, Simulated};

/// The memory of the simulated machine. Little of it is touched.
const MEMORY: u64 = 8 << 30;

/// Pairs on each CPU before counting starts. A quarter as many are counted.
const PAIRS: u64 = 100_000;

/// The most that a heap-wide lock may be taken for each thousand operations in steady state.
const TARGET: f64 = 0.1;

/// The options of `locks`.
#[derive(clap::Args)]
pub struct Args {
    /// Run only these workloads.
    #[arg(long, short, value_delimiter = ',')]
    workloads: Vec<Workload>,
}

/// Who can meet at a lock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Reach {
    /// One CPU's cache. Another CPU takes its lock only to flush it.
    Cpu,
    /// One class's depot.
    Depot,
    /// One class's keg.
    Keg,
    /// Any other lock, which all classes share.
    Heap,
}

impl Reach {
    /// The reach of a lock around a value of the type `name`.
    fn of(name: &str) -> Self {
        match name {
            _ if name.contains("::port::") => Self::Cpu,
            _ if name.contains("::depot::") => Self::Depot,
            _ if name.contains("::keg::") => Self::Keg,
            _ => Self::Heap,
        }
    }
}

/// One workload's acquisitions for each thousand operations.
#[derive(Serialize, Deserialize)]
pub struct Row {
    /// The workload.
    pub workload: Workload,
    /// The sum over the locks of each reach.
    by_reach: BTreeMap<Reach, f64>,
    /// The shared lock that was taken most.
    pub busiest: f64,
}

/// The results of `locks`.
#[derive(Serialize, Deserialize)]
pub struct Locks(pub Vec<Row>);

/// Counts each chosen workload.
pub fn run(args: &Args) -> anyhow::Result<Locks> {
    Simulated::boot(MEMORY)?;
    let workloads = match &args.workloads[..] {
        [] => Workload::value_variants(),
        chosen => chosen,
    };
    let workloads = progress(workloads.len()).wrap_iter(workloads.iter().copied());
    Ok(Locks(workloads.map(count).collect()))
}

/// Runs a worker of `workload` on every CPU until it is steady, and then counts.
fn count(workload: Workload) -> Row {
    let mut workers = Team::new();
    while workers.len() < CPUS {
        let mut team = workload.team::<Simulated>();
        // Teams share their scripts, so each gets a different start to keep them out of step.
        for (cpu, worker) in (workers.len()..).zip(&mut team) {
            Simulated::switch_to(cpu);
            worker.run(worker.settling_steps() * workers.len() as u64 / (8 * CPUS as u64));
        }
        workers.append(&mut team);
    }
    let pairs: u64 = workers.iter().map(|worker| worker.pairs()).sum();
    let wanted = if workload == Workload::Large {
        PAIRS / 100
    } else {
        PAIRS
    };
    let turns = (wanted * CPUS as u64).div_ceil(pairs);
    let mut take_turns = |turns: u64| {
        for turn in 0..turns as usize {
            // A server's new thread may start on any CPU.
            let moved = if workload == Workload::Server {
                turn
            } else {
                0
            };
            for (cpu, worker) in workers.iter_mut().enumerate() {
                Simulated::switch_to((cpu + moved) % CPUS);
                worker.run(1);
            }
        }
        Simulated::take_lock_counts()
    };
    take_turns(turns);
    let turns = turns.div_ceil(4);
    let counts = take_turns(turns);

    drop(workers);
    HEAP.reclaim(Reclaim::DrainCpu);
    let (mut by_reach, mut busiest) = (BTreeMap::new(), 0.);
    for ((_, name), count) in counts {
        let (reach, rate) = (
            Reach::of(name),
            1e3 * count as f64 / (2 * turns * pairs) as f64,
        );
        *by_reach.entry(reach).or_default() += rate;
        if reach != Reach::Cpu {
            busiest = rate.max(busiest);
        }
    }
    Row {
        workload,
        by_reach,
        busiest,
    }
}

impl Row {
    /// The acquisitions of all locks of `reach`.
    fn rate(&self, reach: Reach) -> f64 {
        self.by_reach.get(&reach).copied().unwrap_or(0.)
    }
}

impl Report for Locks {
    fn sections(&self) -> Vec<Section> {
        let columns = [
            "own CPU's",
            "depots",
            "kegs",
            "heap-wide",
            "busiest shared lock",
        ];
        let mut table = Table::new("workload", columns);
        for row in &self.0 {
            let rates = [Reach::Cpu, Reach::Depot, Reach::Keg, Reach::Heap].map(|r| row.rate(r));
            let rates = rates.into_iter().chain([row.busiest]);
            table.row(row.workload, rates.map(|rate| format!("{rate:.3}")));
        }
        let caption = format!(
            "Lock acquisitions for each thousand operations on {CPUS} simulated CPUs \
             (counts, not speeds)"
        );
        vec![Section::table("locks", caption, &table)]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        use Workload::{Buffers, Grow, Large, TwoBuffers};
        // These ask for blocks above the largest class, which come from the ranges by design.
        let classes = |row: &&Row| !matches!(row.workload, Grow | Large | Buffers | TwoBuffers);
        let rates = self
            .0
            .iter()
            .filter(classes)
            .map(|row| row.rate(Reach::Heap));
        let what = "heap-wide locks, worst workload within the classes";
        vec![Verdict::at_most(what, rates.reduce(f64::max), TARGET)]
    }
}
