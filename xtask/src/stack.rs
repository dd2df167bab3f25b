//! `cargo xtask stack`: the most stack that a call of the allocator takes.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::boot::Arch;
use crate::capi::archive;
use crate::capi::variant::Variant;
use crate::cargo::Cargo;
use crate::compiler::Lint;
use crate::{qemu, sysroot};

/// No call may take more bytes than this.
const LIMIT: usize = 2048;

/// What to measure.
#[derive(clap::Args, Default)]
pub struct Args {
    /// Only this architecture.
    #[arg(long, value_enum)]
    arch: Option<Arch>,
    /// Build the Rust heaps at opt-level "s", in place of 3.
    #[arg(long)]
    small: bool,
}

/// The step of CI.
pub fn check() -> Result<()> {
    for task in ["clippy", "rustdoc"] {
        cargo(Arch::X86_64, task)?.lint()?;
    }
    run(&Args::default())
}

/// Shows each architecture's tables, and fails if a figure is over the [`LIMIT`].
pub fn run(args: &Args) -> Result<()> {
    let mut over = Vec::new();
    for arch in args.arch.map_or(Arch::ALL.to_vec(), |arch| vec![arch]) {
        for (features, memory) in [("", "regions"), ("frames", "frames")] {
            let bytes = deepest(arch, if args.small { "small" } else { "fast" }, features)?;
            if bytes > LIMIT {
                over.push(format!("{bytes} on {} over {memory}", arch.name()));
            }
        }
    }
    ensure!(
        over.is_empty(),
        "a call may take {LIMIT} bytes of stack, but the deepest takes {}",
        over.join(", ")
    );
    Ok(())
}

/// Builds `tests/bare-metal/stack-depth` with `profile` and `features`, runs it, and gives its largest figure.
fn deepest(arch: Arch, profile: &str, features: &str) -> Result<usize> {
    let task = format!("build --profile {profile} --features={features}");
    let program = cargo(arch, &task)?
        .env("UMALLOC_ARCHIVE", archive::build(&Variant::of(arch))?)
        .program()?;
    let mut qemu = arch.board().command(&program)?;
    qemu.args(["-cpu", arch.default_model(), "-m", "256"])
        .args((arch == Arch::Riscv64).then_some("-semihosting"));
    let outcome = qemu::run(&mut qemu, qemu::LIMIT)?;
    let last = outcome.serial.last();
    last.and_then(|line| line.strip_prefix("deepest: ")?.parse().ok())
        .with_context(|| format!("the program did not finish on {}", arch.name()))
}

/// Cargo's `task` on the program.
fn cargo(arch: Arch, task: &str) -> Result<Command> {
    sysroot::in_workspace(arch.target(), &format!("{task} --package stack-depth"))
}
