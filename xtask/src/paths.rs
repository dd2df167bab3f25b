//! Where things are in the checkout.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a folder of the checkout")
}

/// Cargo's output folder.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A folder for one task's output. It may not exist yet.
///
/// Builds with their own compiler flags each take one, so that they do not evict each other.
pub fn scratch(name: &str) -> PathBuf {
    target().join("xtask").join(name)
}

/// What is in `folder`.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

/// The name under which `path` is written, before it is renamed into place.
pub fn staging(path: &Path) -> PathBuf {
    let mut staging = path.to_owned();
    staging.as_mut_os_string().push(".new");
    staging
}
