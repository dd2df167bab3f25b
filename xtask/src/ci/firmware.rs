//! Weighs and runs the least firmware with a `BareHeap`, as part of the `micro` step.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::boot::{PACKAGE, qemu};
use crate::command::Run;
use crate::compiler::Lint;
use crate::tools::{self, Tool};
use crate::{paths, size, sysroot};

/// The least of the Cortex-M targets.
const TARGET: &str = "thumbv6m-none-eabi";
/// The bytes of the program's heap, which do not count as its static RAM.
const HEAP: u64 = 8 << 10;
/// The most bytes of flash.
const FLASH: u64 = 8 << 10;
/// The most bytes of static RAM.
const RAM: u64 = 1536;

/// Fails if the program is too large, has anything in `.data`, or does not pass on a micro:bit.
pub fn run() -> Result<()> {
    tools::require(&[Tool::program("size", "binutils")])?;
    let cargo = |task| {
        let what =
            "--package microcontrollers --bin firmware --no-default-features --features firmware";
        sysroot::cargo("micro", TARGET, &format!("{task} {PACKAGE} {what}"), &[])
    };
    cargo("clippy")?.lint()?;
    cargo("build --profile small-lto")?.run()?;
    let program = paths::scratch("micro")
        .join(TARGET)
        .join("small-lto/firmware");

    let [text, data, bss] = size::sections(&program)?;
    let (flash, ram) = (text + data, (data + bss).saturating_sub(HEAP));
    println!("The firmware takes {flash} bytes of flash and {ram} of static RAM.");
    ensure!(flash <= FLASH, "the limit of flash is {FLASH} bytes");
    ensure!(ram <= RAM, "the limit of static RAM is {RAM} bytes");
    ensure!(data == 0, "the heap has {data} bytes in .data");

    let board = "-machine microbit -global nrf51-soc.sram-size=32768 -semihosting";
    let mut qemu = qemu::command("qemu-system-arm", board, &program);
    let outcome = qemu::run(&mut qemu, Duration::from_secs(120))?;
    ensure!(outcome.status == Some(0), "the firmware failed");
    Ok(())
}
