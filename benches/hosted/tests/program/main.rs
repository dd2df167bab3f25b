//! Tests of the `umalloc-stress` program, from a process whose global allocator is `HostedHeap`.

mod command_line;
mod traces;

use std::process::{Command, Output};

use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// Runs the program.
fn program<'a>(args: impl IntoIterator<Item = &'a str>) -> Output {
    let mut program = Command::new(env!("CARGO_BIN_EXE_umalloc-stress"));
    program.args(args).output().unwrap()
}

/// The standard output of a process that must have succeeded.
fn stdout(output: Output) -> String {
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {complaint}", output.status);
    String::from_utf8(output.stdout).unwrap()
}
