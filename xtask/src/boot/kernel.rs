//! Building the kernel.

use std::path::PathBuf;

use anyhow::Result;

use super::Arch;
use crate::cargo::Cargo;
use crate::sysroot::{self, WORKSPACE};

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
    /// Run on `Memory`, whose frames hold the heap. This is the default.
    #[arg(long, conflicts_with_all = ["small_heap", "regions"])]
    frames: bool,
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
        let mut args = format!("build --release {WORKSPACE}");
        args.extend(features.iter().filter(|(on, _)| *on).map(|(_, arg)| *arg));

        let flags = self.lzcnt.then_some("-Ctarget-feature=+lzcnt");
        sysroot::cargo(self.arch.target(), &args, flags.as_slice())?.program()
    }

    /// Whether the kernel runs on `Memory`.
    pub fn has_frames(&self) -> bool {
        self.frames || !(self.regions || self.small_heap)
    }

    /// Whether the kernel's tasks run on pooled stacks.
    pub fn pools_stacks(&self) -> bool {
        self.has_frames() && self.arch == Arch::X86_64
    }
}
