//! `masked`: the longest stretch with interrupts masked, through a platform that times each one.
//!
//! The host interrupts this process as it likes. So the same calls are made several times, and
//! each stretch counts at the shortest that it ever took.

use std::alloc::GlobalAlloc;
use std::cell::RefCell;
use std::hint::black_box;
use std::time::Instant;
use std::{iter, mem};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;
use umalloc::platform::{Hinted, Platform};
use umalloc::{HeapOn, Reclaim};
use umalloc_hosted_tests::sizes::spread;
use umalloc_measure::peers::RegionHeap;
use umalloc_measure::region::Region;
use umalloc_measure::subject::{Align, Block};

use crate::count::scaling::{LIVE, ROOM};
use crate::output::{Report, Section, Table, figure, progress};

/// Times that the same calls are made again.
const REPEATS: usize = 4;

/// A platform whose masking only reads the clock.
struct Stopwatch;

/// What [`Stopwatch`] has seen.
#[derive(Default)]
struct Log {
    /// Masks that have not been undone.
    depth: usize,
    /// The nanoseconds of each outermost mask.
    stretches: Vec<u32>,
}

thread_local! {
    /// The log of the one thread that measures.
    static LOG: RefCell<Log> = RefCell::default();
}

// SAFETY: the guard is hinted, so nothing is promised, and the log is on the system's heap.
unsafe impl Platform for Stopwatch {
    type Guard = Hinted;
    type Interrupts = Option<Instant>;

    unsafe fn mask_interrupts() -> Option<Instant> {
        let outer = LOG.with_borrow_mut(|log| {
            log.depth += 1;
            log.depth == 1
        });
        outer.then(Instant::now)
    }

    unsafe fn restore_interrupts(start: Option<Instant>) {
        let nanoseconds = start.map(|start| start.elapsed().as_nanos());
        LOG.with_borrow_mut(|log| {
            log.depth -= 1;
            (log.stretches).extend(nanoseconds.map(|time| time.try_into().unwrap_or(u32::MAX)));
        });
    }

    fn cpu() -> Option<usize> {
        Some(0)
    }
}

/// The name of each phase, and its stretches.
type Phases = Vec<(&'static str, Vec<u32>)>;

/// Takes a fresh heap on `region` through every kind of call, with `live` blocks.
fn exercise(region: &Region, live: usize) -> Phases {
    let mut phases = Phases::new();
    let mut end = |name| {
        let stretches = LOG.with_borrow_mut(|log| mem::take(&mut log.stretches));
        phases.push((name, stretches));
    };
    let heap = Box::new(HeapOn::<Stopwatch>::new());
    let (align, rng) = (Align::eight(), &mut Rng::with_seed(0));
    let mut allocate = || {
        let size = match rng.u32(..4096) {
            0 => spread(rng, 1 << 10, 256 << 10),
            _ => spread(rng, 8, 1 << 10),
        };
        // SAFETY: the size is not zero.
        let block = unsafe { heap.alloc(align.layout(size)) };
        // SAFETY: the block is ours.
        (!block.is_null()).then(|| (unsafe { Block::written(block) }, size))
    };
    // SAFETY: each block is live, and is paired with its size.
    let free = |(block, size): (Block, u32)| unsafe {
        heap.dealloc(block.as_ptr(), align.layout(size));
    };

    // SAFETY: the caller's region outlives the heap, which stays in its box, and no earlier heap on
    // it is left.
    unsafe { heap.give(region) };
    end("add a region");
    let mut blocks: Vec<_> = iter::from_fn(&mut allocate).take(live).collect();
    end("allocate");
    Rng::with_seed(1).shuffle(&mut blocks);
    blocks.drain(live / 2..).for_each(free);
    end("free half at random");
    black_box((heap.totals(), heap.zones().count()));
    end("totals and statistics");
    (0..8).for_each(|_| heap.tick());
    heap.reclaim(Reclaim::Trim);
    end("tick and trim");
    blocks.extend(iter::from_fn(&mut allocate));
    end("allocate until refused");
    Rng::with_seed(2).shuffle(&mut blocks);
    blocks.drain(..).for_each(free);
    end("free all at random");
    heap.reclaim(Reclaim::DrainCpu);
    end("reclaim everything");
    drop(heap);
    LOG.take();
    phases
}

/// Measures heaps of each size.
pub fn run() -> Result<Report> {
    let bar = progress(LIVE.len() * REPEATS);
    // Each phase's longest stretch in nanoseconds, for each of `LIVE`.
    let mut rows: Vec<(String, Vec<u32>)> = Vec::new();
    for live in LIVE {
        let region = Region::new(live * ROOM);
        let mut best = exercise(&region, live);
        for _ in bar.wrap_iter(0..REPEATS) {
            for ((name, best), (_, again)) in best.iter_mut().zip(exercise(&region, live)) {
                ensure!(best.len() == again.len(), "`{name}` did not repeat itself");
                iter::zip(best, again).for_each(|(best, again)| *best = again.min(*best));
            }
        }
        rows.resize(best.len(), Default::default());
        for (row, (name, stretches)) in rows.iter_mut().zip(best) {
            row.0 = name.to_owned();
            row.1.push(stretches.into_iter().max().unwrap_or(0));
        }
    }

    let mut table = Table::new("calls / live blocks", LIVE);
    for (name, longest) in &rows {
        table.row(name, longest.iter().map(|&ns| figure(f64::from(ns) / 1e3)));
    }
    let caption = "The longest stretch with interrupts masked, in microseconds";
    let [few, more, many] = [0, 1, 2].map(|column| {
        let longest = rows.iter().map(|(_, longest)| longest[column]).max();
        figure(longest.map(|ns| f64::from(ns) / 1e3))
    });
    let summary = format!(
        "The longest is {few} µs with 10,000 live blocks, {more} with 100,000 and {many} with a million."
    );
    let sections = vec![
        Section::table(caption, &table),
        Section::words(summary).at("masked-summary"),
    ];
    Ok(Report::new(json!(rows), sections))
}
