//! `cargo xtask size`: the code that a heap adds to a kernel.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::boot::{Arch, PACKAGE};
use crate::capi::archive;
use crate::command::{Run, command};
use crate::tools::{self, Tool};
use crate::{paths, sysroot};

/// umalloc must add fewer bytes than this.
const LIMIT: u64 = 30 << 10;

/// Each row, and its profile.
const PROFILES: [(&str, &str); 3] = [
    ("opt-level s", "small"),
    ("opt-level s, with LTO", "small-lto"),
    ("opt-level 3", "fast"),
];

/// Prints what umalloc and talc add, and fails if ours is too much at `opt-level = "s"`.
pub fn run() -> Result<()> {
    tools::require(&[Tool::program("size", "binutils")])?;
    let mut table = String::from("| bytes added | umalloc | talc |\n|---|---:|---:|");
    let mut most = 0;
    for (label, profile) in PROFILES {
        let bare = weigh(profile, "")?;
        let talc = weigh(profile, "talc")? - bare;
        let ours = weigh(profile, "umalloc")? - bare;
        table += &format!("\n| {label} | {ours} | {talc} |");
        if profile != "fast" {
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
    let target = archive::target(Arch::X86_64);
    let args = format!(
        "build --quiet {PACKAGE} --package code-size --profile {profile} --features={feature}"
    );
    // A panic's location is in the program, and the checkout's path should not count.
    let remap = format!("--remap-path-prefix={}=umalloc", paths::root().display());
    sysroot::cargo(
        "size",
        target,
        &args,
        &["-Crelocation-model=static", &remap],
    )?
    .read()?;
    let program = paths::scratch("size")
        .join(target)
        .join(profile)
        .join("code-size");
    let [text, data, _] = sections(&program)?;
    Ok(text + data)
}

/// The bytes of `program` in code and constants, in initialised data, and in zeroed data.
pub fn sections(program: &Path) -> Result<[u64; 3]> {
    let table = command("size")
        .arg("--format=berkeley")
        .arg(program)
        .read()?;
    let mut figures = table.lines().skip(1).flat_map(str::split_whitespace);
    let mut next = || anyhow::Ok(figures.next().context("size printed no figures")?.parse()?);
    Ok([next()?, next()?, next()?])
}
