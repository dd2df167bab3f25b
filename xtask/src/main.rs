//! The project's build tasks, run as `cargo xtask <task>`.
//!
//! A task is a module with an `Args` and a `run`, and a variant of [`Task`].
//! A CI step is a function and a line in [`ci::LANES`].

mod api;
mod ar;
mod bench;
mod boot;
mod build_std;
mod capi;
mod cargo;
mod ci;
mod command;
mod compiler;
mod fuzz;
mod manifest;
mod manual;
mod paths;
mod programs;
mod qemu;
mod size;
mod stack;
mod sysroot;
mod toolchain;
mod tools;

use std::process::ExitCode;

use clap::Parser;

use crate::command::{Run, cargo};

/// Builds, boots and checks umalloc.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the test kernel, boot it in QEMU and check what it reports.
    Boot(boot::Args),
    /// Run everything that CI runs, or some of its steps.
    Test(ci::Args),
    /// Measure beside other allocators, and rewrite the tables and charts of the manual.
    Bench(bench::Args),
    /// Write umalloc.h, libumalloc.a and libumalloc_hosted.so to target/capi/.
    Capi(capi::Args),
    /// Run real programs on libumalloc_hosted.so, and on glibc, jemalloc and mimalloc.
    Programs(programs::Args),
    /// Fuzz the heap, zones, contexts and pages against their shadow models.
    Fuzz(fuzz::Args),
    /// Rewrite api/umalloc.h, the copy of the C header that CI compares with.
    Api,
    /// Show the code that the heap adds to a kernel, beside talc's.
    Size,
    /// Show the most stack that each kind of call takes, in Rust and in C.
    Stack(stack::Args),
    /// Make a billion checked requests in changing phases, and check that memory stays flat.
    #[command(disable_help_flag = true)]
    Soak {
        /// Options for `umalloc-stress soak`; --help lists them.
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
}

/// Runs the task that the command line names.
fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Boot(args) => boot::run(&args),
        Task::Test(args) => ci::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Capi(args) => capi::run(&args),
        Task::Programs(args) => programs::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Api => api::run(),
        Task::Size => size::run(),
        Task::Stack(args) => stack::run(&args),
        Task::Soak { options } => cargo("run --release -- soak").args(options).run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
