//! `soak`: the stress test for a long time, to show that memory stays flat.

use crate::output::{Report, Section, Table, figure, progress};
use crate::resident;
use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde::Serialize;
use serde_json::json;
use umalloc::Reclaim;
use umalloc::hosted::HostedHeap;

use crate::stress::Crew;
use umalloc_hosted_tests::checked::Phase;

/// Times that the run goes through all the phases.
const LAPS: usize = 20;

/// The most that a peak of the last half of the laps may be, over that of the first half.
const FLAT: f64 = 1.25;

/// A phase with no outliers.
const fn phase(sizes: (u32, u32), most_live: usize) -> Phase {
    Phase {
        sizes,
        outliers: false,
        most_live,
    }
}

/// One lap. Each phase finds the heap pinned by what the one before has left.
const PHASES: [Phase; 5] = [
    phase((1, 64), 100_000),
    Phase::MIXED,
    phase((256, 512), 20_000),
    phase((1, 2048), 50),
    phase((16, 512), 30_000),
];

/// The options of `soak`.
#[derive(clap::Args)]
pub struct Args {
    /// The seed and the threads.
    #[command(flatten)]
    crew: Crew,
    /// Operations of all threads together.
    #[arg(long, default_value_t = 1_000_000_000, value_parser = value_parser!(u64).range(1..))]
    operations: u64,
}

/// The highest of each figure, in MiB, at the ends of some phases.
#[derive(Clone, Copy, Default, Serialize)]
struct Peak {
    /// Live blocks.
    live: f64,
    /// All of the heap that is not free.
    taken: f64,
    /// What it has from the system.
    mapped: f64,
    /// The process's resident size, or 0 where that is unknown.
    resident: f64,
}

impl Peak {
    /// The figures of `heap` now.
    fn now(heap: HostedHeap) -> Self {
        let (totals, mebibytes) = (heap.totals(), |bytes| bytes as f64 / f64::from(1 << 20));
        Self {
            live: mebibytes(totals.used),
            taken: mebibytes(totals.total - totals.free),
            mapped: mebibytes(totals.total),
            resident: resident::kib().unwrap_or(0) as f64 / 1024.0,
        }
    }

    /// The highest of `samples`.
    fn of(samples: &[Self]) -> Self {
        let most = |field: fn(&Self) -> f64| samples.iter().map(field).fold(0.0, f64::max);
        Self {
            live: most(|sample| sample.live),
            taken: most(|sample| sample.taken),
            mapped: most(|sample| sample.mapped),
            resident: most(|sample| sample.resident),
        }
    }

    /// Whether what this holds beyond its live blocks' growth is within [`FLAT`] of `earlier`.
    fn is_flat_after(self, earlier: Self) -> bool {
        let allowed = FLAT * (self.live / earlier.live).max(1.0);
        self.taken <= allowed * earlier.taken && self.resident <= allowed * earlier.resident
    }
}

/// Runs the test on the hosted heap, with no reclaim but its periodic tick.
pub fn run(args: &Args) -> Result<Report> {
    let each = args.operations.div_ceil(args.crew.threads.into());
    let plan = args.crew.plan(each, PHASES.repeat(LAPS));
    let (heap, bar) = (HostedHeap::new(), progress(plan.phases.len()));
    let (mut samples, mut consistent) = (Vec::new(), Ok(()));
    let tick = |choice: u32| {
        if choice.is_multiple_of(64) {
            heap.tick();
        }
    };
    let tally = plan.run(&heap, &tick, &mut || {
        consistent = consistent.and_then(|()| heap.check());
        samples.push(Peak::now(heap));
        bar.inc(1);
    })?;
    let failed = format!("the soak test failed with --seed {}", plan.seed);
    consistent.context(failed.clone())?;
    heap.reclaim(Reclaim::DrainCpu);
    ensure!(
        heap.totals().total == 0,
        "{failed}: not everything came back: {heap:?}",
        heap = *heap
    );

    let laps: Vec<_> = samples.chunks(PHASES.len()).map(Peak::of).collect();
    let (first, last) = laps.split_at(LAPS / 2);
    let (first, last) = (Peak::of(first), Peak::of(last));
    ensure!(
        last.is_flat_after(first),
        "{failed}: memory grew from {} to {}",
        serde_json::to_string(&first)?,
        serde_json::to_string(&last)?
    );

    let mut table = Table::new("lap", ["live", "taken", "mapped", "resident"]);
    for (number, lap) in (1..).zip(&laps) {
        let cells = [lap.live, lap.taken, lap.mapped, lap.resident];
        table.row(number, cells.map(figure));
    }
    let caption = format!(
        "Passed {} operations with --seed {}, and checked {} bytes. Peaks in MiB",
        plan.operations * plan.threads as u64,
        plan.seed,
        tally.bytes_checked
    );
    let results = json!({ "plan": plan, "tally": tally, "laps": laps });
    Ok(Report::new(results, vec![Section::table(caption, &table)]))
}

#[cfg(test)]
mod tests {
    use super::Peak;

    #[test]
    fn growth_is_excused_only_by_live_blocks() {
        let peak = |live, taken, resident| Peak {
            live,
            taken,
            mapped: 0.0,
            resident,
        };
        let earlier = peak(10.0, 20.0, 30.0);
        assert!(peak(9.0, 24.0, 36.0).is_flat_after(earlier));
        assert!(peak(20.0, 40.0, 60.0).is_flat_after(earlier));
        assert!(!peak(10.0, 26.0, 30.0).is_flat_after(earlier));
        assert!(!peak(10.0, 20.0, 40.0).is_flat_after(earlier));
    }
}
