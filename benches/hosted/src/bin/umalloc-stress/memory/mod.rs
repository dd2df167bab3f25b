//! `memory`: what a heap on frames costs beside one on a region, and what it gives back.

mod huge;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use umalloc::platform::{Hinted, Pinned};
use umalloc_stress::trace::{LINUX_HEAP, LINUX_PAGES};
use umalloc_stress::workload::Workload::{Sock1, Sock10, Sock100, Sock1000, TwoSock100};

use crate::contender::Contender;
use crate::output::{Report, Section, Table, Verdict, figure};
use crate::targets::{self, Measure};
use crate::timing::Timing;
use crate::traced::{Timed, ratios};

/// The two that are timed. They have one platform.
const RACERS: [Contender; 2] = [Contender::Memory, Contender::Heap];

/// The guards under which huge pages are counted.
const GUARDS: [&str; 2] = ["hinted", "pinned"];

/// The results of `memory`.
#[derive(Serialize, Deserialize)]
pub struct Results {
    /// The times on the socket loop.
    sockets: Vec<Timed>,
    /// The times on Linux's heap traces.
    traces: Vec<Timed>,
    /// For each pair of traces, the percentage of huge pages that is left under each of [`GUARDS`].
    huge: Vec<(String, [f64; 2])>,
}

/// Runs the races, and then plays every heap trace with every page trace.
pub fn run(timing: &Timing) -> Result<Results> {
    let workloads = [Sock1, Sock10, Sock100, Sock1000, TwoSock100];
    let track = timing.track(workloads.len())?;
    let (mut sockets, mut traces, mut huge) = (Vec::new(), Vec::new(), Vec::new());
    for workload in workloads {
        let team = |who: &Contender| Ok((who.to_string(), (who.entry()?.workload)(workload)));
        let teams = RACERS.iter().map(team).collect::<Result<_>>()?;
        sockets.push(Timed::from(&track.race(workload, teams)?));
    }
    let page_traces = LINUX_PAGES.map(|trace| trace.load());
    for trace in LINUX_HEAP.map(|trace| trace.load()) {
        let play = |who: Contender| Some((who.entry().ok()?.play)(&trace));
        traces.push(Timed::race(
            &trace,
            &RACERS,
            track.method.rounds.try_into()?,
            play,
        ));
        for pages in &page_traces {
            let left = [
                huge::percent_left::<Hinted>(&trace, pages)?,
                huge::percent_left::<Pinned>(&trace, pages)?,
            ];
            huge.push((format!("{} with {}", trace.name, pages.name), left));
        }
    }
    Ok(Results {
        sockets,
        traces,
        huge,
    })
}

impl Report for Results {
    fn sections(&self) -> Vec<Section> {
        let mut speed = Table::new("workload", ["memory, ns", "heap"]);
        for row in self.sockets.iter().chain(&self.traces) {
            let time = figure(row.race.of("memory").map(|times| times.median()));
            speed.row(&row.race.name, [time, row.ratio_cell("heap", "memory")]);
        }
        let mut huge = Table::new("traces", GUARDS);
        for (name, left) in &self.huge {
            huge.row(name, left.map(figure));
        }
        let of_speed = "Nanoseconds a pair or a request with ample RAM, and the time of a heap on one \
            region over that";
        let of_huge = format!(
            "Percent of the huge pages in {} MiB that can be had again",
            huge::RAM >> 20
        );
        vec![
            Section::table("memory-speed", of_speed, &speed),
            Section::table("memory-huge", of_huge, &huge),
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
            targets::verdicts(Measure::MemorySockets, |ours, peer| {
                ratios(&self.sockets, peer, ours)
            }),
            targets::verdicts(Measure::MemoryTraces, |ours, peer| {
                ratios(&self.traces, peer, ours)
            }),
            targets::verdicts(Measure::HugePages, left),
        ]
        .concat()
    }
}
