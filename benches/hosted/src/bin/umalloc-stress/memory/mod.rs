//! `memory`: what a heap on frames costs beside one on a region, and what it gives back.

mod huge;

use anyhow::Result;
use serde::Serialize;
use umalloc::platform::{Hinted, Pinned};
use umalloc_measure::race::Race;
use umalloc_measure::tables::Versus;
use umalloc_measure::trace::{LINUX_HEAP, LINUX_PAGES};
use umalloc_measure::workload::Workload::{Sock1, Sock10, Sock100, Sock1000, TwoSock100};

use crate::contender::Contender;
use crate::output::{Report, Section, Table, Verdict, figure};
use crate::targets;
use crate::timing::Timing;
use crate::traced::race_ample;

/// The two that are timed. They have one platform.
const RACERS: [Contender; 2] = [Contender::Memory, Contender::Heap];

/// The guards under which huge pages are counted.
const GUARDS: [&str; 2] = ["hinted", "pinned"];

/// The results of `memory`.
#[derive(Serialize)]
pub struct Results {
    /// The times on the socket loop, and then on Linux's heap traces.
    races: Vec<Race>,
    /// For each pair of traces, the percentage of huge pages that is left under each of [`GUARDS`].
    huge: Vec<(String, [f64; 2])>,
}

/// Runs the races, and then plays every heap trace with every page trace.
pub fn run(timing: &Timing) -> Result<Results> {
    let workloads = [Sock1, Sock10, Sock100, Sock1000, TwoSock100];
    let track = timing.track(workloads.len())?;
    let (mut races, mut huge) = (Vec::new(), Vec::new());
    for workload in workloads {
        races.push(track.race_ample(workload, &RACERS, |entry| (entry.workload)(workload))?);
    }
    let page_traces = LINUX_PAGES.map(|trace| trace.load());
    for trace in LINUX_HEAP.map(|trace| trace.load()) {
        races.push(race_ample(
            &trace,
            &RACERS,
            track.method.rounds.try_into()?,
        )?);
        for pages in &page_traces {
            let left = [
                huge::percent_left::<Hinted>(&trace, pages)?,
                huge::percent_left::<Pinned>(&trace, pages)?,
            ];
            huge.push((format!("{} with {}", trace.name, pages.name), left));
        }
    }
    Ok(Results { races, huge })
}

impl Report for Results {
    fn sections(&self) -> Vec<Section> {
        let versus = Versus {
            ours: &["memory"],
            rivals: &["heap"],
        };
        let speed = versus.section("workload", "a pair or a request", &self.races, &[]);
        let mut huge = Table::new("traces", GUARDS);
        for (name, left) in &self.huge {
            huge.row(name, left.map(figure));
        }
        let mebibytes = huge::RAM >> 20;
        let caption = format!("Percent of the huge pages in {mebibytes} MiB that can be had again");
        vec![
            speed.at("memory-speed"),
            Section::table(caption, &huge).at("memory-huge"),
        ]
    }

    fn verdicts(&self) -> Vec<Verdict> {
        let left = |ours, _| {
            let column = GUARDS.iter().position(|&guard| guard == ours);
            (self.huge.iter())
                .filter_map(|(name, left)| Some((name, left[column?])))
                .collect()
        };
        [
            targets::MEMORY.on(&self.races),
            targets::HUGE_PAGES.verdicts(left),
        ]
        .concat()
    }
}
