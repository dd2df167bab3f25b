//! Building the standard library from source, on a stable toolchain.

use std::process::Command;

use anyhow::Result;

use crate::{command, paths, toolchain};

/// Cargo with `args`, building the standard `crates` (`"core,alloc"`, `"std"`) along the way.
///
/// `args` must name a `--target`. The output goes to [`paths::scratch`]`(folder)`.
pub fn cargo(folder: &str, crates: &str, args: &str) -> Result<Command> {
    // After the subcommand: any `-Z` there would hide those before it.
    let (subcommand, args) = args.split_once(' ').unwrap_or((args, ""));
    let mut cargo = command::cargo(&format!("{subcommand} -Zbuild-std={crates} {args}"));
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        // Cargo has no public way to name a source outside the toolchain.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain::library()?)
        .env("CARGO_TARGET_DIR", paths::scratch(folder));
    Ok(cargo)
}
