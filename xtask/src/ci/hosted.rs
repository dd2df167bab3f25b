//! The steps that run tests as ordinary programs.

use anyhow::{Result, ensure};

use crate::cargo::Cargo;
use crate::command::{Run, cargo, command};
use crate::compiler::Lint;
use crate::tools::{self, Tool};
use crate::{build_std, paths};

/// Runs the tests of every package, and every example.
pub fn test() -> Result<()> {
    // By itself, xtask has the same dependencies as this program, which are built already.
    let others = "--workspace --exclude xtask";
    cargo(&format!("test {others} --no-fail-fast")).run()?;
    cargo("test --package xtask").run()?;
    let examples = cargo(&format!("build {others} --examples")).built("executable")?;
    ensure!(!examples.is_empty(), "cargo built no example");
    examples.iter().try_for_each(|file| command(file).run())
}

/// Runs the `debug` feature's own tests and the stress test with it on. Other tests assume sizes
/// that it changes. The same build checks the counting of requests.
pub fn debug() -> Result<()> {
    let test = "test --package umalloc --package umalloc-hosted-tests --features umalloc/debug,umalloc/count-requests";
    for tests in [
        "--test debug",
        "--test zones stats::",
        "--test stress",
        "--doc manual::debugging",
    ] {
        cargo(&format!("{test} {tests}")).test()?;
    }
    Ok(())
}

/// Tests the code that a stable build for Linux leaves out. One build serves both parts.
pub fn variants() -> Result<()> {
    for tests in [
        "--test process",
        "--test heap allocator::",
        "--lib hosted::",
    ] {
        cargo(&format!(
            "test --package umalloc --features nightly {tests}"
        ))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "--cfg umalloc_portable")
        .env("CARGO_TARGET_DIR", paths::scratch("variants"))
        .test()?;
    }
    Ok(())
}

/// Lints the library and its tests for a system that is not even Unix.
pub fn windows() -> Result<()> {
    let args = "clippy --package umalloc --all-targets --target x86_64-pc-windows-msvc";
    build_std::cargo("windows", "std", args)?.lint()
}

/// Lints the library, its tests and these tasks for macOS.
pub fn macos() -> Result<()> {
    let args = "clippy -p umalloc -p xtask --all-targets --target aarch64-apple-darwin";
    build_std::cargo("macos", "std", args)?.lint()
}

/// Runs the library's tests with 32-bit pointers.
pub fn test_32_bit() -> Result<()> {
    on_32_bits("--package umalloc --tests")
}

/// Runs the hosted test crate and the tests of `umalloc-stress` with 32-bit pointers.
pub fn stress_32_bit() -> Result<()> {
    on_32_bits("--package umalloc-hosted-tests --tests")?;
    on_32_bits(super::stress::TESTS)
}

/// Runs the `tests` that these cargo arguments pick as 32-bit programs.
fn on_32_bits(tests: &str) -> Result<()> {
    tools::require(&[
        Tool::program("cc", "gcc"),
        Tool::probed("libgcc.a", "gcc-multilib", tools::has_32_bit_library),
        Tool::probed("crt1.o", "libc6-dev-i386", tools::has_32_bit_library),
    ])?;
    let args = format!("test {tests} --no-fail-fast --target i686-unknown-linux-gnu");
    build_std::cargo("i686", "std", &args)?.test()
}
