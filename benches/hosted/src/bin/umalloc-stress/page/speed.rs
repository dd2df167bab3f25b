//! The manual's tables of speed. Each cell has a figure for the default guard, and one for the pinned.

use umalloc_stress::race::Times;

use crate::compare::Compare;
use crate::frames;
use crate::million::Blocks;
use crate::output::{Section, Table, figure};
use crate::traced::crowded::Crowds;
use crate::traced::replay::Replay;
use crate::traced::{Timed, mean_ratio};

/// The contenders with the default guard and with the pinned one.
const OURS: [&str; 2] = ["heap", "pinned"];

/// The rivals in a region of a given size.
const ON_REGION: [&str; 3] = ["talc", "rlsf", "arceos"];

/// The rivals that need an operating system's memory.
const OF_PROCESSES: [&str; 2] = ["mimalloc", "snmalloc"];

/// The workloads that the README shows, and its names for them.
const HEADLINES: [(&str, &str); 3] = [
    ("sock1", "socket loop, 1 open"),
    ("sock1000", "socket loop, 1,000 open"),
    ("2x-sock100", "socket loop, 100 open on each of two CPUs"),
];

/// A table with a column for umalloc's time, and one for each of `rivals`.
fn table(corner: &str, rivals: &[&str]) -> Table {
    Table::new(corner, ["umalloc, ns"].iter().chain(rivals))
}

/// The time of each of `rivals` over those of `ours`.
fn ratios(row: &Timed, ours: [&str; 2], rivals: &[&str]) -> Vec<String> {
    let cell = |rival: &&str| match row.race.of(rival) {
        Some(_) => ours.map(|ours| row.ratio_cell(rival, ours)).join(" / "),
        None => "-".to_owned(),
    };
    rivals.iter().map(cell).collect()
}

/// The median times of `ours`, and then the [`ratios`].
fn cells(row: &Timed, ours: [&str; 2], rivals: &[&str]) -> Vec<String> {
    let times = ours.map(|ours| figure(row.race.of(ours).map(Times::median)));
    [vec![times.join(" / ")], ratios(row, ours, rivals)].concat()
}

/// [`table`], with a row for each race.
fn versus(corner: &str, rows: &[Timed], ours: [&str; 2], rivals: &[&str]) -> Table {
    let mut table = table(corner, rivals);
    for row in rows {
        table.row(&row.race.name, cells(row, ours, rivals));
    }
    table
}

/// Ends `table` with a row of means. `mean` is given a rival and one of [`OURS`].
fn add_means(table: &mut Table, rivals: &[&str], mean: impl Fn(&str, &str) -> Option<f64>) {
    let cell = |rival: &&str| match OURS.map(|ours| mean(rival, ours)) {
        [None, None] => String::new(),
        means => means.map(figure).join(" / "),
    };
    table.row(
        "geometric mean",
        [String::new()].into_iter().chain(rivals.iter().map(cell)),
    );
}

/// The section `name`: [`versus`] with its means, where a time is that of `what`.
fn section(
    name: &'static str,
    corner: &str,
    what: &str,
    rows: &[Timed],
    rivals: &[&str],
) -> Section {
    let mut table = versus(corner, rows, OURS, rivals);
    if rows.len() > 1 {
        add_means(&mut table, rivals, |rival, ours| {
            mean_ratio(rows, rival, ours)
        });
    }
    Section::table(name, caption(what), &table)
}

/// A caption for [`versus`], whose times are those of `what`.
fn caption(what: &str) -> String {
    format!(
        "Nanoseconds {what}, and each rival's time over that, for the default guard / the pinned guard"
    )
}

/// Every workload with ample memory.
pub fn workloads(compare: &Compare) -> Section {
    let rivals = [&ON_REGION[..], &["linked-list", "buddy"], &OF_PROCESSES].concat();
    let rows: Vec<_> = compare.races.iter().map(Timed::from).collect();
    let mut table = versus("workload", &rows, OURS, &rivals);
    add_means(&mut table, &rivals, |rival, ours| {
        compare.mean_ratio(rival, ours)
    });
    Section::table("kernel-workloads", caption("a pair"), &table)
}

/// A million small blocks.
pub fn million(blocks: &Blocks) -> Section {
    let rivals = [&["talc", "rlsf"][..], &OF_PROCESSES].concat();
    section("kernel-million", "workload", "a block", &blocks.0, &rivals)
}

/// Linux's traces, on a region and with ample memory.
pub fn traces(replay: &Replay) -> [Section; 2] {
    let on_region = [&ON_REGION[..], &["hinted"]].concat();
    let ample = [&["talc"][..], &OF_PROCESSES].concat();
    let tight = format!("a request in {} times the peak", replay.room);
    [
        section("kernel-traces", "trace", &tight, &replay.times, &on_region),
        section(
            "kernel-traces",
            "trace",
            "a request with ample memory",
            &replay.ample,
            &ample,
        ),
    ]
}

/// The README's table: the socket loop, and Linux's traces.
pub fn headline(compare: &Compare, replay: &Replay) -> Section {
    let in_kernels = ["talc", "linked-list", "rlsf"];
    let rivals = [&in_kernels[..], &OF_PROCESSES].concat();
    let mut table = table(
        "",
        &[
            &["talc", "linked_list_allocator", "rlsf"][..],
            &OF_PROCESSES,
        ]
        .concat(),
    );
    for race in &compare.races {
        if let Some((_, label)) = HEADLINES.iter().find(|(name, _)| *name == race.name) {
            table.row(label, cells(&race.into(), OURS, &rivals));
        }
    }
    for (tight, ample) in replay.times.iter().zip(&replay.ample) {
        let name = tight.race.name.trim_end_matches(".heap");
        let row = [
            cells(tight, OURS, &in_kernels),
            ratios(ample, OURS, &OF_PROCESSES),
        ];
        table.row(format!("Linux's trace: {name}"), row.concat());
    }
    let caption = format!(
        "Nanoseconds for an allocation and its free, or for one request of a trace, and each other \
         heap's time over that (above 1, umalloc is faster). Each cell has the default guard / the \
         pinned guard. The traces run in {} times their peak, but with ample memory against \
         mimalloc and snmalloc; `-` was not run",
        replay.room
    );
    Section::table("headline", caption, &table)
}

/// The heaps that are small or nearly full.
pub fn crowded(crowds: &Crowds) -> Section {
    section(
        "kernel-crowded",
        "workload",
        "a step",
        &crowds.times,
        &ON_REGION,
    )
}

/// The frame allocator.
pub fn frames(results: &frames::Results) -> Section {
    let rows = Vec::from_iter(results.compared.iter().map(|(race, _)| race.into()));
    let rivals = ["bitmap-allocator", "buddy_system_allocator"];
    let table = versus("workload", &rows, ["hinted", "pinned"], &rivals);
    Section::table(
        "kernel-frames",
        caption("a pair on each thread, in 1 GiB"),
        &table,
    )
}

/// `HostedHeap` beside the allocators of processes.
pub fn hosted(compare: &Compare, replay: &Replay) -> Section {
    let rivals = ["mimalloc", "snmalloc", "jemalloc", "glibc"];
    let mut table = Table::new("geometric mean of", rivals);
    let workloads = rivals.map(|rival| compare.mean_ratio(rival, "hosted"));
    table.row("the workloads", workloads.map(figure));
    let traces = rivals.map(|rival| mean_ratio(&replay.ample, rival, "hosted"));
    table.row("Linux's traces", traces.map(figure));
    let caption = "Each rival's time over `HostedHeap`'s, with ample memory";
    Section::table("hosted-means", caption, &table)
}
