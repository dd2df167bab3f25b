//! `cargo xtask capi`: the C header and libraries.

pub mod archive;
pub mod header;
pub mod variant;

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::command::{Run, cargo};
use crate::paths;
pub use variant::Args;
use variant::Variant;

/// The hosted library's file.
const HOSTED: &str = "libumalloc_hosted.so";

/// Writes the archive and its header. Unless an option is about the archive alone, the hosted library goes
/// beside them.
pub fn run(args: &Args) -> Result<()> {
    let variant = Variant {
        arch: args.arch.unwrap_or_default(),
        ..args.variant.clone()
    };
    let wants_hosted = args.arch.is_none() && variant.name().is_empty();
    let archive = archive::build(&variant)?;
    let mut written = vec![archive.with_file_name("umalloc.h"), archive];
    if wants_hosted && cfg!(target_os = "linux") {
        written.push(hosted(variant.debug)?);
    } else if wants_hosted {
        eprintln!("{HOSTED} is left out: it is only for Linux.");
    }
    written
        .iter()
        .for_each(|file| println!("{}", file.display()));
    Ok(())
}

/// Where the plain or the `debug` build goes. The folder exists afterwards.
pub fn folder(debug: bool) -> Result<PathBuf> {
    let folder = paths::target().join(if debug { "capi/debug" } else { "capi" });
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The cargo arguments for the plain or the `debug` build of the hosted library.
fn features(debug: bool) -> &'static str {
    if debug {
        "--features umalloc/debug"
    } else {
        ""
    }
}

/// Builds the hosted library, and gives its path.
pub fn hosted(debug: bool) -> Result<PathBuf> {
    ensure!(cfg!(target_os = "linux"), "{HOSTED} is only for Linux");
    let scratch = paths::scratch(if debug { "capi-debug" } else { "capi" });
    cargo(&format!(
        "build --profile capi --package umalloc-hosted {}",
        features(debug)
    ))
    // glibc asks this model of a replacement for `malloc`: the others may allocate.
    .env("CARGO_ENCODED_RUSTFLAGS", "-Ztls-model=initial-exec")
    .env("RUSTC_BOOTSTRAP", "1")
    .env("CARGO_TARGET_DIR", &scratch)
    .run()?;
    // Renamed into place, so that a process that has the old one mapped lives on.
    let library = folder(debug)?.join(HOSTED);
    let staging = paths::staging(&library);
    fs::copy(scratch.join("capi").join(HOSTED), &staging)?;
    fs::rename(staging, &library)?;
    Ok(library)
}
