//! Shows that the loom models depend on the library's memory orderings, by weakening each in turn.
//!
//! Under loom an atomic operation is relaxed if `UMALLOC_WEAKEN` names its line, so one build serves.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::command::{Run, command};
use crate::paths;

/// The models that must notice, for the files that start with each path. The first match counts.
const MODELS: [(&str, &str); 11] = [
    ("src/core/region/lookup.rs", "models::sizes::lookup_"),
    ("src/core/region/map.rs", "models::sizes::map_"),
    ("src/frames/direct.rs", "models::direct_map::"),
    ("src/frames/", "models::frames::"),
    ("src/extras/hosted/threads/", "models::guards::hosted::"),
    ("src/extras/object/arc.rs", "models::counted::"),
    ("src/extras/object/raw/", "models::first_use::"),
    ("src/extras/object/smr/", "models::deferred::"),
    ("src/platform/guard/hinted.rs", "models::guards::hinted::"),
    ("src/platform/rmw.rs", "models::counted::"),
    ("src/platform/sync.rs", "models::guards::hinted::"),
];

/// The orderings that no model reaches, by the start of a path and a part of the line.
const UNMODELLED: [(&str, &str); 16] = [
    // The models' own machinery.
    ("src/platform/model", ""),
    ("src/extras/hosted/threads/model.rs", ""),
    // Loom has no interrupts. The single-stepped tests have.
    ("src/platform/guard/pinned.rs", "compiler_fence"),
    ("src/platform/lock.rs", "compiler_fence"),
    // A free is deferred only if it has interrupted a lock's holder, so no model defers one.
    ("src/core/heap/nested.rs", "deferrals"),
    ("src/core/zone/deferred.rs", ""),
    // The lock, for which loom's own stands in. ThreadSanitizer runs the real one.
    ("src/platform/sync.rs", "compare_exchange(0, holder"),
    ("src/platform/sync.rs", "self.0.store(0"),
    // These keep a handler from waiting for the call that it interrupted. They are core's own
    // fences, which a model cannot weaken.
    ("src/core/source/mask.rs", "fence("),
    // Only for targets without compare-and-swap.
    ("src/frames/atomic.rs", "return update"),
    ("src/platform/rmw.rs", "place."),
    ("src/platform/rmw.rs", "word."),
    ("src/platform/sync.rs", "flag.load"),
    // Loom has no `fork`, and its threads are not the system's.
    ("src/extras/hosted/fork.rs", ""),
    ("src/extras/hosted/threads/exit.rs", ""),
    ("src/extras/hosted/threads/caches.rs", ""),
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

/// The command that runs one `model` of the test `program`, with the ordering at `place` weakened.
fn weakened(program: &Path, model: &str, place: &str) -> Command {
    let mut test = command(program);
    test.args(["--exact", model, "--quiet"])
        .env("UMALLOC_WEAKEN", place)
        .env("RUST_BACKTRACE", "0");
    test
}

/// Runs every model of the test `program`, and returns their names, the quickest first.
fn passing_models(program: &Path) -> Result<Vec<String>> {
    let listing = command(program).args(["--list", "models::"]).read()?;
    let mut models: Vec<(Duration, String)> = Vec::new();
    for model in listing.lines().filter_map(|it| it.strip_suffix(": test")) {
        let start = Instant::now();
        // This line has no ordering. It shows that the variable alone fails no model.
        weakened(program, model, "src/lib.rs:1").run()?;
        models.push((start.elapsed(), model.to_owned()));
    }
    models.sort();
    Ok(models.into_iter().map(|(_, model)| model).collect())
}

/// Fails unless the models of the test `program` all pass, and one fails for each weakened ordering.
pub fn weaken_each(program: &Path) -> Result<()> {
    let (models, orderings, mut unnoticed) = (passing_models(program)?, orderings()?, Vec::new());
    ensure!(!orderings.is_empty(), "the search found no ordering");
    for (file, number, line) in &orderings {
        let place = format!("{file}:{number}");
        let (_, prefix) = (MODELS.iter().find(|(start, _)| file.starts_with(start)))
            .with_context(|| format!("{place} has no loom model: name one in {}", file!()))?;
        let mut is_noticed = false;
        for model in models.iter().filter(|model| model.starts_with(prefix)) {
            let mut test = weakened(program, model, &place);
            let output = test
                .output()
                .with_context(|| format!("cannot start `{}`", test.line()))?;
            // A model that reads stale memory may well crash, and not merely panic.
            is_noticed = !output.status.success();
            if is_noticed {
                break;
            }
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
