//! The manual's tables of speed. Each has the time of the kernel's heap, and its rivals' over that.

use umalloc_measure::race::Times;

use crate::compare::Compare;
use crate::frames;
use crate::output::{Section, Table, figure};
use crate::traced::crowded::Crowds;
use crate::traced::replay::Replay;
use crate::traced::{Timed, mean_ratio};

/// The contender that is a kernel's heap.
pub const KERNEL: &str = "pinned";

/// The rivals of the kernel's heap with ample memory.
const AMPLE: [&str; 9] = [
    "talc",
    "linked-list",
    "rlsf",
    "arceos",
    "buddy",
    "mimalloc",
    "snmalloc",
    "heap",
    "hosted",
];

/// Its rivals in a region of a given size.
const ON_REGION: [&str; 4] = ["talc", "rlsf", "arceos", "heap"];

/// The rivals that need an operating system's memory.
const OF_PROCESSES: [&str; 2] = ["mimalloc", "snmalloc"];

/// The workloads that the README shows, and its names for them.
const HEADLINES: [(&str, &str); 3] = [
    ("sock1", "socket loop, 1 open"),
    ("sock1000", "socket loop, 1,000 open"),
    ("2x-sock100", "socket loop, 100 open on each of two CPUs"),
];

/// A table with a column for the kernel heap's time, and one for each of `rivals`.
fn table(corner: &str, rivals: &[&str]) -> Table {
    Table::new(
        corner,
        [&format!("{KERNEL}, ns").as_str()]
            .into_iter()
            .chain(rivals),
    )
}

/// The median time of the kernel's heap.
fn our_time(row: &Timed) -> String {
    figure(row.race.of(KERNEL).map(Times::median))
}

/// The time of each of `rivals` over that of the kernel's heap.
fn ratios(row: &Timed, rivals: &[&str]) -> Vec<String> {
    (rivals.iter().map(|rival| row.ratio_cell(rival, KERNEL))).collect()
}

/// [`table`], with a row for each race.
fn versus(corner: &str, rows: &[Timed], rivals: &[&str]) -> Table {
    let mut table = table(corner, rivals);
    for row in rows {
        table.row(
            &row.race.name,
            [vec![our_time(row)], ratios(row, rivals)].concat(),
        );
    }
    table
}

/// A caption for [`versus`], whose times are those of `what`.
fn caption(what: &str) -> String {
    format!("Nanoseconds {what}, and each rival's time over that (above 1, `{KERNEL}` is faster)")
}

/// Every workload with ample memory.
pub fn workloads(compare: &Compare) -> Section {
    let rows: Vec<_> = compare.races.iter().map(Timed::from).collect();
    let mut table = versus("workload", &rows, &AMPLE);
    let means = AMPLE.map(|rival| figure(compare.mean_ratio(rival, KERNEL).map(|mean| mean.0)));
    table.row("geometric mean", [String::new()].into_iter().chain(means));
    Section::table("kernel-workloads", caption("a pair"), &table)
}

/// Linux's traces, on a region and with ample memory.
pub fn traces(replay: &Replay) -> Section {
    let on_region = [&ON_REGION[..], &["hinted"]].concat();
    let mut table = table("trace", &[&on_region[..], &OF_PROCESSES].concat());
    for (tight, ample) in replay.times.iter().zip(&replay.ample) {
        table.row(&tight.race.name, trace_cells(tight, ample, &on_region));
    }
    Section::table("kernel-traces", caption("a request"), &table)
}

/// One trace: our time and the ratios of `rivals` in a `tight` region, then those with `ample` memory.
fn trace_cells(tight: &Timed, ample: &Timed, rivals: &[&str]) -> Vec<String> {
    [
        vec![our_time(tight)],
        ratios(tight, rivals),
        ratios(ample, &OF_PROCESSES),
    ]
    .concat()
}

/// The README's table: the socket loop, and Linux's traces.
pub fn headline(compare: &Compare, replay: &Replay) -> Section {
    let in_kernels = ["heap", "talc", "linked-list", "rlsf"];
    let rivals = [&in_kernels[..], &OF_PROCESSES].concat();
    let columns = [
        "umalloc, pinned, ns",
        "umalloc, no set-up",
        "talc",
        "linked_list_allocator",
        "rlsf",
    ];
    let mut table = Table::new("", columns.into_iter().chain(OF_PROCESSES));
    for race in &compare.races {
        if let Some((_, label)) = HEADLINES.iter().find(|(name, _)| *name == race.name) {
            let row = Timed::from(race);
            table.row(
                label,
                [vec![our_time(&row)], ratios(&row, &rivals)].concat(),
            );
        }
    }
    for (tight, ample) in replay.times.iter().zip(&replay.ample) {
        let label = format!(
            "Linux's trace: {}",
            tight.race.name.trim_end_matches(".heap")
        );
        table.row(label, trace_cells(tight, ample, &in_kernels));
    }
    let caption = format!(
        "A pinned heap's nanoseconds for an allocation and its free, or for one request of a trace, \
         and each other heap's time over that (above 1, the pinned heap is faster). The traces run in {} times \
         their peak, but with ample memory against mimalloc and snmalloc; `-` was not run",
        replay.room
    );
    Section::table("headline", caption, &table)
}

/// The heaps that are small or nearly full.
pub fn crowded(crowds: &Crowds) -> Section {
    let table = versus("workload", &crowds.times, &ON_REGION);
    Section::table("kernel-crowded", caption("a step"), &table)
}

/// The frame allocator.
pub fn frames(results: &frames::Results) -> Section {
    let rows: Vec<_> = results
        .compared
        .iter()
        .map(|(race, _)| race.into())
        .collect();
    let rivals = ["bitmap-allocator", "buddy_system_allocator", "hinted"];
    let caption = caption("a pair on each thread, in 1 GiB");
    Section::table(
        "kernel-frames",
        caption,
        &versus("workload", &rows, &rivals),
    )
}

/// `HostedHeap` beside the allocators of processes.
pub fn hosted(compare: &Compare, replay: &Replay) -> Section {
    let rivals = ["mimalloc", "snmalloc", "jemalloc", "glibc"];
    let mut table = Table::new("geometric mean of", rivals);
    let workloads = rivals.map(|rival| compare.mean_ratio(rival, "hosted").map(|mean| mean.0));
    table.row("the workloads", workloads.map(figure));
    let traces = rivals.map(|rival| mean_ratio(&replay.ample, rival, "hosted"));
    table.row("Linux's traces", traces.map(figure));
    let caption = "Each rival's time over `HostedHeap`'s, with ample memory";
    Section::table("hosted-means", caption, &table)
}
