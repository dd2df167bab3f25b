//! The steps for what a new kernel copies: `examples/kernel`, and the code of `docs/boot.md`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::boot::Arch;
use crate::cargo::Cargo;
use crate::command::{Run, cargo};
use crate::compiler::Lint;
use crate::{paths, qemu, sysroot, tools};

/// The sizes of RAM that it boots with, in MiB.
const RAM: [u64; 2] = [16, 64];

/// The most MiB that may go to the firmware, the unoptimised kernel, the device tree and the tables.
const MOST_RESERVED: u64 = 3;

/// Its last line. It reads a zone's item, the device tree and a `Vec` after it has overwritten every
/// free frame, so this shows that none of them was among those.
const LAST_LINE: &str = "task 1 on riscv-virtio,qemu summed to 333833500";

/// Cargo with `args` in the example's folder, where its own configuration says how to start QEMU.
fn in_example(args: &str) -> Result<Command> {
    let mut cargo = sysroot::cargo(Arch::Riscv64.target(), args, &[])?;
    cargo.current_dir(paths::root().join("examples/kernel"));
    Ok(cargo)
}

/// Lints the example, and boots it by `cargo run` with each size of [`RAM`].
pub fn boot_example() -> Result<()> {
    tools::require(&[Arch::Riscv64.tool()])?;
    in_example("clippy")?.lint()?;
    in_example("build")?.run()?;
    for ram in RAM {
        let mut run = in_example("run --quiet")?;
        run.args(["--", "-m", &format!("{ram}M")]);
        let serial = qemu::run(&mut run, qemu::LIMIT)?.serial;
        ensure!(serial.ends_with(&[LAST_LINE.into()]), "the kernel failed");
        let total = total_in_mib(&serial).context("the kernel printed no total in MiB")?;
        ensure!(
            (ram - MOST_RESERVED..=ram).contains(&total),
            "the kernel manages {total} MiB of {ram}"
        );
    }
    Ok(())
}

/// The total in the statistics that the example prints first.
fn total_in_mib(serial: &[String]) -> Option<u64> {
    let stats = serial.iter().find(|line| line.starts_with("at boot:"))?;
    let (total, _) = stats.split_once(" of ")?.1.split_once(" MiB available")?;
    total.parse().ok()
}

/// Compiles the code of `docs/boot.md` against the boot loaders' crates.
pub fn compile_maps() -> Result<()> {
    cargo("test --doc --manifest-path tests/boot-maps/Cargo.toml")
        // That crate uses an unstable feature.
        .env("RUSTC_BOOTSTRAP", "limine")
        .env("CARGO_TARGET_DIR", paths::scratch("boot-maps"))
        .test()
}
