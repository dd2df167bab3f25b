//! `cargo xtask size`: the code that a heap adds to a kernel.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::boot::Arch;
use crate::capi::archive;
use crate::cargo::Cargo;
use crate::command::{Run, command};
use crate::compiler::Lint;
use crate::paths;
use crate::sysroot::{self, WORKSPACE};
use crate::tools::{self, Tool};

/// At `opt-level = "s"`, umalloc must add fewer bytes than this.
const LIMIT: u64 = 30 << 10;

/// The rows that the [`LIMIT`] holds for, and their profiles.
const SMALL: [(&str, &str); 2] = [
    ("opt-level s", "small"),
    ("opt-level s, with LTO", "small-lto"),
];

/// The features that choose no allocator, talc and umalloc.
const ALLOCATORS: [&str; 3] = ["", "talc", "umalloc"];

/// The step of CI.
pub fn check() -> Result<()> {
    for feature in ALLOCATORS {
        let args = format!("clippy --package code-size --features={feature}");
        sysroot::in_workspace(archive::target(Arch::X86_64), &args)?.lint()?;
    }
    show(&SMALL)
}

/// The task, which also shows code that is built for speed.
pub fn run() -> Result<()> {
    show(&[&SMALL[..], &[("opt-level 3", "fast")]].concat())
}

/// Prints what umalloc and talc add in each of `rows`, and fails if ours is over the [`LIMIT`].
fn show(rows: &[(&str, &str)]) -> Result<()> {
    let mut table = String::from("| bytes added | umalloc | talc |\n|---|---:|---:|");
    let mut most = 0;
    for row @ (label, profile) in rows {
        let [bare, talc, ours] = ALLOCATORS.map(|feature| weigh(profile, feature));
        let bare = bare?;
        let (talc, ours) = (talc? - bare, ours? - bare);
        table += &format!("\n| {label} | {ours} | {talc} |");
        if SMALL.contains(row) {
            most = most.max(ours);
        }
    }
    println!("{table}");
    ensure!(
        most < LIMIT,
        "the heap adds {most} bytes, and the limit is {LIMIT}"
    );
    Ok(())
}

/// The bytes of code, constants and initialised data of `tests/bare-metal/code-size` with `feature`.
fn weigh(profile: &str, feature: &str) -> Result<u64> {
    let args =
        format!("build {WORKSPACE} --package code-size --profile {profile} --features={feature}");
    // A panic's location is in the program, and the checkout's path should not count.
    let remap = format!("--remap-path-prefix={}=umalloc", paths::root().display());
    let flags = ["-Crelocation-model=static", &remap];
    let program = sysroot::cargo(archive::target(Arch::X86_64), &args, &flags)?.program()?;
    let [text, data, _] = sections(&program)?;
    Ok(text + data)
}

/// The bytes of `program` in code and constants, in initialised data, and in zeroed data.
pub fn sections(program: &Path) -> Result<[u64; 3]> {
    tools::require(&[Tool::program("size", "binutils")])?;
    let table = command("size")
        .arg("--format=berkeley")
        .arg(program)
        .read()?;
    let mut figures = table.lines().skip(1).flat_map(str::split_whitespace);
    let mut next = || anyhow::Ok(figures.next().context("size printed no figures")?.parse()?);
    Ok([next()?, next()?, next()?])
}
