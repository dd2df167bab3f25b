//! The step that boots the kernel platforms which the test kernel does not run on.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::boot::{PACKAGE, qemu};
use crate::command::Run;
use crate::compiler::Lint;
use crate::tools::{self, Tool};
use crate::{paths, sysroot};

/// Each target, its emulator and that one's Debian package, and the arguments for the machine.
#[rustfmt::skip]
const MACHINES: [(&str, &str, &str, &str); 4] = [
    ("i686-custom.json", "qemu-system-i386", "qemu-system-x86", "-machine pc -device isa-debug-exit,iobase=0xf4,iosize=4"),
    ("loongarch64-unknown-none-softfloat", "qemu-system-loongarch64", "qemu-system-misc", "-machine virt -m 2G"),
    ("riscv32imac-unknown-none-elf", "qemu-system-riscv32", "qemu-system-misc", "-machine virt -bios none"),
    ("riscv64imac-unknown-none-elf", "qemu-system-riscv64", "qemu-system-misc", "-machine virt -bios none"),
];

/// Lints, builds and boots `tests/bare-metal/interrupt-masking` on each of the [`MACHINES`].
pub fn run() -> Result<()> {
    tools::require(&MACHINES.map(|(_, emulator, package, _)| Tool::program(emulator, package)))?;
    sysroot::prepare(&MACHINES.map(|machine| machine.0))?;
    for (target, emulator, _, machine) in MACHINES {
        let cargo = |args: &str| sysroot::cargo("ports", target, args, &[]);
        // No other step lints the library's code for these architectures.
        cargo("clippy --package umalloc --no-default-features")?.lint()?;
        cargo(&format!("clippy {PACKAGE} --package interrupt-masking"))?.lint()?;
        cargo(&format!(
            "build --release {PACKAGE} --package interrupt-masking"
        ))?
        .run()?;

        let folder = paths::scratch("ports").join(sysroot::name(target));
        let machine = format!("{machine} -icount shift=0");
        let mut qemu = qemu::command(
            emulator,
            &machine,
            &folder.join("release/interrupt-masking"),
        );
        let serial = qemu::run(&mut qemu, Duration::from_secs(120))?.serial;
        ensure!(serial.ends_with(&["passed".into()]), "{target} failed");
    }
    Ok(())
}
