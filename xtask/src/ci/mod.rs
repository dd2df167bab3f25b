//! `cargo xtask test`: all of CI, as two lanes of named, timed steps.

mod archives;
mod c;
mod c_kernel;
mod firmware;
mod hosted;
mod kernel;
mod lint;
mod micro;
mod newcomer;
mod oldest;
mod orderings;
mod package;
mod ports;
mod races;
mod replay;
mod stress;
mod wasm;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::command::command;
use crate::compiler::binding_on_own;
use crate::{api, fuzz, paths, programs, size, stack};

/// One check: its name, what it shows, and the function that installs its tools and runs it.
pub struct Step(&'static str, &'static str, fn() -> Result<()>);

/// The steps of CI; each also works alone. The two lanes run side by side, because most steps keep only
/// one core busy. Steps that write to the same place are in the same lane.
#[rustfmt::skip]
pub const LANES: [&[Step]; 2] = [&[
    Step("fmt", "all code is formatted", lint::format),
    Step("clippy", "no warnings in the workspace, with and without features", lint::clippy),
    Step("check", "the library builds with no features, and with each alone", lint::check),
    Step("doc", "no warnings in the documentation, private items included", lint::doc),
    Step("api", "the Rust and C interfaces are those listed in api/", api::check),
    Step("test", "cargo test", hosted::test),
    Step("debug", "the debug feature reports every fault, and none under stress", hosted::debug),
    Step("stress", "cargo run --release, the stress test and the lock counts", stress::run),
    Step("instructions", "callgrind's counts of a hit, of growing heaps and of a request without reclaim", || binding_on_own(stress::instructions())),
    Step("package", "the package passes its tests, consumers of it and of a git URL run, and so does cargo install", package::consume),
    Step("oldest-rust", "the minimum Rust builds the tests and tools, and runs a consumer and a plugin", oldest::check),
    Step("loom", "loom finds no bad schedule of two CPUs, and one for each weakened ordering", races::loom),
    Step("asan", "AddressSanitizer catches uses after free, and nothing else", races::addresses),
    Step("fuzz", "a short, seeded run of the fuzzer on each model", fuzz::briefly),
    Step("variants", "the nightly Allocator trait, and HostedHeap without Linux's calls", hosted::variants),
    Step("tsan", "ThreadSanitizer finds no race in the threaded tests", races::sanitize),
], &[
    Step("kernel-lint", "clippy and rustdoc on the kernel, for each architecture", kernel::lint),
    Step("boot", "the kernel passes under QEMU, on three architectures", kernel::boot),
    Step("example-kernel", "the example Rust kernel boots by cargo run, and finds the RAM that it is given", newcomer::boot_example),
    Step("boot-maps", "the manual's memory maps compile against the boot loaders' crates", newcomer::compile_maps),
    Step("c", "the C header and both libraries, from C and under LD_PRELOAD", c::test),
    Step("c-archives", "each libumalloc.a spares the kernel's registers, links anywhere, and stays small", archives::check),
    Step("c-kernel", "the example C kernel passes on four architectures, on guarded 4 KiB stacks", c_kernel::boot),
    Step("programs", "real programs print the same on umalloc, its debug build and its peers", programs::check),
    Step("size", "the heap adds under 30 KiB of code to a kernel", || binding_on_own(size::run())),
    Step("stack", "no call takes over 1,536 bytes of stack, on three architectures", stack::check),
    Step("micro", "the library builds and runs on riscv32imac, thumbv7em and thumbv6m", micro::run),
    Step("ports", "interrupt handlers share the heap on x86, loongarch64 and both modes of RISC-V", ports::run),
    Step("wasm", "a heap over memory.grow runs under node, in little more memory than talc", wasm::run),
    Step("test-32", "the hosted tests as 32-bit programs", hosted::test_32_bit),
    // Last, so that the other lane has built umalloc-stress by then.
    Step("replay", "the kernel passes on a 100 KiB heap, and the trace that it records replays", replay::run),
]];

/// Steps that run only when they are named, to keep CI within half an hour on two slow cores.
#[rustfmt::skip]
const EXTRAS: &[Step] = &[
    Step("windows", "the library and its tests compile for Windows, with no warning", hosted::windows),
    Step("macos", "the same for macOS, and so does xtask", hosted::macos),
    Step("oldest-readme", "cargo run --release and cargo test, on the minimum Rust", oldest::readme),
    Step("boot-more", "the other guard on aarch64 and on riscv64", kernel::boot_more),
    Step("stress-32", "the tests of umalloc-stress as 32-bit programs", hosted::stress_32_bit),
];

/// Every step.
fn steps() -> impl Iterator<Item = &'static Step> {
    LANES.into_iter().flatten().chain(EXTRAS)
}

/// Which steps to run.
#[derive(clap::Args)]
pub struct Args {
    /// Run only these steps.
    #[arg(long, value_name = "STEP", value_delimiter = ',', value_parser = step_names())]
    only: Vec<String>,
    /// Name the steps and run nothing.
    #[arg(long)]
    list: bool,
}

/// Accepts the name of any step.
fn step_names() -> PossibleValuesParser {
    PossibleValuesParser::new(steps().map(|step| step.0))
}

/// How a step ended: its name, its seconds, and whether it passed.
type Outcome = (&'static str, f64, bool);

/// Runs the chosen steps, going on after a failure, and prints how each one did.
pub fn run(args: &Args) -> Result<()> {
    let is_extra = |step: &Step| EXTRAS.iter().any(|extra| extra.0 == step.0);
    if args.list {
        for step @ Step(name, about, _) in steps() {
            let note = if is_extra(step) {
                " (only when named)"
            } else {
                ""
            };
            println!("{name:<14} {about}{note}");
        }
        return Ok(());
    }
    let is_chosen = |step: &&Step| match args.only.is_empty() {
        true => !is_extra(step),
        false => args.only.iter().any(|name| name == step.0),
    };
    let chosen: Vec<_> = steps().filter(is_chosen).collect();
    if let [Step(_, _, check)] = chosen[..] {
        return check();
    }

    // Steps rebuild the workspace, which replaces this program's file.
    let program = paths::scratch("ci").join(format!("xtask{}", env::consts::EXE_SUFFIX));
    fs::create_dir_all(paths::scratch("ci"))?;
    fs::copy(env::current_exe()?, &program)?;
    let start = Instant::now();
    let outcomes = thread::scope(|scope| {
        let run_lane = |lane: [&'static [Step]; 2]| {
            let steps = lane.into_iter().flatten().filter(is_chosen);
            let program = &program;
            scope.spawn(move || {
                steps
                    .map(|step| run_apart(program, step))
                    .collect::<Result<Vec<_>>>()
            })
        };
        let lanes = [[LANES[0], &[]], [LANES[1], EXTRAS]]
            .map(run_lane)
            .into_iter();
        lanes
            .map(|lane| lane.join().ok().context("a lane panicked")?)
            .collect::<Result<Vec<_>>>()
    })?
    .concat();

    println!();
    for (name, seconds, passed) in &outcomes {
        println!(
            "{name:<14} {seconds:>7.1} s  {}",
            if *passed { "ok" } else { "FAILED" }
        );
    }
    println!("{:<14} {:>7.1} s", "in all", start.elapsed().as_secs_f64());
    let failed: Vec<_> = outcomes
        .iter()
        .filter(|outcome| !outcome.2)
        .map(|outcome| outcome.0)
        .collect();
    ensure!(
        failed.is_empty(),
        "some steps failed; repeat them with `cargo xtask test --only {}`",
        failed.join(",")
    );
    Ok(())
}

/// Runs `step` in a process of `program`, and shows its output in one piece when it ends.
fn run_apart(program: &Path, Step(name, about, _): &Step) -> Result<Outcome> {
    let path = program.with_file_name(format!("{name}.log"));
    eprintln!("-- {name} has started, and writes to {}", path.display());
    let (log, start) = (File::create(&path)?, Instant::now());
    let mut step = command(program);
    // A build from nothing only pays for incremental state. Line tables cost time too, and a panic
    // names its line without them.
    step.env("CARGO_INCREMENTAL", "0")
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    let status = step
        .args(["test", "--only", name])
        .stdout(log.try_clone()?)
        .stderr(log)
        .status()?;
    let seconds = start.elapsed().as_secs_f64();

    let mut output = io::stderr().lock();
    writeln!(output, "\n== {name}: {about}")?;
    io::copy(&mut File::open(path)?, &mut output)?;
    Ok((name, seconds, status.success()))
}
