//! The manual's words on what was measured: the machine, the peers, and the code of two stores.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs, thread};

use anyhow::{Context, Result};

use crate::command::{Run, cargo, command, rustc};

/// A sentence on the hardware and the compiler.
pub fn machine() -> Result<String> {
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
pub fn peers() -> Result<String> {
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
pub fn store_code(program: &Path) -> Result<String> {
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
