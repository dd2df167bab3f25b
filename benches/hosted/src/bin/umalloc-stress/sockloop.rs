//! `sockloop`: the socket loop at four depths, on one thread and on all.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;
use umalloc_measure::race::Race;
use umalloc_measure::tables;

use crate::contender::Contender;
use crate::output::{Report, Section};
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
    /// How many sockets are open at once.
    #[arg(long, value_delimiter = ',', default_value = "1,10,100,1000")]
    #[arg(value_parser = value_parser!(u16).range(1..=10_000))]
    depths: Vec<u16>,
    /// How many threads run at once [default: one, and one for each core].
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u16).range(1..=1024))]
    threads: Vec<u16>,
    /// How long to measure.
    #[command(flatten)]
    timing: Timing,
}

/// The results of `sockloop`.
#[derive(Serialize)]
pub struct Sockloop {
    /// The races.
    races: Vec<Race>,
}

/// Runs a race for each number of threads and each depth.
pub fn run(args: &Args) -> Result<Sockloop> {
    let mut threads: Vec<u64> = args.threads.iter().map(|&count| count.into()).collect();
    if threads.is_empty() {
        threads = vec![
            1,
            thread::available_parallelism().map_or(1, NonZero::get) as u64,
        ];
        threads.dedup();
    }
    let depths = |threads| {
        args.depths
            .iter()
            .map(move |&depth| (threads, depth.into()))
    };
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
    Ok(Sockloop { races })
}

impl Report for Sockloop {
    fn sections(&self) -> Vec<Section> {
        tables::sections(
            "sockloop",
            "socket loop",
            "to allocate and free a block",
            &self.races,
        )
    }
}
