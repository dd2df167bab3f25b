//! Finding the source of the standard library, at exactly the compiler's version.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::command::{Run, command, rustc};
use crate::{paths, tools};

/// The `library` folder of the standard library's source.
///
/// Tries the toolchain's own, a copy fetched earlier, conda-forge's if `micromamba` is installed,
/// and last `rustup`.
pub fn library() -> Result<PathBuf> {
    let toolchain = PathBuf::from(rustc("--print sysroot")?);
    let version = rustc("--version")?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let cache = paths::scratch(&format!("rust-src-{version}"));
    if let Some(library) = library_in(&toolchain).or_else(|| library_in(&cache)) {
        return Ok(library);
    }

    if tools::on_path("micromamba") {
        eprintln!("Missing the standard library's source. Fetching it from conda-forge.");
        let fetched = command("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(&cache)
            .arg(format!("rust-src=={version}"))
            .run();
        match fetched {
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

/// The library source under an installation `prefix`, if it is there.
fn library_in(prefix: &Path) -> Option<PathBuf> {
    let library = prefix.join("lib/rustlib/src/rust/library");
    library.join("Cargo.lock").is_file().then_some(library)
}
