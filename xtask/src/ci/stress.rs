//! The steps that run `umalloc-stress` as users build it. None depends on how fast the machine is.

use anyhow::{Result, ensure};

use crate::bench::VALGRIND;
use crate::cargo::Cargo;
use crate::command::{Run, cargo};
use crate::tools;

/// The cargo arguments that pick the program's tests, which a plain `cargo test` leaves out.
pub const TESTS: &str = "--package umalloc-stress --lib --test program";

/// Runs the default command, the program's tests, the stress test, a short soak, the checks that are
/// counts, and the shortest runs of the comparisons that are too long for a test.
pub fn run() -> Result<()> {
    let tables = cargo("run --release").read()?;
    println!("{tables}");
    let shown = ["socket loop", "processes.heap", "heap / pinned", "talc"];
    ensure!(
        shown.iter().all(|words| tables.contains(words)),
        "the default command did not show the socket loop and Linux's traces"
    );
    cargo(&format!("test --release --no-fail-fast {TESTS}")).test()?;
    [
        "stress",
        "soak --seed 1 --threads 1 --operations 10000000",
        "locks --check",
        "memory --rounds 3 --slice 1",
        "million --rounds 1",
        "frames --rounds 3 --slice 1",
    ]
    .into_iter()
    .try_for_each(stress)
}

/// Checks callgrind's counts of the hit path, of heaps of growing size, and of `NO_RECLAIM`.
pub fn instructions() -> Result<()> {
    tools::require(&[VALGRIND])?;
    ["instructions --check", "scaling --check", "bounded --check"]
        .into_iter()
        .try_for_each(stress)
}

/// Runs the subcommand `line`.
fn stress(line: &str) -> Result<()> {
    cargo(&format!("run --quiet --release -- {line}")).run()
}
