//! `cargo xtask api`: the copy of the C header in `api/`, which shows a change of it in review.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::capi::header;
use crate::paths;

/// The copy.
const FILE: &str = "api/umalloc.h";

/// Rewrites it.
pub fn run() -> Result<()> {
    Ok(fs::write(paths::root().join(FILE), header::generate()?)?)
}

/// Checks that it is what the code generates, and shows the lines that differ.
pub fn check() -> Result<()> {
    let committed = fs::read_to_string(paths::root().join(FILE))?;
    let generated = header::generate()?;
    let [old, new] = [&committed, &generated].map(|text| text.lines().collect::<BTreeSet<_>>());
    old.difference(&new).for_each(|line| println!("- {line}"));
    new.difference(&old).for_each(|line| println!("+ {line}"));
    ensure!(
        committed == generated,
        "the header differs from {FILE}; if that is meant, run `cargo xtask api`"
    );
    Ok(())
}
