//! `sockloop`: the socket loop at four depths, on one thread and on all.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use serde_json::json;
use umalloc_measure::tables;

use crate::contender::Contender;
use crate::output::Report;
use crate::timing::Timing;

/// The longest that one race may take. With many cores, a single step of a locked heap is slow.
const LIMIT: Duration = Duration::from_secs(2);

/// The allocators that run.
const CONTENDERS: [Contender; 6] = [
    Contender::Heap,
    Contender::Pinned,
    Contender::Hosted,
    Contender::System,
    Contender::Talc,
    Contender::LinkedList,
];

/// The options of `sockloop`.
#[derive(clap::Parser)]
pub struct Args {
    /// How many threads run at once [default: one, and one for each core].
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u16).range(1..=1024))]
    threads: Vec<u16>,
    /// How long to measure.
    #[command(flatten)]
    timing: Timing,
}

/// Runs a race for each number of threads and each depth.
pub fn run(args: &Args) -> Result<Report> {
    let mut threads: Vec<u64> = args.threads.iter().map(|&count| count.into()).collect();
    if threads.is_empty() {
        threads = vec![
            1,
            thread::available_parallelism().map_or(1, NonZero::get) as u64,
        ];
        threads.dedup();
    }
    let depths = |threads| [1, 10, 100, 1000].map(|depth| (threads, depth));
    let shapes: Vec<_> = threads.into_iter().flat_map(depths).collect();

    let mut track = args.timing.track(shapes.len())?;
    let planned = track.method.slice * (track.method.rounds * CONTENDERS.len()) as u32;
    track.method.limit = Some(LIMIT.max(4 * planned));
    let mut races = Vec::new();
    for &(threads, depth) in &shapes {
        let plural = if threads == 1 { "" } else { "s" };
        let name = format!("depth {depth}, {threads} thread{plural}");
        races.push(track.race_ample(name, &CONTENDERS, |entry| (entry.sockets)(threads, depth))?);
    }
    let unit = "to allocate and free a block";
    let sections = tables::sections("sockloop", "socket loop", unit, &races);
    Ok(Report::new(json!({ "races": races }), sections))
}
