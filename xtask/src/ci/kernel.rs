//! The steps that check and boot the test kernel.

use anyhow::{Context, Result};

use crate::boot::{self, Arch};
use crate::capi::archive;
use crate::compiler::Lint;
use crate::{sysroot, tools};

/// The options of each boot. Those that share a build are neighbours. The `replay` step makes the
/// one with `--small-heap`.
const BOOTS: &[&str] = &[
    "--cpus 1",
    "--cpus 4 --nmi",
    "--cpus 16",
    "--cpus 4 --preempt --nmi",
    "--cpus 4 --memory 4096",
    "--guard pinned --cpus 1",
    "--guard pinned --cpus 4 --nmi",
    "--guard pinned --cpus 4 --numa",
    "--guard pinned --cpus 16",
    "--guard pinned --cpus 4 --preempt --nmi",
    "--guard pinned --cpus 1 --overflow-stack",
    "--guard pinned --lzcnt --model max",
    "--guard pinned --lzcnt --model qemu64 --expect-fatal LZCNT",
    "--regions --cpus 4 --preempt",
    "--regions --guard pinned --cpus 4 --nmi",
    "--debug --cpus 2 --overflow --expect-fatal overflow",
    "--arch aarch64 --guard pinned --regions",
    "--arch aarch64 --guard pinned --preempt",
    "--arch riscv64 --regions",
    "--arch riscv64 --preempt",
];

/// The boots that give aarch64 and riscv64 their other guard.
const MORE_BOOTS: &[&str] = &["--arch aarch64", "--arch riscv64 --guard pinned --preempt"];

/// Runs clippy and rustdoc on the kernel, for each architecture, with features on and off.
/// Then the same for the crate of `libumalloc.a`.
pub fn lint() -> Result<()> {
    sysroot::prepare(&Arch::ALL.map(Arch::target))?;
    for arch in Arch::ALL {
        for args in [
            "clippy",
            "clippy --no-default-features",
            "clippy --no-default-features --features small-heap",
            "clippy --all-features",
            "rustdoc --package test-kernel",
        ] {
            sysroot::in_workspace(arch.target(), args)?.lint()?;
        }
        for task in ["clippy", "rustdoc --lib"] {
            let args = format!("{task} {}", archive::PACKAGE);
            sysroot::cargo(arch.target(), &args, &[])?.lint()?;
        }
    }
    Ok(())
}

/// Makes each of the [`BOOTS`].
pub fn boot() -> Result<()> {
    boot_each(BOOTS)
}

/// Makes each of the [`MORE_BOOTS`].
pub fn boot_more() -> Result<()> {
    boot_each(MORE_BOOTS)
}

/// Boots with each of these options.
fn boot_each(boots: &[&str]) -> Result<()> {
    tools::require(&Arch::ALL.map(Arch::tool))?;
    sysroot::prepare(&Arch::ALL.map(Arch::target))?;
    for options in boots {
        eprintln!("\n$ cargo xtask boot {options}");
        boot::run(&boot::Args::from_words(options)?)
            .with_context(|| format!("cargo xtask boot {options}"))?;
    }
    Ok(())
}
