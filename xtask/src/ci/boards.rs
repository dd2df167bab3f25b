//! The steps that boot small programs on the boards which the test kernel does not run on.

use anyhow::{Result, ensure};

use crate::cargo::Cargo;
use crate::compiler::Lint;
use crate::qemu::{self, Board};
use crate::{size, sysroot, tools};

/// The boards of `tests/bare-metal/microcontrollers`.
const MICROCONTROLLERS: [Board; 3] = [
    Board {
        target: "riscv32imac-unknown-none-elf",
        emulator: "qemu-system-riscv32",
        // RAM from 2 GiB to the top of the address space, of which little is touched.
        machine: "-machine virt -bios none -m 2G -semihosting",
    },
    Board {
        target: "thumbv7em-none-eabihf",
        emulator: "qemu-system-arm",
        machine: "-machine mps2-an386 -semihosting",
    },
    Board {
        machine: "-machine microbit -global nrf51-soc.sram-size=65536 -semihosting",
        ..MICROBIT
    },
];

/// The board of the least firmware, with the least of the Cortex-M targets.
const MICROBIT: Board = Board {
    target: "thumbv6m-none-eabi",
    emulator: "qemu-system-arm",
    machine: "-machine microbit -global nrf51-soc.sram-size=32768 -semihosting",
};

/// The boards of `tests/bare-metal/interrupt-masking`.
const KERNELS: [Board; 4] = [
    Board {
        target: "i686-custom.json",
        emulator: "qemu-system-i386",
        machine: "-machine pc -device isa-debug-exit,iobase=0xf4,iosize=4",
    },
    Board {
        target: "loongarch64-unknown-none-softfloat",
        emulator: "qemu-system-loongarch64",
        machine: "-machine virt -m 2G",
    },
    Board {
        target: "riscv32imac-unknown-none-elf",
        emulator: "qemu-system-riscv32",
        machine: "-machine virt -bios none",
    },
    Board {
        target: "riscv64imac-unknown-none-elf",
        emulator: "qemu-system-riscv64",
        machine: "-machine virt -bios none",
    },
];

/// Runs the program for microcontrollers, and then the least firmware.
pub fn microcontrollers() -> Result<()> {
    pass_on("microcontrollers", &MICROCONTROLLERS, &[])?;
    firmware()
}

/// Runs the program whose timer's handler shares the heap.
pub fn interrupt_masking() -> Result<()> {
    // No other step lints the library's code for these architectures.
    for Board { target, .. } in KERNELS {
        let library = "clippy --package umalloc --no-default-features";
        sysroot::cargo(target, library, &[])?.lint()?;
    }
    // The program needs a clock that counts instructions.
    pass_on("interrupt-masking", &KERNELS, &["-icount", "shift=0"])
}

/// Lints and builds `package` for each of `boards`, and boots it with further `options` for QEMU.
fn pass_on(package: &str, boards: &[Board], options: &[&str]) -> Result<()> {
    tools::require(&Vec::from_iter(boards.iter().map(|board| board.tool())))?;
    for board @ Board { target, .. } in boards {
        let cargo = |task| sysroot::in_workspace(target, &format!("{task} --package {package}"));
        cargo("clippy")?.lint()?;
        cargo("rustdoc")?.lint()?;
        let program = cargo("build --release")?.program()?;
        let outcome = qemu::run(board.command(&program)?.args(options), qemu::LIMIT)?;
        ensure!(
            outcome.serial.ends_with(&["passed".into()]),
            "{package} failed on {target}"
        );
    }
    Ok(())
}

/// Fails if the firmware is too large, has anything in `.data`, or does not pass on a micro:bit.
fn firmware() -> Result<()> {
    /// The bytes of the program's heap, which do not count as its static RAM.
    const HEAP: u64 = 8 << 10;
    /// The most bytes of flash.
    const FLASH: u64 = 8 << 10;
    /// The most bytes of static RAM.
    const RAM: u64 = 1536;

    let what =
        "--package microcontrollers --bin firmware --no-default-features --features firmware";
    let cargo = |task| sysroot::in_workspace(MICROBIT.target, &format!("{task} {what}"));
    cargo("clippy")?.lint()?;
    let program = cargo("build --profile small-lto")?.program()?;

    let [text, data, bss] = size::sections(&program)?;
    let (flash, ram) = (text + data, (data + bss).saturating_sub(HEAP));
    println!("The firmware takes {flash} bytes of flash and {ram} of static RAM.");
    ensure!(flash <= FLASH, "the limit of flash is {FLASH} bytes");
    ensure!(ram <= RAM, "the limit of static RAM is {RAM} bytes");
    ensure!(data == 0, "the heap has {data} bytes in .data");

    let outcome = qemu::run(&mut MICROBIT.command(&program)?, qemu::LIMIT)?;
    ensure!(outcome.status == Some(0), "the firmware failed");
    Ok(())
}
