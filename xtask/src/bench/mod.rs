//! `cargo xtask bench`: measures umalloc beside its peers, and rewrites the manual's figures.
//!
//! Each part has a folder of results, in which a file `PLACE.md` is for that place of the [`manual`].

mod describe;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::command::{Run, cargo, command};
use crate::tools::{self, Tool};
use crate::{manual, paths, programs};

/// What counts instructions.
pub const VALGRIND: Tool = Tool::program("valgrind", "valgrind");

/// Each part and its options. The last two are `benches/packed` and [`programs`], and the others are
/// subcommands of `umalloc-stress`.
#[rustfmt::skip]
const PARTS: [(&str, &str); 18] = [
    ("compare", "--rounds 41 --speed-only --allocators \
        heap,pinned,hosted,mimalloc,snmalloc,jemalloc,system,talc,rlsf,arceos,buddy,linked-list"),
    ("replay", "--rounds 21 --allocators heap,pinned,talc,rlsf,arceos,hinted --measure time,least,ample \
        --ample heap,pinned,talc,mimalloc,snmalloc,jemalloc,system,hosted"),
    ("crowded", "--rounds 21"),
    ("million", "--rounds 7 --allocators heap,pinned,talc,rlsf,mimalloc,snmalloc"),
    ("memory", "--rounds 41"),
    ("passing", ""),
    ("size-classes", "--rounds 21 --slice 2"),
    ("post-increment", "--rounds 41"),
    ("zones", "--rounds 41"),
    ("frames", "--rounds 41"),
    ("masked", ""),
    ("locks", ""),
    ("space", ""),
    ("instructions", ""),
    ("scaling", ""),
    ("bounded", ""),
    ("packed", ""),
    ("programs", ""),
];

/// The benchmarks of `benches/packed`. Each prints the Markdown for the place of its name.
const PACKED: [&str; 4] = ["contexts", "pool", "compaction", "table"];

/// What to measure.
#[derive(clap::Args)]
pub struct Args {
    /// Measure only these, and rewrite only their tables. The README's needs compare and replay.
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(PARTS.map(|part| part.0)))]
    only: Vec<String>,
    /// Also show how the results stand against umalloc's targets, and fail unless all are met.
    #[arg(long)]
    check: bool,
    /// Run only this `umalloc-stress` command line, and leave the pages alone.
    #[arg(trailing_var_arg = true, conflicts_with_all = ["only", "check"])]
    command: Vec<OsString>,
}

/// Runs what `args` asks for. A part that fails does not keep the others' figures from the manual.
pub fn run(args: &Args) -> Result<()> {
    let results = paths::scratch("bench").join("results");
    let program = build()?;
    if !args.command.is_empty() {
        return command(&program).args(&args.command).run();
    }

    // What an earlier run left may be older than the manual.
    if results.exists() {
        fs::remove_dir_all(&results)?;
    }
    let (is_whole, mut failed) = (args.only.is_empty(), Vec::new());
    for (name, options) in PARTS {
        if is_whole || args.only.iter().any(|chosen| chosen == name) {
            let folder = results.join(name);
            fs::create_dir_all(&folder)?;
            if let Err(error) = measure(&program, name, options, args.check, &folder) {
                eprintln!("error: {error:#}");
                failed.push(name);
            }
        }
    }
    summarise(&program, &results, is_whole)?;
    rewrite_manual(&results, is_whole && failed.is_empty())?;
    ensure!(
        failed.is_empty(),
        "these failed, or missed a target: {}",
        failed.join(", ")
    );
    Ok(())
}

/// Builds `umalloc-stress` with the C peers, and gives its path.
fn build() -> Result<PathBuf> {
    tools::require(&[
        Tool::program("c++", "g++"),
        Tool::program("cmake", "cmake"),
        Tool::program("make", "make"),
        Tool::program("objdump", "binutils"),
        VALGRIND,
    ])?;
    let folder = paths::scratch("bench");
    cargo("rustc --release --package umalloc-stress --bin umalloc-stress --all-features")
        .env("CARGO_TARGET_DIR", &folder)
        // Under full RELRO, rustc calls C functions through the global offset table even when
        // they are linked in. That costs the C peers up to a tenth, and umalloc nothing.
        .args(["--", "-Crelro-level=partial", "--cfg=direct_calls"])
        .run()?;
    Ok(folder.join(format!("release/umalloc-stress{}", env::consts::EXE_SUFFIX)))
}

/// Runs one of the [`PARTS`], and keeps its results in `folder`.
fn measure(program: &Path, name: &str, options: &str, check: bool, folder: &Path) -> Result<()> {
    let write =
        |place: &str, text: String| Ok(fs::write(folder.join(format!("{place}.md")), text)?);
    match name {
        "packed" => PACKED.into_iter().try_for_each(|name| {
            let mut bench = cargo(&format!("bench --features std --bench packed -- {name}"));
            write(
                name,
                bench
                    .env("CARGO_TARGET_DIR", paths::scratch("bench"))
                    .read()?,
            )
        }),
        "programs" => write("programs", programs::race(5)?),
        _ => {
            if name == "post-increment" {
                write("store-code", describe::store_code(program)?)?;
            }
            command(program)
                .arg(name)
                .args(options.split_whitespace())
                .args(check.then_some("--check"))
                .arg("--save")
                .arg(folder)
                .run()
        }
    }
}

/// Adds to `results` what several parts share, and draws the charts. Only a run that `is_whole`
/// names its machine.
fn summarise(program: &Path, results: &Path, is_whole: bool) -> Result<()> {
    let (folder, machine) = (results.join("summary"), describe::machine()?);
    fs::create_dir_all(&folder)?;
    let names_machine = |page| fs::read_to_string(page).is_ok_and(|text| text.contains(&machine));
    if is_whole {
        fs::write(folder.join("machine.md"), machine + &describe::peers()?)?;
    } else if !manual::pages()?.into_iter().any(names_machine) {
        eprint!("warning: the manual names another machine. {machine}");
    }
    let saved = ["compare", "replay"].map(|name| results.join(name).join("results.json"));
    if saved[0].exists() {
        command(program)
            .args(["summary", "docs/charts"])
            .args(saved.iter().filter(|file| file.exists()))
            .arg("--save")
            .arg(folder)
            .run()?;
    }
    Ok(())
}

/// Puts the `results` in the manual. If they should be `complete`, a place that gets none is an error.
fn rewrite_manual(results: &Path, complete: bool) -> Result<()> {
    let mut texts = manual::Texts::new();
    for folder in paths::files_in(results)? {
        for file in paths::files_in(&folder)? {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if let Some(place) = name.strip_suffix(".md") {
                texts.insert(place.to_owned(), fs::read_to_string(&file)?);
            }
        }
    }
    let left = manual::rewrite(&texts)?.join(", ");
    eprintln!("The results are in {}.", results.display());
    ensure!(
        left.is_empty() || !complete,
        "nothing measures these places of the manual: {left}"
    );
    if !left.is_empty() {
        eprintln!("These places are as they were: {left}.");
    }
    Ok(())
}
