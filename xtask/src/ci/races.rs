//! The steps that run tests under a sanitizer, or under loom.

use anyhow::Result;

use super::orderings;
use crate::cargo::Cargo;
use crate::command;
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
        .test()
}

/// Runs the tests of poisoning, and of threads and failures, under AddressSanitizer.
pub fn addresses() -> Result<()> {
    let args = "test --package umalloc --features std --test concurrency --test check";
    for tests in ["poison::", "races::", "failures::"] {
        fuzz::sanitized("asan", args, &["--cfg=umalloc_expects_asan"])?
            .args(["--", tests])
            .test()?;
    }
    Ok(())
}

/// Explores the loom models, and then again with each ordering weakened in turn.
pub fn loom() -> Result<()> {
    let args = "test --package umalloc --features _loom,capi,std --test concurrency --no-run";
    let models = command::cargo(args)
        // Most of a model's time is loom's own.
        .arg("--config=profile.dev.package.loom.opt-level=3")
        .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=loom")
        .env("CARGO_TARGET_DIR", paths::scratch("loom"))
        .program()?;
    orderings::weaken_each(&models)
}
