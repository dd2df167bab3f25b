//! The steps that use the oldest Rust that the manifest allows.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::process::Command;

use anyhow::Result;

use super::package;
use crate::command::{Run, command};
use crate::{manifest, paths, toolchain};

/// The folder that these steps build in.
const FOLDER: &str = "oldest";

/// That version's cargo, with `args`.
pub fn cargo(args: &str) -> Result<Command> {
    let mut cargo = toolchain::cargo_of(&manifest::field("rust_version")?)?;
    cargo
        .args(args.split_whitespace())
        .env("CARGO_TARGET_DIR", paths::scratch(FOLDER));
    Ok(cargo)
}

/// Runs a user's program, checks all that `cargo run` and `cargo test` build, and runs
/// `tests/plugin`.
pub fn check() -> Result<()> {
    package::consume_with(cargo)?;
    cargo("check --locked --all-targets")?.run()?;
    plugin("", "")?;
    // As on macOS and Windows, `std` must keep its own list of thread-local destructors. In a
    // position-independent program, the symbol would be the load address and not null.
    let own_list = "-Crelocation-model=static -Clink-arg=-Wl,--defsym=__cxa_thread_atexit_impl=0";
    if cfg!(target_os = "linux") {
        plugin("--cfg umalloc_portable", own_list)?;
    }
    Ok(())
}

/// Runs the README's first two commands.
pub fn readme() -> Result<()> {
    cargo("run --locked --release")?.run()?;
    cargo("test --locked --no-fail-fast")?.run()
}

/// Builds `tests/plugin` with the compiler's `flags`, and `host_flags` for its program, and runs it.
fn plugin(flags: &str, host_flags: &str) -> Result<()> {
    for target in ["--lib", &format!("--bin plugin-host -- {host_flags}")] {
        cargo(&format!("rustc --locked --package umalloc-plugin {target}"))?
            .env("RUSTFLAGS", flags)
            .run()?;
    }
    let folder = paths::scratch(FOLDER).join("debug");
    command(folder.join("plugin-host"))
        .arg(folder.join(format!("{DLL_PREFIX}umalloc_plugin{DLL_SUFFIX}")))
        .run()
}
