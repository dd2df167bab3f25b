//! The step that builds for microcontrollers, and runs the result on QEMU's boards.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::boot::{PACKAGE, qemu};
use crate::command::Run;
use crate::compiler::Lint;
use crate::tools::{self, Tool};
use crate::{paths, sysroot};

/// Each target, its emulator, and the arguments for a board with such a CPU.
const BOARDS: [(&str, &str, &str); 3] = [
    (
        "riscv32imac-unknown-none-elf",
        "qemu-system-riscv32",
        // RAM from 2 GiB to the top of the address space, of which little is touched.
        "-machine virt -bios none -m 2G",
    ),
    (
        "thumbv7em-none-eabihf",
        "qemu-system-arm",
        "-machine mps2-an386",
    ),
    (
        "thumbv6m-none-eabi",
        "qemu-system-arm",
        "-machine microbit -global nrf51-soc.sram-size=65536",
    ),
];

/// Lints, builds and runs `tests/bare-metal/microcontrollers` for each of the [`BOARDS`].
pub fn run() -> Result<()> {
    tools::require(&[
        Tool::program("qemu-system-arm", "qemu-system-arm"),
        Tool::program("qemu-system-riscv32", "qemu-system-misc"),
    ])?;
    sysroot::prepare(&BOARDS.map(|(target, ..)| target))?;
    for (target, emulator, board) in BOARDS {
        let cargo = |task| {
            sysroot::cargo(
                "micro",
                target,
                &format!("{task} {PACKAGE} --package microcontrollers"),
                &[],
            )
        };
        cargo("clippy")?.lint()?;
        cargo("rustdoc")?.lint()?;
        cargo("build --release")?.run()?;

        let program = paths::scratch("micro")
            .join(target)
            .join("release/microcontrollers");
        let mut qemu = qemu::command(emulator, &format!("{board} -semihosting"), &program);
        let outcome = qemu::run(&mut qemu, Duration::from_secs(120))?;
        let passed = outcome.status == Some(0) && outcome.serial.contains(&"passed".into());
        ensure!(passed, "the program failed on {target}");
    }
    super::firmware::run()
}
