//! `cargo xtask programs`: real programs on the hosted library, and on glibc, jemalloc and mimalloc.

mod process;
mod table;
mod workload;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::process::Usage;
use self::workload::Workload;
use crate::tools::{self, Tool};
use crate::{capi, manual};

/// The size of the inputs for comparing outputs, which the `debug` build must get through.
const CHECK_SCALE: u32 = 1;
/// The size of the inputs for measuring.
const MEASURE_SCALE: u32 = 5;

/// What to run.
#[derive(clap::Args)]
pub struct Args {
    /// Only compare outputs, on small inputs and on the `debug` build too.
    #[arg(long, conflicts_with_all = ["page", "rounds"])]
    check: bool,
    /// How often each program runs on each allocator.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Rewrite the manual's table.
    #[arg(long)]
    page: bool,
}

/// An allocator's name, and the library to preload for it.
type Allocator = (&'static str, Option<PathBuf>);

/// Compares outputs, and then measures unless `args` say not to.
pub fn run(args: &Args) -> Result<()> {
    check()?;
    if args.check {
        return Ok(());
    }
    let table = race(args.rounds)?;
    println!("{table}");
    if args.page {
        manual::rewrite(&[("programs".to_owned(), table)].into())?;
    }
    Ok(())
}

/// Measures every program on every allocator. Gives the table.
pub fn race(rounds: u32) -> Result<String> {
    let allocators = allocators()?;
    let mut rows = Vec::new();
    for workload in Workload::prepare(MEASURE_SCALE)? {
        eprintln!("Measuring {}.", workload.name);
        rows.push((workload.name, measure(&workload, &allocators, rounds)?));
    }
    let names: Vec<_> = allocators.iter().map(|allocator| allocator.0).collect();
    Ok(table::render(&names, &rows))
}

/// Checks that every program prints the same on every allocator, and that it did run on ours.
pub fn check() -> Result<()> {
    let mut allocators = allocators()?;
    allocators.push(("umalloc with debug", Some(capi::hosted(true)?)));
    for workload in Workload::prepare(CHECK_SCALE)? {
        measure(&workload, &allocators, 1)?;
        let mut counted = workload.command(allocators[0].1.as_deref());
        let errors = counted.env("UMALLOC_STATS", "1").output()?.stderr;
        let is_ours = String::from_utf8_lossy(&errors).contains("heap-");
        ensure!(
            is_ours,
            "{} does not use the preloaded library",
            workload.name
        );
        println!(
            "{}: the same output on {} allocators",
            workload.name,
            allocators.len()
        );
    }
    Ok(())
}

/// umalloc, glibc, and then the other peers.
fn allocators() -> Result<Vec<Allocator>> {
    let ours = capi::hosted(false)?;
    let is_there = |file: &str| tools::c_library(&[], file).is_some();
    tools::require(&[
        Tool::program("cc", "gcc"),
        Tool::probed("libjemalloc.so", "libjemalloc-dev", is_there),
        Tool::probed("libmimalloc.so", "libmimalloc-dev", is_there),
    ])?;
    let mut allocators = vec![("umalloc", Some(ours)), ("glibc", None)];
    for name in ["jemalloc", "mimalloc"] {
        let library = tools::c_library(&[], &format!("lib{name}.so")).context(name)?;
        allocators.push((name, Some(library)));
    }
    Ok(allocators)
}

/// What `workload` uses on each of the `allocators`, in each round. They take turns to go first.
/// Every output must be the same.
fn measure(workload: &Workload, allocators: &[Allocator], rounds: u32) -> Result<Vec<Vec<Usage>>> {
    let mut usages = vec![Vec::new(); allocators.len()];
    let mut first = None;
    for round in 0..rounds as usize {
        for index in (0..allocators.len()).map(|turn| (turn + round) % allocators.len()) {
            let (name, library) = &allocators[index];
            let (usage, output) = process::run(&mut workload.command(library.as_deref()))
                .with_context(|| format!("{} on {name}", workload.name))?;
            let (other, expected) = *first.get_or_insert((name, output));
            ensure!(
                output == expected,
                "{} prints differently on {name} and {other}",
                workload.name
            );
            usages[index].push(usage);
        }
    }
    Ok(usages)
}
