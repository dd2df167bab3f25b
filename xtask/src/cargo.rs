//! Running cargo for what it says: which files it built, and whether any test ran.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::Run;

/// Ways to run a [`Command`] that is cargo.
pub trait Cargo {
    /// Builds, and gives the `field` of each message that has one: `executable` or `filenames`.
    fn built(&mut self, field: &str) -> Result<Vec<PathBuf>>;

    /// Builds one program, and gives its file, which the next build may replace.
    fn program(&mut self) -> Result<PathBuf> {
        let program = self.built("executable")?.pop();
        program.context("cargo built no program")
    }

    /// Runs `cargo test` with a filter or a feature, and fails if that leaves no test to run.
    fn test(&mut self) -> Result<()>;
}

impl Cargo for Command {
    fn built(&mut self, field: &str) -> Result<Vec<PathBuf>> {
        eprintln!("$ {}", self.line());
        let messages = self
            .arg("--message-format=json-render-diagnostics")
            .read()?;
        let mut files = Vec::new();
        for message in messages.lines() {
            let value = serde_json::from_str::<Value>(message)?[field].take();
            let values = value.as_array().cloned().unwrap_or(vec![value]);
            files.extend(values.iter().filter_map(Value::as_str).map(PathBuf::from));
        }
        Ok(files)
    }

    fn test(&mut self) -> Result<()> {
        let line = self.line();
        eprintln!("$ {line}");
        let output = self.stderr(Stdio::inherit()).output()?;
        let report = String::from_utf8_lossy(&output.stdout);
        print!("{report}");
        ensure!(output.status.success(), "`{line}` failed");
        ensure!(has_passes(&report), "`{line}` ran no test");
        Ok(())
    }
}

/// Whether the `report` of `cargo test` counts a test that passed.
fn has_passes(report: &str) -> bool {
    let mut results = (report.lines()).filter_map(|line| line.strip_prefix("test result: ok. "));
    results.any(|counts| !counts.starts_with("0 passed"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_filter_that_matches_nothing_is_no_pass() {
        let report = |count| format!("running\n\ntest result: ok. {count} passed; 0 failed\n");
        assert!(super::has_passes(&(report(0) + &report(10))));
        assert!(!super::has_passes(&report(0)) && !super::has_passes(""));
    }
}
