//! The step that builds the example C kernel as its Makefile does, and boots it.

use std::process::Command;

use anyhow::{Result, ensure};

use super::archives;
use crate::capi::archive;
use crate::capi::variant::{Abi, Arch, Guard, Variant, name};
use crate::command::{Run, command};
use crate::tools::{self, Tool};
use crate::{boot, qemu};

/// Each boot. The first on each architecture is followed by one that overflows its stack.
const BOOTS: [(Arch, Abi, Guard); 7] = [
    (Arch::X86_64, Abi::Lp64, Guard::Hinted),
    (Arch::X86_64, Abi::Lp64, Guard::Pinned),
    (Arch::X86, Abi::Lp64, Guard::Hinted),
    (Arch::X86, Abi::Lp64, Guard::None),
    (Arch::Aarch64, Abi::Lp64, Guard::Hinted),
    (Arch::Riscv64, Abi::Lp64, Guard::Hinted),
    (Arch::Riscv64, Abi::Lp64d, Guard::None),
];

/// Makes each of the [`BOOTS`].
pub fn boot() -> Result<()> {
    let compilers = [
        Tool::program("cc", "gcc"),
        Tool::program("make", "make"),
        Tool::program("clang", "clang"),
        Tool::program("ld.lld", "lld"),
    ];
    tools::require(&[compilers.as_slice(), &boot::Arch::ALL.map(boot::Arch::tool)].concat())?;
    let mut previous = None;
    for (arch, abi, guard) in BOOTS {
        let variant = Variant {
            abi,
            guard,
            ..Variant::of(arch)
        };
        archives::inspect(&variant, &archive::build(&variant)?)?;
        expect(&mut make(&variant, &[])?, true, "PASS")?;
        if previous.replace(arch) != Some(arch) {
            let overflow = "FAIL: a stack overflowed into its guard";
            expect(&mut make(&variant, &["OVERFLOW=1"])?, false, overflow)?;
        }
    }
    Ok(())
}

/// Builds the kernel of `variant` with further `options`, and gives the command that boots it.
fn make(variant: &Variant, options: &[&str]) -> Result<Command> {
    let mut make = command("make");
    make.args(["--silent", "-C", "examples/c-kernel"])
        .arg(format!("ARCH={}", name(variant.arch)))
        .arg(format!("ABI={}", name(variant.abi)))
        .arg(format!("GUARD={}", name(variant.guard)))
        .arg(format!("UMALLOC={}", variant.folder()?.display()))
        .args(options)
        .run()?;
    // The shell becomes QEMU, so that the time limit ends that and not only its parent.
    let line = make.arg("qemu-line").read()?;
    let mut shell = command("sh");
    shell.arg("-c").arg(format!("exec {line}"));
    Ok(shell)
}

/// Runs `qemu`, and checks the kernel's verdict and its `last` line.
fn expect(qemu: &mut Command, passes: bool, last: &str) -> Result<()> {
    let outcome = qemu::run(qemu, qemu::LIMIT)?;
    let status = outcome.status;
    let said_it = outcome.serial.last().is_some_and(|line| line == last);
    ensure!(
        said_it && status == Some(if passes { 33 } else { 35 }),
        "the C kernel should have ended with `{last}` (status {status:?})"
    );
    Ok(())
}
