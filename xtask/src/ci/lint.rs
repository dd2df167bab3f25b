//! The steps that read the workspace's code without running it.

use std::process::Command;

use anyhow::Result;

use crate::command::{Run, cargo, rustc};
use crate::compiler::{self, Lint};
use crate::{manifest, paths};

/// The folder of each workspace.
const WORKSPACES: [&str; 6] = [
    ".",
    "capi/kernel",
    "examples/kernel",
    "examples/wasm",
    "tests/bare-metal",
    "tests/boot-maps",
];

/// Checks the formatting.
pub fn format() -> Result<()> {
    for folder in WORKSPACES {
        cargo("fmt --all --check")
            .current_dir(paths::root().join(folder))
            .run()?;
    }
    Ok(())
}

/// Runs clippy with features on and off, since each hides code from the other.
pub fn clippy() -> Result<()> {
    for selection in [
        "--workspace --all-targets --all-features",
        "--workspace --all-targets",
        "--workspace --test program",
        "--package umalloc --no-default-features",
    ] {
        linter(&format!("clippy {selection}"))?.lint()?;
    }
    Ok(())
}

/// Checks that no feature of the library leans on another.
pub fn check() -> Result<()> {
    let bare = "check --package umalloc --no-default-features";
    linter(bare)?.run()?;
    for feature in manifest::features()? {
        linter(&format!("{bare} --features {feature}"))?.run()?;
    }
    Ok(())
}

/// Builds the documentation as users see it, then as maintainers do.
pub fn doc() -> Result<()> {
    for selection in ["--package umalloc", "--workspace --document-private-items"] {
        linter(&format!("doc --no-deps --all-features {selection}"))?
            .env("RUSTDOCFLAGS", compiler::lint_flags()?.join(" "))
            .run()?;
    }
    Ok(())
}

/// Cargo that accepts the `nightly` feature. It reads the Rust of the benchmarks' C peers, and
/// compiles none of their C, which would take minutes.
///
/// Some build scripts run again when `RUSTC_BOOTSTRAP` changes, hence the folder of its own.
fn linter(args: &str) -> Result<Command> {
    let host = rustc("--print host-tuple")?;
    let mut cargo = cargo(args);
    for library in ["jemalloc", "mimalloc"] {
        cargo.args([
            "--config",
            &format!("target.{host}.{library}.rustc-link-lib=[]"),
        ]);
    }
    cargo
        // snmalloc's build script cannot be overridden like those two, but it only runs cmake.
        .env("CMAKE", "true")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", paths::scratch("lint"));
    Ok(cargo)
}
