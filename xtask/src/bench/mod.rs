//! `cargo xtask bench`: measures umalloc beside its peers, and rewrites the manual's figures.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::command::{Run, cargo, command, rustc};
use crate::tools::{self, Tool};
use crate::{paths, programs};

/// What counts instructions.
pub const VALGRIND: Tool = Tool::program("valgrind", "valgrind");

/// The pages that `umalloc-stress page` fills. The charts go beside the first.
const PAGES: [&str; 3] = ["docs/performance.md", "docs/experiments.md", "README.md"];

/// The name, for --only, of the real programs of docs/c.md.
const PROGRAMS: &str = "programs";

/// Their rounds, each of which takes over 20 seconds.
const PROGRAM_ROUNDS: u32 = 5;

/// The name, for --only, of `benches/packed`.
const PACKED: &str = "packed";

/// Its parts. Each prints the Markdown for the place of its name.
const PACKED_PARTS: [&str; 4] = ["contexts", "pool", "compaction", "table"];

/// The subcommands whose results the pages show, with their options.
const RUNS: &[&str] = &[
    "compare --speed-only --rounds 41",
    "replay --allocators heap,hinted,pinned,talc,rlsf,arceos --measure time,least,ample \
     --ample heap,pinned,hosted,talc,mimalloc,snmalloc,jemalloc,system --rounds 21",
    "crowded --rounds 21",
    "million --allocators heap,pinned,talc,rlsf,mimalloc,snmalloc",
    "memory --rounds 41",
    "passing",
    "size-classes --slice 2",
    "post-increment --rounds 41",
    "zones --rounds 41",
    "frames --rounds 41",
    "masked",
    "locks",
    "space",
    "instructions",
    "scaling",
    "bounded",
];

/// What to measure.
#[derive(clap::Args)]
pub struct Args {
    /// Build the program, print its path, and measure nothing.
    #[arg(long)]
    build_only: bool,
    /// Rewrite the pages from the last run's JSON, and measure nothing.
    #[arg(long, conflicts_with = "build_only")]
    page_only: bool,
    /// Measure only these, and rewrite only their tables. The README's needs compare and replay.
    #[arg(long, value_name = "SUBCOMMAND", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(RUNS.iter().map(|line| subcommand(line)).chain([PACKED, PROGRAMS])))]
    #[arg(conflicts_with_all = ["build_only", "page_only", "command"])]
    only: Vec<String>,
    /// Then show how the results stand against umalloc's targets, and fail unless all are met.
    #[arg(long, conflicts_with_all = ["build_only", "command"])]
    check: bool,
    /// Run only this `umalloc-stress` command line, and leave the pages alone.
    #[arg(trailing_var_arg = true, conflicts_with_all = ["build_only", "page_only"])]
    command: Vec<OsString>,
}

/// Builds the program, and runs what `args` asks for.
pub fn run(args: &Args) -> Result<()> {
    let program = build()?;
    if args.build_only {
        println!("{}", program.display());
        return Ok(());
    }
    if !args.command.is_empty() {
        return command(&program).args(&args.command).run();
    }

    let partial = !args.only.is_empty();
    let results = paths::scratch("bench").join(if partial { "partial" } else { "results" });
    // What an earlier partial run left may be older than the page.
    if partial && results.exists() {
        fs::remove_dir_all(&results)?;
    }
    fs::create_dir_all(&results)?;
    if !args.page_only {
        let is_chosen = |name: &str| !partial || args.only.iter().any(|chosen| chosen == name);
        measure(&program, &results, is_chosen)?;
        if !partial {
            fs::write(results.join("machine.md"), machine()? + &peers()?)?;
        } else if !fs::read_to_string(paths::root().join(PAGES[0]))?.contains(&machine()?) {
            eprint!(
                "warning: {} names another machine. {}",
                PAGES[0],
                machine()?
            );
        }
    }
    let mut page = command(&program);
    page.arg("page").arg(&results).args(PAGES);
    if partial {
        page.arg("--partial");
    }
    if args.check {
        page.arg("--check");
    }
    let programs = results.join("programs.md");
    if programs.exists() {
        programs::rewrite_page(&fs::read_to_string(programs)?)?;
    }
    eprintln!("The JSON is in {}.", results.display());
    page.run()
}

/// Runs what `is_chosen`, and keeps each one's output in the folder `results`.
fn measure(program: &Path, results: &Path, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    for line in RUNS.iter().filter(|line| is_chosen(subcommand(line))) {
        eprintln!("$ umalloc-stress {line} --json");
        let json = command(program)
            .args(line.split(' '))
            .arg("--json")
            .read()?;
        fs::write(results.join(format!("{}.json", subcommand(line))), json)?;
    }
    if is_chosen("post-increment") {
        fs::write(results.join("store-code.md"), store_code(program)?)?;
    }
    if is_chosen(PACKED) {
        for part in PACKED_PARTS {
            let tables = cargo(&format!("bench --features std --bench packed -- {part}"))
                .env("CARGO_TARGET_DIR", paths::scratch("bench"))
                .read()?;
            fs::write(results.join(format!("{part}.md")), tables.trim())?;
        }
    }
    if is_chosen(PROGRAMS) {
        let (table, _) = programs::race(PROGRAM_ROUNDS)?;
        fs::write(results.join("programs.md"), table)?;
    }
    Ok(())
}

/// The first word of one of [`RUNS`].
fn subcommand(line: &str) -> &str {
    line.split_once(' ').map_or(line, |words| words.0)
}

/// Builds `umalloc-stress` with the C peers and the charts, and gives its path.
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

/// Cargo for a subcommand that links nothing. It reads the C peers' Rust, and compiles none of
/// their C, which would take minutes.
pub fn cargo_without_c(args: &str) -> Command {
    // Without a compiler, cargo itself says so.
    let host = rustc("--print host-tuple").unwrap_or_else(|_| "unknown".into());
    let [jemalloc, mimalloc] = ["jemalloc", "mimalloc"]
        .map(|library| format!("--config target.{host}.{library}.rustc-link-lib=[]"));
    let mut cargo = cargo(&args.replacen(' ', &format!(" {jemalloc} {mimalloc} "), 1));
    // snmalloc's build script cannot be overridden like those two, but it only runs cmake.
    cargo.env("CMAKE", "true");
    cargo
}

/// A sentence on the hardware and the compiler.
fn machine() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        Some(fields.find(|field| field.0.trim() == name)?.1.trim())
    };
    let model = field("model name").unwrap_or(env::consts::ARCH);
    let clock = field("cpu MHz").and_then(|text| text.parse::<f64>().ok());
    let clock = clock.map_or(String::new(), |mhz| format!(" at {:.1} GHz", mhz / 1e3));
    let is_virtual = field("flags").is_some_and(|flags| flags.contains("hypervisor"));
    let kind = if is_virtual { "virtual " } else { "" };
    Ok(format!(
        "Measured on {} {kind}cores ({model}{clock}) under {}, with {}.\n",
        thread::available_parallelism()?,
        env::consts::OS,
        rustc("--version")?,
    ))
}

/// A sentence with the peers' versions.
fn peers() -> Result<String> {
    let tree = "tree --package umalloc-stress --all-features";
    let tree = cargo(&format!("{tree} --depth 1 --prefix none")).read()?;
    let is_peer = |line: &&str| {
        ["alloc", "talc", "rlsf"]
            .iter()
            .any(|part| line.contains(part))
    };
    let peers = tree.lines().filter(|line| !line.starts_with("umalloc"));
    let peers = peers
        .filter(is_peer)
        .map(|line| line.trim_end_matches(" (*)"));
    let peers = Vec::from_iter(peers.collect::<BTreeSet<_>>());
    Ok(format!("Peers: {}.\n", peers.join(", ")))
}

/// The machine code of the two stores that `post-increment` compares, side by side, from just
/// before they differ.
fn store_code(program: &Path) -> Result<String> {
    let [ours, rival] = ["post_increment_store", "reload_store"].map(|symbol| {
        let listing = command("objdump")
            .args(["--no-show-raw-insn", &format!("--disassemble={symbol}")])
            .arg(program)
            .read()?;
        let mut lines = vec![format!("{symbol}:")];
        for (_, instruction) in listing.lines().filter_map(|line| line.split_once(":\t")) {
            // Addresses and their symbols say nothing here, and change with every build.
            let instruction = instruction.split('#').next().unwrap_or_default().trim();
            lines.push(match instruction.split_once(' ') {
                Some((jump, _)) if instruction.ends_with('>') => format!("  {jump:<6} ..."),
                _ => format!("  {instruction}"),
            });
            if instruction.starts_with("ret") {
                return Ok(lines);
            }
        }
        None.with_context(|| format!("objdump does not show {symbol} to its end"))
    });
    let (ours, rival) = (ours?, rival?);
    let mut text = String::from("```text\n");
    let shared = ours
        .iter()
        .zip(&rival)
        .skip(1)
        .take_while(|(ours, rival)| ours == rival);
    let start = shared.count().max(1);
    for index in [0].into_iter().chain(start..ours.len().max(rival.len())) {
        let [left, right] = [&ours, &rival].map(|lines| lines.get(index).map_or("", |line| line));
        text += format!("{left:<44}{right}").trim_end();
        text.push('\n');
    }
    Ok(text + "```\n")
}
