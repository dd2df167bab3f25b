//! `cargo xtask api`: the listings in `api/` of all that users may rely on.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::capi::header;
use crate::command::{Run, cargo};
use crate::{manifest, paths};

/// Traits that the compiler implements unasked, and that differ between its versions.
const UNSTABLE: [&str; 3] = ["Freeze", "UnsafeUnpin", "StructuralPartialEq"];

/// The Rust interface, an item to a line: every public feature, and all that those bring.
fn rust() -> Result<String> {
    let mut features = manifest::features()?;
    features.retain(|name| !name.starts_with('_'));
    let folder = paths::scratch("api");
    cargo("rustdoc --lib --package umalloc --features")
        .args([
            &features.join(","),
            "--",
            "-Zunstable-options",
            "--output-format=json",
        ])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", &folder)
        .run()?;
    let api = public_api::Builder::from_rustdoc_json(folder.join("doc/umalloc.json"))
        .omit_blanket_impls(true)
        .build()?;
    let is_stable = |line: &String| {
        !UNSTABLE
            .iter()
            .any(|name| line.contains(&format!("::{name} for")))
    };
    let features = features.iter().map(|name| format!("feature {name}"));
    let items = api.items().map(ToString::to_string).filter(is_stable);
    Ok(features.chain(items).map(|line| line + "\n").collect())
}

/// Each listing's file, and what it should hold.
fn listings() -> Result<[(&'static str, String); 2]> {
    Ok([
        ("api/rust.txt", rust()?),
        ("api/umalloc.h", header::generate()?),
    ])
}

/// Rewrites the listings.
pub fn run() -> Result<()> {
    let write = |(file, text)| fs::write(paths::root().join(file), text);
    Ok(listings()?.into_iter().try_for_each(write)?)
}

/// Checks that the committed listings describe the code.
pub fn check() -> Result<()> {
    for (file, text) in listings()? {
        let committed = fs::read_to_string(paths::root().join(file))?;
        let [old, new] = [&committed, &text].map(|text| text.lines().collect::<BTreeSet<_>>());
        old.difference(&new).for_each(|line| println!("- {line}"));
        new.difference(&old).for_each(|line| println!("+ {line}"));
        ensure!(
            committed == text,
            "the interface differs from {file}; if that is meant, run `cargo xtask api`"
        );
    }
    Ok(())
}
