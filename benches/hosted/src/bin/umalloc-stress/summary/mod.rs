//! `summary`: the manual's tables and charts that draw on the saved results of `compare` and `replay`.

mod charts;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use umalloc_measure::race::Race;
use umalloc_measure::tables::{GUARDS, Versus, mean_ratio};

use crate::compare::standard;
use crate::output::{Report, Section, Table, figure};

/// The workloads that the README shows, and its names for them.
const HEADLINES: [(&str, &str); 3] = [
    ("sock1", "socket loop, 1 open"),
    ("sock1000", "socket loop, 1,000 open"),
    ("2x-sock100", "socket loop, 100 open on each of two CPUs"),
];

/// The options of `summary`.
#[derive(clap::Args)]
pub struct Args {
    /// The folder for the charts.
    charts: PathBuf,
    /// The results that `compare` saved.
    compare: PathBuf,
    /// Those of `replay`. Without them, the tables that need both are left out.
    replay: Option<PathBuf>,
}

/// What is needed of `compare`'s results.
#[derive(Deserialize)]
struct Workloads {
    /// A race for each workload.
    races: Vec<Race>,
}

/// What is needed of `replay`'s.
#[derive(Deserialize)]
struct Traces {
    /// The regions, as a multiple of each peak.
    room: f64,
    /// The times on those regions.
    times: Vec<Race>,
    /// The times with ample memory.
    ample: Vec<Race>,
}

/// The results in `file`.
fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
    parse().with_context(|| format!("cannot read {}", file.display()))
}

/// Reads the results, and draws the charts.
pub fn run(args: &Args) -> Result<Report> {
    let Workloads { races } = read(&args.compare)?;
    let traces: Option<Traces> = args.replay.as_deref().map(read).transpose()?;
    fs::create_dir_all(&args.charts)?;
    charts::write(&args.charts, &races)?;

    let standard = standard(&races);
    let rivals = [
        "talc",
        "rlsf",
        "arceos",
        "linked-list",
        "buddy",
        "mimalloc",
        "snmalloc",
    ];
    let workloads = versus(&rivals).section("workload", "a pair", &races, &standard);
    let mut sections = vec![workloads.at("kernel-workloads")];
    if let Some(traces) = traces {
        sections.push(headline(&races, &traces).at("headline"));
        sections.push(hosted(&standard, &traces.ample).at("hosted-means"));
    }
    Ok(Report::new(Value::Null, sections))
}

/// The default guard and the pinned one, against `rivals`.
fn versus<'a>(rivals: &'a [&'a str]) -> Versus<'a> {
    Versus {
        ours: &GUARDS,
        rivals,
    }
}

/// The README's table: the socket loop, and Linux's traces.
fn headline(workloads: &[Race], traces: &Traces) -> Section {
    let (in_kernels, of_processes) = (["talc", "linked-list", "rlsf"], ["mimalloc", "snmalloc"]);
    let columns = ["umalloc, ns", "talc", "linked_list_allocator", "rlsf"];
    let mut table = Table::new(
        "default guard / pinned",
        columns.iter().chain(&of_processes),
    );
    let mut row = |label: &str, on_region, ample| {
        let beside_processes = versus(&of_processes).cells(ample).into_iter().skip(1);
        table.row(
            label,
            versus(&in_kernels)
                .cells(on_region)
                .into_iter()
                .chain(beside_processes),
        );
    };
    for race in workloads {
        if let Some((_, label)) = HEADLINES.iter().find(|(name, _)| *name == race.name) {
            row(label, race, race);
        }
    }
    for (tight, ample) in traces.times.iter().zip(&traces.ample) {
        let name = tight.name.trim_end_matches(".heap");
        row(&format!("Linux's trace: {name}"), tight, ample);
    }
    let caption = format!(
        "Nanoseconds for an allocation and its free, or for one request of a trace, and each other \
         heap's time over that (above 1, umalloc is faster). Each cell has the default guard / the \
         pinned guard. The traces run in {} times their peak, but with ample memory against \
         mimalloc and snmalloc; `-` was not run",
        traces.room
    );
    Section::table(caption, &table)
}

/// `HostedHeap` beside the allocators of processes.
fn hosted(workloads: &[Race], traces: &[Race]) -> Section {
    let rivals = ["mimalloc", "snmalloc", "jemalloc", "glibc"];
    let mut table = Table::new("geometric mean of", rivals);
    for (label, races) in [("the workloads", workloads), ("Linux's traces", traces)] {
        table.row(
            label,
            rivals.map(|rival| figure(mean_ratio(races, rival, "hosted"))),
        );
    }
    Section::table(
        "Each rival's time over `HostedHeap`'s, with ample memory",
        &table,
    )
}
