//! `core` and `alloc` for bare-metal targets, built once and shared.
//!
//! With `-Zbuild-std`, clippy, rustdoc and every set of compiler flags would each build their own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::Cargo;
use crate::command;
use crate::{build_std, compiler, paths};

/// The cargo arguments that pick the bare-metal test programs, and by default the kernel.
pub const WORKSPACE: &str = "--manifest-path tests/bare-metal/Cargo.toml";

/// The manifest of an empty crate, whose dependencies are all that is wanted of it.
const MANIFEST: &str = r#"
[package]
name = "empty"
edition = "2024"
[lib]
path = "empty.rs"
[workspace]
"#;

/// Cargo with `args`, for the bare-metal `target`: a name, or a file at the top of the checkout.
///
/// `flags` go to the compiler. All such builds share a folder, so what they have in common is built once.
pub fn cargo(target: &str, args: &str, flags: &[&str]) -> Result<Command> {
    prepare(&[target])?;
    let sysroot = format!("--sysroot={}", sysroot(target)?.display());
    let flags = [&[sysroot.as_str()], flags].concat().join("\x1f");
    let mut cargo = command::cargo(args);
    if target.ends_with(".json") {
        cargo.arg("-Zjson-target-spec").env("RUSTC_BOOTSTRAP", "1");
    }
    cargo
        .args(["--target", target])
        .env("CARGO_ENCODED_RUSTFLAGS", &flags)
        .env("CARGO_ENCODED_RUSTDOCFLAGS", &flags)
        .env("CARGO_TARGET_DIR", paths::scratch("bare-metal"));
    Ok(cargo)
}

/// [`cargo`], in the [`WORKSPACE`].
pub fn in_workspace(target: &str, args: &str) -> Result<Command> {
    cargo(target, &format!("{args} {WORKSPACE}"), &[])
}

/// Builds the libraries of those `targets` that lack them, side by side.
pub fn prepare(targets: &[&str]) -> Result<()> {
    compiler::require_for_bare_metal()?;
    let mut missing = Vec::new();
    for &target in targets {
        if !sysroot(target)?.exists() {
            missing.push(target);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }

    eprintln!("Building core and alloc for {}.", missing.join(", "));
    let libraries = build(&missing)?;
    for target in missing {
        // Filled under another name, so that an interrupted run leaves no half of one.
        let sysroot = sysroot(target)?;
        let staging = paths::staging(&sysroot);
        let folder = staging.join("lib/rustlib").join(name(target)).join("lib");
        fs::create_dir_all(&folder)?;
        let built = paths::scratch("sysroot-build").join(name(target));
        for library in libraries.iter().filter(|path| path.starts_with(&built)) {
            let file = library.file_name().context("a library has no name")?;
            fs::copy(library, folder.join(file))?;
        }
        fs::rename(staging, sysroot)?;
    }
    Ok(())
}

/// What cargo and the compiler call `target`.
fn name(target: &str) -> &str {
    target.trim_end_matches(".json")
}

/// Builds the libraries of `targets`, and returns their files.
fn build(targets: &[&str]) -> Result<Vec<PathBuf>> {
    let folder = paths::scratch("sysroot-build");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("Cargo.toml"), MANIFEST)?;
    fs::write(folder.join("empty.rs"), "#![no_std]")?;

    let args = "build --release -Zjson-target-spec -Zbuild-std-features=compiler-builtins-mem";
    build_std::cargo("sysroot-build", "core,alloc", args)?
        .args(targets.iter().flat_map(|target| ["--target", target]))
        .arg("--manifest-path")
        .arg(folder.join("Cargo.toml"))
        // As in a toolchain's own libraries, for link-time optimisation.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Cembed-bitcode=yes")
        .built("filenames")
}

/// Where `target`'s libraries go. A new compiler, or a changed target file, gets a new place.
fn sysroot(target: &str) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    command::rustc("--version")?.hash(&mut hasher);
    if target.ends_with(".json") {
        fs::read(paths::root().join(target))?.hash(&mut hasher);
    }
    Ok(paths::scratch("sysroots").join(format!("{}-{:x}", name(target), hasher.finish())))
}
