//! Shows that the loom models depend on the library's memory orderings, by weakening each in turn.
//!
//! Under loom an atomic operation is relaxed if `UMALLOC_WEAKEN` names its line, so one build serves.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, command};
use crate::paths;

/// The models that must notice, for the files that start with each path. The first match counts.
const MODELS: [(&str, &str); 11] = [
    ("src/extent/hints.rs", "hints::models::"),
    ("src/extent/map.rs", "map::models::"),
    ("src/frames/", "models::frames::"),
    ("src/hosted/threads.rs", "models::guards::the_hosted"),
    ("src/object/arc/", "models::counted::"),
    ("src/object/raw/", "models::first_use::"),
    ("src/object/smr/", "models::deferred::"),
    ("src/platform/guard/hinted.rs", "models::guards::the_hinted"),
    ("src/platform/rmw.rs", "models::counted::"),
    ("src/platform/sync.rs", "models::guards::the_hinted"),
    ("src/zone/mod.rs", "zone::models::"),
];

/// The orderings that no model reaches, by the start of a path and a part of the line.
const UNMODELLED: [(&str, &str); 11] = [
    // The models' own machinery.
    ("src/platform/model", ""),
    ("src/hosted/threads/model.rs", ""),
    // Loom has no interrupts. The single-stepped tests have.
    ("src/platform/guard/pinned.rs", "compiler_fence"),
    // These keep a handler from waiting for the call that it interrupted. They are core's own
    // fences, which a model cannot weaken.
    ("src/extent/mask.rs", "fence("),
    // Only for targets without compare-and-swap.
    ("src/frames/atomic.rs", "return update"),
    ("src/platform/rmw.rs", "place."),
    ("src/platform/rmw.rs", "word."),
    ("src/platform/sync.rs", "flag.load"),
    // Loom has no `fork`, and its threads are not the system's.
    ("src/hosted/fork.rs", ""),
    ("src/hosted/os/exit/", ""),
    ("src/hosted/seat.rs", ""),
];

/// What a line that orders memory has in it.
const MARKS: [&str; 5] = [
    "Ordering::Acquire",
    "Ordering::Release",
    "Ordering::AcqRel",
    "Ordering::SeqCst",
    "barrier_on_all_threads();",
];

/// The file, number and text of each line of the library that orders memory.
fn orderings() -> Result<Vec<(String, usize, String)>> {
    let (mut found, mut pending) = (Vec::new(), vec!["src".to_owned()]);
    while let Some(name) = pending.pop() {
        let path = paths::root().join(&name);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(format!("{name}/{}", entry?.file_name().display()));
            }
            continue;
        }
        for (line, number) in fs::read_to_string(path)?.lines().zip(1..) {
            let is_exempt =
                |(start, part): &(&str, &str)| name.starts_with(start) && line.contains(part);
            if MARKS.iter().any(|mark| line.contains(mark)) && !UNMODELLED.iter().any(is_exempt) {
                found.push((name.clone(), number, line.trim().to_owned()));
            }
        }
    }
    found.sort();
    Ok(found)
}

/// Fails unless one of the test `programs`, whose models all pass, fails for each weakened ordering.
pub fn weaken_each(programs: &[PathBuf]) -> Result<()> {
    let (orderings, mut unnoticed) = (orderings()?, Vec::new());
    ensure!(!orderings.is_empty(), "the search found no ordering");
    for (file, number, line) in &orderings {
        let place = format!("{file}:{number}");
        let (_, models) = (MODELS.iter().find(|(start, _)| file.starts_with(start)))
            .with_context(|| format!("{place} has no loom model: name one in {}", file!()))?;
        let mut is_noticed = false;
        for program in programs {
            let mut test = command(program);
            test.arg(models)
                .env("UMALLOC_WEAKEN", &place)
                .env("RUST_BACKTRACE", "0");
            let output = test
                .output()
                .with_context(|| format!("cannot start `{}`", test.line()))?;
            // A model that reads stale memory may well crash, and not merely panic.
            is_noticed |= !output.status.success();
        }
        let verdict = if is_noticed { "noticed" } else { "UNNOTICED" };
        println!("{verdict:<9} {place:<32} {line}");
        if !is_noticed {
            unnoticed.push(place);
        }
    }
    ensure!(
        unnoticed.is_empty(),
        "no model fails when these are relaxed, so write one or relax them: {}",
        unnoticed.join(", ")
    );
    Ok(())
}
