//! The steps that run tests under a sanitizer, or under loom.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::orderings;
use crate::command::{self, Run};
use crate::{build_std, fuzz, paths};

/// Runs the threaded tests under ThreadSanitizer, which must see the standard library too.
pub fn sanitize() -> Result<()> {
    let host = command::rustc("--print host-tuple")?;
    let args = format!(
        "test --package umalloc --features std --test concurrency --target {} -- races::",
        host.trim()
    );
    build_std::cargo("tsan", "std", &args)?
        .env("CARGO_ENCODED_RUSTFLAGS", "-Zsanitizer=thread")
        .env("TSAN_OPTIONS", "halt_on_error=1")
        .run()
}

/// Runs the tests of poisoning, and of threads and failures, under AddressSanitizer.
pub fn addresses() -> Result<()> {
    let args = "test --package umalloc --features std --test concurrency --test check";
    fuzz::sanitized("asan", args, &["--cfg=umalloc_expects_asan"])?
        .args(["--", "poison::", "races::", "failures::"])
        .run()
}

/// Explores the loom models, and then again with each ordering weakened in turn.
pub fn loom() -> Result<()> {
    let args = "test --package umalloc --features _loom,capi,std --test concurrency --no-run";
    let messages = command::cargo(args)
        // Most of a model's time is loom's own.
        .arg("--config=profile.dev.package.loom.opt-level=3")
        .arg("--message-format=json-render-diagnostics")
        .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=loom")
        .env("CARGO_TARGET_DIR", paths::scratch("loom"))
        .read()?;
    let mut program = None;
    for message in messages.lines() {
        let message: serde_json::Value = serde_json::from_str(message)?;
        if message["target"]["name"] == "concurrency" {
            program = message["executable"].as_str().map(PathBuf::from);
        }
    }
    orderings::weaken_each(&program.context("cargo built no program of models")?)
}
