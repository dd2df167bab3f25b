//! The stress test on one of umalloc's heaps, among reclaims of every kind.

use std::alloc::GlobalAlloc;

use anyhow::{Result, ensure};
use umalloc::platform::Platform;
use umalloc::source::Source;
use umalloc::{HeapOn, Reclaim};

use crate::checked::{Plan, Tally};

/// Runs `plan` on `allocator`, which serves from `heap`, and checks that everything came back.
/// `progress` is called after each generation.
pub fn run<P: Platform, S: Source, const CPUS: usize>(
    plan: &Plan,
    allocator: &(dyn GlobalAlloc + Sync),
    heap: &HeapOn<P, S, CPUS>,
    progress: &mut dyn FnMut(),
) -> Result<Tally> {
    let disturb = |choice: u32| match choice % 8 {
        0 => heap.reclaim(Reclaim::DrainCpu),
        1 => heap.reclaim(Reclaim::Drain),
        2 => heap.reclaim(Reclaim::Trim),
        3 => heap.flush_this_cpu(),
        _ => heap.tick(),
    };
    let tally = plan.run(allocator, &disturb, progress)?;
    heap.reclaim(Reclaim::DrainCpu);
    let (seed, totals) = (plan.seed, heap.totals());
    ensure!(
        totals.used == 0 && totals.cached == 0,
        "the stress test failed with --seed {seed}: not everything came back: {totals:?}"
    );
    Ok(tally)
}
