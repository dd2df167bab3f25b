//! Stress tests and benchmarks of umalloc, beside other allocators.
//!
//! A subcommand is a module with an `Args`, and a `run` that gives an [`output::Report`].

mod compare;
mod contender;
mod count;
mod experiments;
mod frames;
mod locks;
mod masked;
mod memory;
mod million;
mod pinned;
mod recorded;
mod simulated;
mod sockloop;
mod space;
mod summary;
mod timing;
mod tour;
mod traced;
mod zones;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use umalloc_measure::{output, resident, soak, stress, targets};

use crate::output::Output;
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
    /// Compare the page-frame allocator with two others, and time it on up to 1 TiB.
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
    Locks(locks::Args),
    /// Time the ways to find a size's class, alone and in an allocate/free loop.
    SizeClasses(experiments::Args),
    /// Time the bucket's post-increment store against one that loads the cursor again.
    PostIncrement(experiments::Args),
    /// Compare two files of samples by Student's t test.
    Ministat(experiments::FileArgs),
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

/// Runs the subcommand and prints its report.
fn run(Cli { output, command }: Cli) -> Result<()> {
    let Some(command) = command else {
        return output.print(&tour::run()?);
    };
    match command {
        Command::Sockloop(args) => output.print(&sockloop::run(&args)?),
        Command::Replay(args) => output.print(&replay::run(&args)?),
        Command::Crowded(args) => output.print(&crowded::run(&args)?),
        Command::Passing(args) => output.print(&passing::run(&args)),
        Command::Stress(args) => output.print(&stress::run(&args)?),
        Command::Soak(args) => output.print(&soak::run(&args)?),
        Command::Compare(args) => output.print(&compare::run(&args)?),
        Command::Million(args) => output.print(&million::run(&args)?),
        Command::Memory(timing) => output.print(&memory::run(&timing)?),
        Command::Space(args) => output.print(&space::run(&args)),
        Command::Zones(timing) => output.print(&zones::run(&timing)?),
        Command::Frames(timing) => output.print(&frames::run(&timing)?),
        Command::Instructions => output.print(&count::hits::run()?),
        Command::Scaling => output.print(&count::scaling::run()?),
        Command::Bounded => output.print(&count::bounded::run()?),
        Command::Masked => output.print(&masked::run()?),
        Command::Locks(args) => output.print(&locks::run(&args)?),
        Command::SizeClasses(args) => output.print(&experiments::size_classes::run(&args)?),
        Command::PostIncrement(args) => output.print(&experiments::post_increment::run(&args)?),
        Command::Ministat(args) => output.print(&experiments::compare_files(&args)?),
        Command::Summary(args) => output.print(&summary::run(&args)?),
        Command::Observe(args) => compare::observe::child(&args),
        Command::Probe(Probe::Hits) => count::hits::probe(),
        Command::Probe(Probe::Scaling) => count::scaling::probe(),
        Command::Probe(Probe::Bounded) => count::bounded::probe(),
        Command::Probe(Probe::Replay(args)) => replay::probe(&args),
        Command::Probe(Probe::Crowded(args)) => crowded::probe(&args),
    }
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
