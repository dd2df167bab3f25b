//! The steps that run tests under a sanitizer, or under loom.

use anyhow::Result;

use crate::command::{self, Run};
use crate::{build_std, fuzz, paths};

/// Runs the threaded tests under ThreadSanitizer, which must see the standard library too.
pub fn sanitize() -> Result<()> {
    let host = command::rustc("--print host-tuple")?;
    let args = format!(
        "test --package umalloc --features std --test trust --target {} -- races::",
        host.trim()
    );
    build_std::cargo("tsan", "std", &args)?
        .env("CARGO_ENCODED_RUSTFLAGS", "-Zsanitizer=thread")
        .env("TSAN_OPTIONS", "halt_on_error=1")
        .run()
}

/// Runs the tests of poisoning, and of threads and failures, under AddressSanitizer.
pub fn addresses() -> Result<()> {
    let args = "test --package umalloc --features std --test trust";
    fuzz::sanitized("asan", args, &["--cfg=umalloc_expects_asan"])?
        .args(["--", "poison::", "races::", "failure::"])
        .run()
}

/// Explores the loom models.
pub fn loom() -> Result<()> {
    command::cargo("test --package umalloc --features _loom --test trust -- models::")
        .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=loom")
        .env("CARGO_TARGET_DIR", paths::scratch("loom"))
        .run()
}
