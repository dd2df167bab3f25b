//! Which compiler the tasks are running on, and what that changes.
//!
//! Lints and the size of code change with every release. The project is held to them
//! on its own compiler. On any other, such findings are shown and fail nothing.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, rustc};

/// The project's own compiler is stable Rust 1 point this.
const OWN: u32 = 95;

/// The first release that reads the project's target files, and has `-Zjson-target-spec`.
const BARE_METAL: u32 = 95;

/// The minor version in a compiler's `--version` line, and whether it is a stable release.
fn parse(line: &str) -> Option<(u32, bool)> {
    let (minor, patch) = line.strip_prefix("rustc 1.")?.split_once('.')?;
    let is_stable = !patch.split(' ').next()?.contains('-');
    Some((minor.parse().ok()?, is_stable))
}

/// [`parse`] of the running compiler.
fn version() -> Result<(u32, bool)> {
    let line = rustc("--version")?;
    parse(&line).with_context(|| format!("`{line}` is not a version of Rust"))
}

/// Whether the compiler is the project's own.
fn is_own() -> Result<bool> {
    Ok(version()? == (OWN, true))
}

/// Fails, with advice, unless the compiler can build this project's bare-metal programs.
pub fn require_for_bare_metal() -> Result<()> {
    let (minor, _) = version()?;
    ensure!(
        minor >= BARE_METAL,
        "this task builds for bare metal, which needs Rust 1.{BARE_METAL} or later, and this is \
         1.{minor}; try `rustup update`"
    );
    Ok(())
}

/// The `outcome` of a check that depends on the compiler. On any but the project's own, a failure
/// becomes a warning.
pub fn binding_on_own(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if !is_own()? => {
            eprintln!("warning: {error:#}\nwarning: only on Rust 1.{OWN} does that fail the step");
            Ok(())
        }
        outcome => outcome,
    }
}

/// The flags for clippy or rustdoc that fail every warning on the project's own compiler, and no
/// lint on another.
pub fn lint_flags() -> Result<[&'static str; 2]> {
    if is_own()? {
        return Ok(["-D", "warnings"]);
    }
    eprintln!("note: lints fail a step only on Rust 1.{OWN}");
    Ok(["--cap-lints", "warn"])
}

/// Running `cargo clippy` or `cargo rustdoc`.
pub trait Lint {
    /// Runs the command with the [`lint_flags`].
    fn lint(&mut self) -> Result<()>;
}

impl Lint for Command {
    fn lint(&mut self) -> Result<()> {
        self.arg("--").args(lint_flags()?).run()
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn tells_releases_from_previews() {
        let stable = "rustc 1.95.0 (59807616e 2026-04-14)";
        assert_eq!(parse(stable), Some((95, true)));
        assert_eq!(parse("rustc 1.100.1"), Some((100, true)));
        assert_eq!(parse("rustc 1.95.0-beta.3 (a 2026)"), Some((95, false)));
        assert_eq!(parse("rustc 1.97.0-nightly"), Some((97, false)));
        assert_eq!(parse("gccrs 15.1"), None);
    }
}
