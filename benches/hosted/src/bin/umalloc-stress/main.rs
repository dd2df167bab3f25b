//! Stress tests and benchmarks of umalloc, beside other allocators.
//!
//! A subcommand is a module with an `Args`, and a `run` that gives a [`Report`].

mod compare;
mod contender;
mod count;
mod frames;
mod locks;
mod masked;
mod memory;
mod million;
mod pinned;
mod post_increment;
mod recorded;
mod simulated;
mod size_classes;
mod sockloop;
mod space;
mod summary;
mod timing;
mod traced;
mod zones;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use umalloc_measure::{ministat, output, resident, soak, stress, targets};

use crate::output::{Output, Report, Section};
use crate::traced::{crowded, passing, replay};

/// Stress tests and benchmarks of umalloc. With no subcommand it runs `sockloop`, then `replay`.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// How to print the results.
    #[command(flatten)]
    output: Output,
    /// What to run.
    #[command(subcommand)]
    command: Option<Command>,
}

/// The subcommands.
#[derive(Subcommand)]
enum Command {
    /// Time the socket loop beside the system allocator, talc and linked_list_allocator.
    Sockloop(sockloop::Args),
    /// Play allocation traces, Linux's or your own: how fast, and in how small a heap.
    Replay(replay::Args),
    /// Time random requests in heaps that are small or nearly full.
    Crowded(crowded::Args),
    /// Show how often a large buffer is served in a small, busy heap.
    ///
    /// A heap of 200 KiB churns blocks of up to 2 KiB. After every 400 it is asked for a twelfth of
    /// its size, which stays for the next 100. A run has 200 such requests.
    Passing(passing::Args),
    /// Make random requests on many threads, and check every block's contents.
    Stress(stress::Args),
    /// Make a billion checked requests in changing phases, and check that memory stays flat.
    Soak(soak::Args),
    /// Compare speed, memory and latency with other allocators on all the workloads.
    Compare(compare::Args),
    /// Time a million small blocks: allocated, walked, and freed in random order.
    Million(million::Args),
    /// Time `Memory` beside a heap on one region, and count the huge pages that it gives back.
    Memory(timing::Timing),
    /// Show how much of a region each allocator can fill.
    Space(space::Args),
    /// Run the socket loop on zones with hooks and a limit, and print every zone's statistics.
    Zones(timing::Timing),
    /// Compare the page-frame allocator with two others.
    Frames(timing::Timing),
    /// Count the instructions of a hit. Needs valgrind.
    Instructions,
    /// Count instructions per operation as the heap grows to a million blocks. Needs valgrind.
    Scaling,
    /// Count the instructions of the dearest request with `NO_RECLAIM`. Needs valgrind.
    Bounded,
    /// Measure the longest stretch with interrupts masked.
    Masked,
    /// Count the locks that each workload takes on 64 simulated CPUs.
    Locks,
    /// Time the ways to find a size's class, alone and in an allocate/free loop.
    SizeClasses(timing::Timing),
    /// Time the bucket's post-increment store against one that loads the cursor again.
    PostIncrement(timing::Timing),
    /// Compare two files of samples by Student's t test.
    Ministat(ministat::Args),
    /// For `cargo xtask bench`: draw the manual's charts, and its tables that need several results.
    #[command(hide = true)]
    Summary(summary::Args),
    /// The child process of `compare` that measures memory and latency.
    #[command(hide = true)]
    Observe(compare::observe::Args),
    /// The child process that runs under callgrind.
    #[command(hide = true, subcommand)]
    Probe(Probe),
}

/// What to run under callgrind.
#[derive(Subcommand)]
enum Probe {
    /// The hits.
    Hits,
    /// The heaps of growing size.
    Scaling,
    /// The requests with `NO_RECLAIM`.
    Bounded,
    /// The traces of `replay`.
    Replay(replay::Args),
    /// The workloads of `crowded`.
    Crowded(crowded::Args),
}

/// What runs when no subcommand is named: the socket loop, and then Linux's traces.
fn tour() -> Result<Report> {
    let mut report = sockloop::run(&Parser::parse_from(["sockloop"]))?;
    // The heaps that a kernel would use, beside talc. An unoptimised build takes seconds for each
    // pass, so it makes the fewest.
    let mut words = vec!["replay", "--allocators=heap,hinted,pinned,talc"];
    if cfg!(debug_assertions) {
        words.extend(["--measure=time", "--rounds=1"]);
    }
    let replay = replay::run(&Parser::parse_from(words))?;

    let names = "Of umalloc's heaps, heap is plain `Heap::new()`, hinted is the same with CPU \
        numbers, pinned has the pinned guard, and hosted is `HostedHeap`.";
    report.sections.insert(0, Section::words(names));
    report.sections.extend(replay.sections);
    report.results["replay"] = replay.results;
    Ok(report.judged(replay.verdicts))
}

/// Runs the subcommand and prints its report.
fn run(Cli { output, command }: Cli) -> Result<()> {
    let Some(command) = command else {
        return output.print(&tour()?);
    };
    let report = match command {
        Command::Sockloop(args) => sockloop::run(&args)?,
        Command::Replay(args) => replay::run(&args)?,
        Command::Crowded(args) => crowded::run(&args)?,
        Command::Passing(args) => passing::run(&args),
        Command::Stress(args) => stress::run(&args)?,
        Command::Soak(args) => soak::run(&args)?,
        Command::Compare(args) => compare::run(&args)?,
        Command::Million(args) => million::run(&args)?,
        Command::Memory(timing) => memory::run(&timing)?,
        Command::Space(args) => space::run(&args),
        Command::Zones(timing) => zones::run(&timing)?,
        Command::Frames(timing) => frames::run(&timing)?,
        Command::Instructions => count::hits::run()?,
        Command::Scaling => count::scaling::run()?,
        Command::Bounded => count::bounded::run()?,
        Command::Masked => masked::run()?,
        Command::Locks => locks::run()?,
        Command::SizeClasses(timing) => size_classes::run(&timing)?,
        Command::PostIncrement(timing) => post_increment::run(&timing)?,
        Command::Ministat(args) => ministat::run(&args)?,
        Command::Summary(args) => summary::run(&args)?,
        Command::Observe(args) => return compare::observe::child(&args),
        Command::Probe(Probe::Hits) => return count::hits::probe(),
        Command::Probe(Probe::Scaling) => return count::scaling::probe(),
        Command::Probe(Probe::Bounded) => return count::bounded::probe(),
        Command::Probe(Probe::Replay(args)) => return replay::probe(&args),
        Command::Probe(Probe::Crowded(args)) => return crowded::probe(&args),
    };
    output.print(&report)
}

/// Turns an error into a message and a failing exit.
fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else {
        return ExitCode::SUCCESS;
    };
    if error.downcast_ref().map(io::Error::kind) != Some(ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}
