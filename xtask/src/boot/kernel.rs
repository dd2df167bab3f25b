//! Building the kernel.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Arch;
use crate::command::Run;
use crate::{paths, sysroot};

/// The cargo arguments that pick the workspace of the bare-metal programs, and by default the kernel.
pub const PACKAGE: &str = "--manifest-path tests/bare-metal/Cargo.toml";

/// How the heap protects each CPU's cache.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Guard {
    /// An atomic try-lock.
    Hinted,
    /// The scheduler keeps the task on its CPU.
    Pinned,
}

/// The choices that are compiled into a kernel.
#[derive(clap::Args, Debug)]
pub struct Build {
    /// The architecture.
    #[arg(long, value_enum, default_value = "x86_64")]
    pub arch: Arch,
    /// How the heap protects each CPU's cache.
    #[arg(long, value_enum, default_value = "hinted")]
    pub guard: Guard,
    /// Find size classes with LZCNT in place of BSR (x86_64).
    #[arg(long)]
    pub lzcnt: bool,
    /// In place of `Memory`, use a heap whose source is a 100 KiB linked_list_allocator heap.
    #[arg(long)]
    pub small_heap: bool,
    /// In place of `Memory`, use a heap that has all RAM as regions.
    #[arg(long, conflicts_with = "small_heap")]
    pub regions: bool,
    /// Turn on umalloc's `debug` feature.
    #[arg(long)]
    pub debug: bool,
    /// Record the global allocator's requests in this file, for `umalloc-stress replay`.
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
}

impl Build {
    /// Builds the kernel and returns its file, which the next build may replace.
    pub fn run(&self) -> Result<PathBuf> {
        let features = [
            (self.guard == Guard::Pinned, " --features pinned"),
            (self.debug, " --features debug"),
            (self.record.is_some(), " --features record"),
            (self.small_heap, " --features small-heap"),
            (!self.has_frames(), " --no-default-features"),
        ];
        let mut args = format!("build --release {PACKAGE}");
        args.extend(features.iter().filter(|(on, _)| *on).map(|(_, arg)| *arg));

        let flags: &[&str] = if self.lzcnt {
            &["-Ctarget-feature=+lzcnt"]
        } else {
            &[]
        };
        let target = self.arch.target();
        let folder = self.arch.folder();
        sysroot::cargo(&folder, target, &args, flags)?.run()?;
        let output = paths::scratch(&folder).join(sysroot::name(target));
        Ok(output.join("release/test-kernel"))
    }

    /// Whether the kernel runs on `Memory`.
    pub fn has_frames(&self) -> bool {
        !self.regions && !self.small_heap
    }

    /// Whether the kernel's tasks run on pooled stacks.
    pub fn pools_stacks(&self) -> bool {
        self.has_frames() && self.arch == Arch::X86_64
    }

    /// Refuses choices that do not go together.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            !self.lzcnt || self.arch == Arch::X86_64,
            "--lzcnt is only for x86_64"
        );
        Ok(())
    }
}
