//! The trace that a recording kernel prints on its serial port.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::qemu::Outcome;

/// The line before the trace.
pub const BEGINS: &str = "trace begins";
/// The line after it.
pub const ENDS: &str = "trace ends";

/// Writes the trace in `outcome` to `file`.
pub fn save(outcome: &Outcome, file: &Path) -> Result<()> {
    let find = |mark| {
        let position = outcome.serial.iter().position(|line| line == mark);
        position.with_context(|| format!("the kernel did not print `{mark}`"))
    };
    let lines = &outcome.serial[find(BEGINS)? + 1..find(ENDS)?];
    fs::write(file, lines.join("\n") + "\n")
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!("Wrote {} lines to {}.", lines.len(), file.display());
    Ok(())
}
