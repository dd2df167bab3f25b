//! Tests of the `umalloc-stress` program, from a process whose global allocator is `HostedHeap`.

mod command_line;
mod traces;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use umalloc::hosted::HostedHeap;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// Runs the program, which reads all of `input` before it writes.
fn program<'a>(args: impl IntoIterator<Item = &'a str>, input: &str) -> Output {
    let mut child = Command::new(env!("CARGO_BIN_EXE_umalloc-stress"))
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let written = child.stdin.take().unwrap().write_all(input.as_bytes());
    written.unwrap();
    child.wait_with_output().unwrap()
}

/// The standard output of a process that must have succeeded.
fn stdout(output: Output) -> String {
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {complaint}", output.status);
    String::from_utf8(output.stdout).unwrap()
}
