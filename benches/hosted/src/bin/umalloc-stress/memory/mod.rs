//! `memory`: what a heap on frames costs beside one on a region, and what it gives back.

mod huge;

use anyhow::Result;
use serde_json::json;
use umalloc::platform::{Hinted, Pinned};
use umalloc_measure::tables::Versus;
use umalloc_measure::trace::{LINUX_HEAP, LINUX_PAGES};
use umalloc_measure::workload::Workload::{Sock1, Sock10, Sock100, Sock1000, TwoSock100};

use crate::contender::Contender;
use crate::output::{Report, Section, Table, figure};
use crate::targets;
use crate::timing::Timing;
use crate::traced::race_ample;

/// The two that are timed. They have one platform.
const RACERS: [Contender; 2] = [Contender::Memory, Contender::Heap];

/// The guards under which huge pages are counted.
const GUARDS: [&str; 2] = ["hinted", "pinned"];

/// Runs the races, and then plays every heap trace with every page trace.
pub fn run(timing: &Timing) -> Result<Report> {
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

    let (ours, rivals) = (&["memory"], &["heap"]);
    let speed = Versus { ours, rivals }.section("workload", "a pair or a request", &races, &[]);
    let mut table = Table::new("traces", GUARDS);
    for (name, left) in &huge {
        table.row(name, left.map(figure));
    }
    let mebibytes = huge::RAM >> 20;
    let caption = format!("Percent of the huge pages in {mebibytes} MiB that can be had again");
    let sections = vec![
        speed.at("memory-speed"),
        Section::table(caption, &table).at("memory-huge"),
    ];

    let left = |ours, _| {
        let column = GUARDS.iter().position(|&guard| guard == ours);
        (huge.iter())
            .filter_map(|(name, left)| Some((name, left[column?])))
            .collect()
    };
    Ok(
        Report::new(json!({ "races": races, "huge": huge }), sections)
            .judged(targets::MEMORY.on(&races))
            .judged(targets::HUGE_PAGES.verdicts(left)),
    )
}
