//! `cargo xtask fuzz`: the shadow models under libFuzzer and AddressSanitizer.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::command::{self, Run, rustc};
use crate::paths;
use crate::tools::{self, Tool};

/// Each model, its longest program in bytes, and the programs that CI runs.
const MODELS: [(&str, u32, u32); 6] = [
    ("heap", 300, 200),
    ("zones", 400, 200),
    ("contexts", 2000, 500),
    ("page", 3000, 1000),
    ("pool", 600, 200),
    ("frames", 400, 200),
];

/// What libFuzzer needs of the compiler.
const COVERAGE: [&str; 6] = [
    "--cfg=fuzzing",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Copt-level=1",
];

/// What to fuzz, and for how long.
#[derive(clap::Args)]
pub struct Args {
    /// The models [default: all]
    #[arg(value_parser = PossibleValuesParser::new(MODELS.map(|model| model.0)))]
    models: Vec<String>,
    /// The time for each.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

/// Fuzzes each chosen model, from the corpus that earlier runs left.
pub fn run(args: &Args) -> Result<()> {
    let is_chosen = |name| args.models.is_empty() || args.models.iter().any(|model| model == name);
    for (name, len, _) in MODELS.into_iter().filter(|model| is_chosen(model.0)) {
        let corpus = paths::scratch("fuzz").join(name);
        fs::create_dir_all(&corpus)?;
        let limit = format!("-max_total_time={}", args.seconds);
        fuzzer(name, len)?
            .arg(limit)
            .arg(corpus)
            .run()
            .context(name)?;
    }
    Ok(())
}

/// Fuzzes every model briefly, from a fixed seed and no corpus.
pub fn briefly() -> Result<()> {
    for (name, len, runs) in MODELS {
        let options = ["-seed=1", "-verbosity=0", &format!("-runs={runs}")];
        fuzzer(name, len)?.args(options).run().context(name)?;
    }
    Ok(())
}

/// Cargo with `args`, under AddressSanitizer and with further compiler `flags`.
pub fn sanitized(folder: &str, args: &str, flags: &[&str]) -> Result<Command> {
    // With a target, build scripts are left uninstrumented.
    let mut cargo = command::cargo(&format!("{args} --target {}", rustc("--print host-tuple")?));
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            [&["-Zsanitizer=address"], flags].concat().join("\x1f"),
        )
        .env("CARGO_TARGET_DIR", paths::scratch(folder))
        // Tests leak on purpose, to have memory for ever.
        .env("ASAN_OPTIONS", "detect_leaks=0");
    Ok(cargo)
}

/// The fuzzer for the model `name`, with programs of up to `len` bytes.
fn fuzzer(name: &str, len: u32) -> Result<Command> {
    tools::require(&[Tool::program("c++", "g++")])?;
    let mut cargo = sanitized("fuzz", "run --quiet --package umalloc-fuzz", &COVERAGE)?;
    let failures = paths::scratch("fuzz").join(format!("{name}-"));
    cargo
        .env("UMALLOC_MODEL", name)
        .args([
            "--",
            "-len_control=0",
            "-timeout=120",
            "-print_funcs=0",
            "-print_final_stats=1",
        ])
        .arg(format!("-max_len={len}"))
        .arg(format!("-artifact_prefix={}", failures.display()));
    Ok(cargo)
}
