//! The step that records the test kernel's requests and replays them.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{Run, cargo};
use crate::{boot, paths};

/// The boot. Its heap has [`HEAP`] bytes, which the kernel fills.
const BOOT: &str = "--small-heap --cpus 2";
/// See [`BOOT`].
const HEAP: u64 = 100 << 10;

/// Boots a recording kernel, and has `umalloc-stress replay` size a heap for its trace.
pub fn run() -> Result<()> {
    let file = paths::scratch("replay").join("kernel.trace");
    fs::create_dir_all(paths::scratch("replay"))?;
    boot::run(&boot::Args::from_words(BOOT)?.recording_to(&file))?;

    let trace = fs::read_to_string(&file)?;
    for start in ["0 t +", "1 t +", "0 t ~", "1 t -", "0 i +", "1 i -"] {
        let found = trace.lines().any(|line| line.starts_with(start));
        ensure!(found, "no line of the trace starts with `{start}`");
    }

    // Without `--skip-unknown-frees`, a line that is missing or out of order is an error.
    let replay = "run --quiet --release -- replay --json --measure least --allocators hinted,talc";
    let report: Value = serde_json::from_str(&cargo(replay).arg(&file).read()?)?;
    let needs = &report["results"]["traces"][0];
    println!("{needs}");
    let peak = needs["peak"].as_u64().context("the report has no peak")?;
    ensure!(
        (1..HEAP).contains(&peak),
        "the trace has {peak} bytes live, in a heap of {HEAP}"
    );
    for index in 0..2 {
        let least = needs["least"][index][1].as_u64();
        ensure!(least > Some(peak), "no least heap was found: {needs}");
    }
    Ok(())
}
