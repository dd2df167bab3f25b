//! `cargo xtask test`: all of CI, as two lanes of named, timed steps.

mod archives;
mod boards;
mod c;
mod c_kernel;
mod hosted;
mod kernel;
mod lint;
mod newcomer;
mod oldest;
mod orderings;
mod package;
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
    Step("api", "the C header is the one in api/", api::check),
    Step("test", "cargo test", hosted::test),
    Step("debug", "the debug feature reports every fault, and none under stress", hosted::debug),
    Step("package", "the package passes its tests, consumers of it and of a git URL run, and so does cargo install", package::consume),
    Step("stress", "cargo run --release, its tests, the stress test and the lock counts", stress::run),
    Step("instructions", "callgrind's counts of a hit, of growing heaps and of a request without reclaim", || binding_on_own(stress::instructions())),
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
    Step("size", "the heap adds under 30 KiB of code to a kernel", || binding_on_own(size::check())),
    Step("stack", "no call takes over 2 KiB of stack, on three architectures", stack::check),
    Step("micro", "the library builds and runs on riscv32imac, thumbv7em and thumbv6m", boards::microcontrollers),
    Step("ports", "interrupt handlers share the heap on x86, loongarch64 and both modes of RISC-V", boards::interrupt_masking),
    Step("wasm", "a heap over memory.grow runs under node, in at most twice the memory of talc", wasm::run),
    Step("test-32", "the hosted tests as 32-bit programs", hosted::test_32_bit),
    // Last, so that the other lane has built umalloc-stress by then.
    Step("replay", "the kernel passes on a 100 KiB heap, and the trace that it records replays", replay::run),
]];

/// Steps that run only when they are named, to keep CI within 20 minutes on two cores.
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
    if args.list {
        for (steps, note) in [
            (LANES[0], ""),
            (LANES[1], ""),
            (EXTRAS, " (only when named)"),
        ] {
            for Step(name, about, _) in steps {
                println!("{name:<14} {about}{note}");
            }
        }
        return Ok(());
    }
    if let [name] = &args.only[..] {
        let Step(_, _, check) = steps()
            .find(|step| step.0 == name)
            .context("no such step")?;
        return check();
    }
    let mut lanes = LANES.map(Vec::from_iter);
    if !args.only.is_empty() {
        lanes[1].extend(EXTRAS);
        for lane in &mut lanes {
            lane.retain(|step| args.only.iter().any(|name| name == step.0));
        }
    }

    // Steps rebuild the workspace, which replaces this program's file.
    let program = paths::scratch("ci").join(format!("xtask{}", env::consts::EXE_SUFFIX));
    fs::create_dir_all(paths::scratch("ci"))?;
    fs::copy(env::current_exe()?, &program)?;
    let run_lane = |lane: &[&Step]| -> Result<Vec<Outcome>> {
        lane.iter().map(|step| run_apart(&program, step)).collect()
    };
    let start = Instant::now();
    let (first, second) = thread::scope(|scope| {
        let second = scope.spawn(|| run_lane(&lanes[1]));
        (run_lane(&lanes[0]), second.join())
    });

    println!();
    let mut failed = Vec::new();
    for (name, seconds, passed) in [first?, second.ok().context("a lane panicked")??].concat() {
        let verdict = if passed { "ok" } else { "FAILED" };
        println!("{name:<14} {seconds:>7.1} s  {verdict}");
        failed.extend((!passed).then_some(name));
    }
    println!("{:<14} {:>7.1} s", "in all", start.elapsed().as_secs_f64());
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
