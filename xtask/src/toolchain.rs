//! Finding or fetching parts of Rust: the standard library's source, and an older compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, command, rustc};
use crate::{paths, tools};

/// The `library` folder of the standard library's source.
///
/// Tries the toolchain's own, a copy fetched earlier, conda-forge's if `micromamba` is installed,
/// and last `rustup`.
pub fn library() -> Result<PathBuf> {
    let _turn = tools::take_turn()?;
    let toolchain = PathBuf::from(rustc("--print sysroot")?);
    let version = rustc("--version")?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let cache = paths::scratch(&format!("rust-src-{version}"));
    if let Some(library) = library_in(&toolchain).or_else(|| library_in(&cache)) {
        return Ok(library);
    }

    if tools::on_path("micromamba") {
        eprintln!("Missing the standard library's source. Fetching it from conda-forge.");
        match from_conda_forge(&cache, &[format!("rust-src=={version}")]) {
            Ok(()) => return library_in(&cache).context("conda-forge's rust-src has no library"),
            Err(error) => eprintln!("warning: {error:#}"),
        }
    }

    let advice = format!("please install the rust-src component of Rust {version}");
    eprintln!("Missing the standard library's source. Adding it with rustup.");
    command("rustup")
        .args(["component", "add", "rust-src"])
        .run()
        .context(advice.clone())?;
    library_in(&toolchain).context(advice)
}

/// The cargo of Rust `version`: conda-forge's if `micromamba` is installed, and else `rustup`'s.
pub fn cargo_of(version: &str) -> Result<Command> {
    let _turn = tools::take_turn()?;
    let prefix = paths::scratch(&format!("rust-{version}"));
    if tools::on_path("micromamba") && !prefix.join("bin/cargo").is_file() {
        eprintln!("Missing Rust {version}. Fetching it from conda-forge.");
        let std = format!("rust-std-{}", rustc("--print host-tuple")?);
        let packages = ["rust", &std].map(|name| format!("{name}={version}"));
        if let Err(error) = from_conda_forge(&prefix, &packages) {
            eprintln!("warning: {error:#}");
        }
    }
    let [cargo, rustc, rustdoc] = if prefix.join("bin/cargo").is_file() {
        ["cargo", "rustc", "rustdoc"].map(|name| prefix.join("bin").join(name))
    } else {
        let install = [
            "toolchain",
            "install",
            "--no-self-update",
            "--profile",
            "minimal",
            version,
        ];
        command("rustup")
            .args(install)
            .run()
            .with_context(|| format!("please install Rust {version}"))?;
        let which = |name| {
            command("rustup")
                .args(["which", "--toolchain", version, name])
                .read()
        };
        [which("cargo")?, which("rustc")?, which("rustdoc")?].map(PathBuf::from)
    };
    let mut cargo = command(cargo);
    cargo.env("RUSTC", rustc).env("RUSTDOC", rustdoc);
    Ok(cargo)
}

/// Installs `packages`, without their dependencies, under `prefix`.
fn from_conda_forge(prefix: &Path, packages: &[String]) -> Result<()> {
    command("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages)
        .run()
}

/// The library source under an installation `prefix`, if it is there.
fn library_in(prefix: &Path) -> Option<PathBuf> {
    let library = prefix.join("lib/rustlib/src/rust/library");
    library.join("Cargo.lock").is_file().then_some(library)
}
