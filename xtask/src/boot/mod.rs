//! `cargo xtask boot`: build the test kernel, boot it in QEMU, and check what it reports.

mod arch;
mod kernel;
mod numa;
mod verdict;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, iter};

use anyhow::{Context, Result, ensure};
use clap::Parser;

pub use self::arch::Arch;
use crate::qemu;

/// Which kernel to boot, and on what machine.
#[derive(Debug, Parser)]
pub struct Args {
    /// The choices that are compiled in.
    #[command(flatten)]
    build: kernel::Build,
    /// How many CPUs.
    #[arg(long, default_value_t = 4)]
    cpus: usize,
    /// QEMU's CPU model [default: qemu64, or max with --lzcnt; cortex-a72; rv64]
    #[arg(long)]
    model: Option<String>,
    /// The RAM, in MiB.
    #[arg(long, value_name = "MIB", default_value_t = 128, value_parser = 16..=4096)]
    memory: i64,
    /// Run more tasks than CPUs, so that timer ticks switch them and move them between CPUs.
    #[arg(long)]
    preempt: bool,
    /// Make two NUMA nodes, each with half of the RAM and every other CPU (x86_64).
    #[arg(long)]
    numa: bool,
    /// Also allocate and free in non-maskable interrupts, which the CPUs send each other (x86_64).
    #[arg(long, conflicts_with_all = ["small_heap", "record"])]
    nmi: bool,
    /// End by writing one byte past a block, for --debug to find.
    #[arg(long)]
    overflow: bool,
    /// Overflow a pooled stack, and pass only if that faults on its guard (x86_64, on Memory).
    #[arg(long, conflicts_with_all = ["overflow", "expect_fatal"])]
    overflow_stack: bool,
    /// Pass only if the allocator's fatal hook reports a fault with this text.
    #[arg(long, value_name = "TEXT")]
    expect_fatal: Option<String>,
    /// Fail if the kernel runs for longer than this.
    #[arg(long, value_name = "SECONDS", default_value_t = qemu::LIMIT.as_secs())]
    time_limit: u64,
}

impl Args {
    /// Reads `options` as `cargo xtask boot` would.
    pub fn from_words(options: &str) -> Result<Self> {
        let words = iter::once("boot").chain(options.split_whitespace());
        Ok(Self::try_parse_from(words)?)
    }

    /// Adds `--record file`, whose path may have spaces.
    pub fn recording_to(mut self, file: &Path) -> Self {
        self.build.record = Some(file.to_owned());
        self
    }

    /// Refuses choices that do not go together.
    fn validate(&self) -> Result<()> {
        let (arch, most) = (self.build.arch, self.build.arch.max_cpus());
        ensure!(
            (1..=most).contains(&self.cpus),
            "--cpus must be 1 to {most} on {}",
            arch.name()
        );
        ensure!(
            arch == Arch::X86_64 || !(self.build.lzcnt || self.numa || self.nmi),
            "--lzcnt, --numa and --nmi are only for x86_64"
        );
        ensure!(!self.nmi || self.cpus > 1, "--nmi needs several CPUs");
        ensure!(
            !(self.preempt && self.build.small_heap),
            "--small-heap has no room for the stacks of --preempt"
        );
        ensure!(
            !self.overflow_stack || self.build.pools_stacks(),
            "--overflow-stack needs x86_64, without --regions or --small-heap"
        );
        Ok(())
    }

    /// The kernel's command line.
    fn command_line(&self) -> String {
        let words = [
            self.preempt.then_some("preempt"),
            self.nmi.then_some("nmi"),
            self.overflow.then_some("overflow"),
            self.overflow_stack.then_some("overflow-stack"),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}

/// Installs what is missing, builds the kernel, boots it and judges the result.
pub fn run(args: &Args) -> Result<()> {
    args.validate()?;
    let (arch, lzcnt) = (args.build.arch, args.build.lzcnt);
    let default_model = if lzcnt { "max" } else { arch.default_model() };
    let mut qemu = arch.board().command(&args.build.run()?)?;
    qemu.args(["-accel", "tcg,thread=multi"])
        .args(["-cpu", args.model.as_deref().unwrap_or(default_model)])
        .args(["-smp", &args.cpus.to_string()])
        .args(["-m", &args.memory.to_string()])
        .args(numa::arguments(args))
        .args(["-append", &args.command_line()]);

    let start = Instant::now();
    let outcome = qemu::run(&mut qemu, Duration::from_secs(args.time_limit))?;
    verdict::check(args, &outcome)?;
    if let Some(file) = &args.build.record {
        let lines = outcome.trace()?;
        fs::write(file, lines.join("\n") + "\n")
            .with_context(|| format!("cannot write {}", file.display()))?;
        println!("Wrote {} lines to {}.", lines.len(), file.display());
    }
    println!("The boot ended as expected, in {:.1?}.", start.elapsed());
    Ok(())
}
