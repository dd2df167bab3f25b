//! `locks`: the locks that each workload takes on 64 simulated CPUs. These are counts, not speeds.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;
use umalloc::Reclaim;
use umalloc_measure::workload::{Team, Workload};

use crate::output::{Report, Section, Table, progress};
use crate::simulated::{CPUS, HEAP, Simulated};
use crate::targets;

/// The memory of the simulated machine. Little of it is touched.
const MEMORY: u64 = 8 << 30;

/// Pairs on each CPU before counting starts. A quarter as many are counted.
const PAIRS: u64 = 100_000;

/// Part of the name of the type that the arena's lock guards.
const ARENA: &str = "::arena::";

/// One workload's acquisitions for each thousand operations.
#[derive(Serialize)]
struct Row {
    /// The workload.
    workload: Workload,
    /// Those of the arena's lock, which all sizes share.
    arena: f64,
    /// Those of all other locks together, which are the depots'.
    others: f64,
    /// Those of the busiest of the others.
    busiest: f64,
}

/// Counts each workload.
pub fn run() -> Result<Report> {
    Simulated::boot(MEMORY)?;
    // Or a renamed type would make every workload look free of that lock.
    let at_boot = Simulated::take_lock_counts();
    let is_known = at_boot.keys().any(|(_, name)| name.contains(ARENA));
    ensure!(is_known, "adding a region took no lock in `{ARENA}`");

    let workloads = Workload::value_variants();
    let workloads = progress(workloads.len()).wrap_iter(workloads.iter().copied());
    let rows = Vec::from_iter(workloads.map(count));

    let columns = ["the arena's", "all depots'", "the busiest depot's"];
    let mut table = Table::new("workload", columns);
    for row in &rows {
        let rates = [row.arena, row.others, row.busiest];
        table.row(row.workload, rates.map(|rate| format!("{rate:.3}")));
    }
    let caption = format!("Locks taken in a thousand operations, on {CPUS} pinned CPUs");
    let section = Section::table(caption, &table).at("locks");

    // Vectors grow past the largest size class, where every block comes from the arena.
    let steady = || rows.iter().filter(|row| row.workload != Workload::Grow);
    let rates = |_, _| steady().map(|row| (row.workload, row.arena)).collect();
    Ok(Report::new(json!(rows), vec![section]).judged(targets::ARENA_LOCKS.verdicts(rates)))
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
    let turns = (PAIRS * CPUS as u64).div_ceil(pairs);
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
    let (mut arena, mut others, mut busiest) = (0., 0., 0.);
    for ((_, name), count) in counts {
        let rate = 1e3 * count as f64 / (2 * turns * pairs) as f64;
        if name.contains(ARENA) {
            arena += rate;
        } else {
            others += rate;
            busiest = rate.max(busiest);
        }
    }
    Row {
        workload,
        arena,
        others,
        busiest,
    }
}
