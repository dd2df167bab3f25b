//! What the library's manifest says.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::{Run, cargo};

/// Cargo's description of the library.
fn package() -> Result<Value> {
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1").read()?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "umalloc");
    package
        .cloned()
        .context("cargo metadata does not list umalloc")
}

/// The text field `name`, as `cargo metadata` calls it.
pub fn field(name: &str) -> Result<String> {
    let value = package()?[name].as_str().map(str::to_owned);
    value.with_context(|| format!("umalloc has no {name}"))
}

/// The names of the features.
pub fn features() -> Result<Vec<String>> {
    let package = package()?;
    let features = package["features"]
        .as_object()
        .context("umalloc has no features")?;
    Ok(features.keys().cloned().collect())
}
