//! `cargo xtask test`: all of CI, as a list of named, timed steps.

mod c;
mod hosted;
mod kernel;
mod lint;
mod micro;
mod races;
mod stress;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::{fuzz, programs};

/// One check: its name, what it shows, and the function that installs its tools and runs it.
pub struct Step(&'static str, &'static str, fn() -> Result<()>);

/// Every step, quickest to fail first. Each one also works alone.
#[rustfmt::skip]
pub const STEPS: &[Step] = &[
    Step("fmt", "all code is formatted", lint::format),
    Step("clippy", "no warnings in the workspace, with and without features", lint::clippy),
    Step("check", "the library builds with no features, and with each alone", lint::check),
    Step("doc", "no warnings in the documentation, private items included", lint::doc),
    Step("test", "cargo test", hosted::test),
    Step("debug", "the debug feature reports every fault, and none under stress", hosted::debug),
    Step("variants", "the nightly Allocator trait, and HostedHeap without Linux's calls", hosted::variants),
    Step("windows", "the library with std compiles for Windows", hosted::windows),
    Step("stress", "cargo run --release, the stress test and the lock counts", stress::run),
    Step("instructions", "callgrind's counts of a hit and of growing heaps", stress::instructions),
    Step("loom", "loom finds no bad schedule of two CPUs in the real code", races::loom),
    Step("tsan", "ThreadSanitizer finds no race in the threaded tests", races::sanitize),
    Step("asan", "AddressSanitizer catches uses after free, and nothing else", races::addresses),
    Step("fuzz", "a short, seeded run of the fuzzer on each model", fuzz::briefly),
    Step("kernel-lint", "clippy and rustdoc on the kernel, for each architecture", kernel::lint),
    Step("boot", "the kernel passes under QEMU, on three architectures", kernel::boot),
    Step("c", "the C header and both libraries, from C and under LD_PRELOAD", c::test),
    Step("c-kernel", "the example C kernel passes under QEMU", c::kernel),
    Step("programs", "real programs print the same on umalloc, its debug build and its peers", programs::check),
    Step("micro", "the library builds and runs on riscv32imac, thumbv7em and thumbv6m", micro::run),
    Step("test-32", "the hosted tests as 32-bit programs", hosted::test_32_bit),
];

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
    PossibleValuesParser::new(STEPS.iter().map(|step| step.0))
}

/// Runs the chosen steps, going on after a failure, and prints how each one did.
pub fn run(args: &Args) -> Result<()> {
    let chosen = STEPS
        .iter()
        .filter(|step| args.only.is_empty() || args.only.iter().any(|name| name == step.0));
    if args.list {
        chosen.for_each(|Step(name, about, _)| println!("{name:<14} {about}"));
        return Ok(());
    }

    let start = Instant::now();
    let mut summary = String::new();
    let mut failed = Vec::new();
    for Step(name, about, check) in chosen {
        eprintln!("\n== {name}: {about}");
        let step_start = Instant::now();
        let verdict = match check() {
            Ok(()) => "ok",
            Err(error) => {
                eprintln!("error: {error:#}");
                failed.push(*name);
                "FAILED"
            }
        };
        let seconds = step_start.elapsed().as_secs_f64();
        summary += &format!("{name:<14} {seconds:>7.1} s  {verdict}\n");
    }
    let seconds = start.elapsed().as_secs_f64();
    println!("\n{summary}{:<14} {seconds:>7.1} s", "total");
    ensure!(
        failed.is_empty(),
        "some steps failed; repeat them with `cargo xtask test --only {}`",
        failed.join(",")
    );
    Ok(())
}
