//! The steps that read the workspace's code without running it.

use std::process::Command;

use anyhow::Result;

use crate::capi::archive;
use crate::command::{Run, cargo};
use crate::compiler::{self, Lint};
use crate::{bench, boot, manifest, paths};

/// Checks the formatting.
pub fn format() -> Result<()> {
    cargo("fmt --all --check").run()?;
    for workspace in [boot::PACKAGE, archive::PACKAGE] {
        cargo(&format!("fmt --all --check {workspace}")).run()?;
    }
    Ok(())
}

/// Runs clippy with features on and off, since each hides code from the other.
pub fn clippy() -> Result<()> {
    for selection in [
        "--workspace --all-targets --all-features",
        "--workspace --all-targets",
        "--package umalloc --no-default-features",
    ] {
        linter(&format!("clippy {selection}")).lint()?;
    }
    Ok(())
}

/// Checks that no feature of the library leans on another.
pub fn check() -> Result<()> {
    let bare = "check --package umalloc --no-default-features";
    linter(bare).run()?;
    for feature in manifest::features()? {
        linter(&format!("{bare} --features {feature}")).run()?;
    }
    Ok(())
}

/// Builds the documentation as users see it, then as maintainers do.
pub fn doc() -> Result<()> {
    for selection in ["--package umalloc", "--workspace --document-private-items"] {
        linter(&format!("doc --no-deps --all-features {selection}"))
            .env("RUSTDOCFLAGS", compiler::lint_flags()?.join(" "))
            .run()?;
    }
    Ok(())
}

/// Cargo that accepts the `nightly` feature.
///
/// Some build scripts run again when `RUSTC_BOOTSTRAP` changes, hence the folder of its own.
fn linter(args: &str) -> Command {
    let mut cargo = bench::cargo_without_c(args);
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", paths::scratch("lint"));
    cargo
}
