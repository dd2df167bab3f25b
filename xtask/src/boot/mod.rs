//! `cargo xtask boot`: build the test kernel, boot it in QEMU, and check what it reports.

mod arch;
mod kernel;
mod numa;
pub mod qemu;
mod trace;
mod verdict;

use std::iter;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

pub use self::arch::Arch;
pub use self::kernel::PACKAGE;
use crate::tools;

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
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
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
}

/// Installs what is missing, builds the kernel, boots it and judges the result.
pub fn run(args: &Args) -> Result<()> {
    let arch = args.build.arch;
    args.build.validate()?;
    let most = arch.max_cpus();
    ensure!(
        (1..=most).contains(&args.cpus),
        "--cpus must be 1 to {most} on {}",
        arch.name()
    );
    ensure!(
        !(args.preempt && args.build.small_heap),
        "--small-heap has no room for the stacks of --preempt"
    );
    ensure!(
        !args.nmi || (arch == Arch::X86_64 && args.cpus > 1),
        "--nmi needs x86_64, and several CPUs"
    );
    let nodes = numa::arguments(args)?;
    ensure!(
        !args.overflow_stack || args.build.pools_stacks(),
        "--overflow-stack needs x86_64, without --regions or --small-heap"
    );
    tools::require(&[arch.tool()])?;
    let kernel = args.build.run()?;

    let default_model = if args.build.lzcnt {
        "max"
    } else {
        arch.default_model()
    };
    let mut qemu = qemu::command(arch.qemu(), arch.machine(), &kernel);
    qemu.args(["-accel", "tcg,thread=multi"])
        .args(["-cpu", args.model.as_deref().unwrap_or(default_model)])
        .args([
            "-smp",
            &args.cpus.to_string(),
            "-m",
            &args.memory.to_string(),
        ]);
    qemu.args(nodes);
    let words = [
        (args.preempt, "preempt "),
        (args.nmi, "nmi "),
        (args.overflow, "overflow "),
        (args.overflow_stack, "overflow-stack "),
    ];
    let command_line: String = words
        .iter()
        .filter(|word| word.0)
        .map(|word| word.1)
        .collect();
    qemu.args(["-append", command_line.trim_end()]);

    let start = Instant::now();
    let outcome = qemu::run(&mut qemu, Duration::from_secs(args.time_limit))?;
    verdict::check(args, &outcome)?;
    if let Some(file) = &args.build.record {
        trace::save(&outcome, file)?;
    }
    println!("The boot ended as expected, in {:.1?}.", start.elapsed());
    Ok(())
}
