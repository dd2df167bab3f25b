//! Real JSON comes out of `HostedHeap` as it does out of the system allocator.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::ptr;

use umalloc::hosted::HostedHeap;
use umalloc_hosted_tests::json_edit::edit_on_threads;

#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// The standard output of `command`, which must succeed.
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn cargo_metadata_is_edited_as_on_the_system_allocator() {
    let version = stdout(Command::new(env!("CARGO")).arg("-vV"));
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--filter-platform"]);
    let metadata = stdout(cargo.arg(host.unwrap()));
    assert!(metadata.len() > 100_000 && metadata.contains("umalloc-stress"));

    let ours = edit_on_threads(&metadata).unwrap();
    assert!(HEAP.contains(ours.as_ptr()) && !HEAP.contains(ptr::from_ref(&ours)));
    assert!(ours.contains(r#""name-1": "umallocUMALLOC""#));
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("metadata.json");
    fs::write(&file, metadata).unwrap();
    let mut editor = Command::new(env!("CARGO_BIN_EXE_edit-json"));
    let theirs = stdout(editor.stdin(File::open(file).unwrap()));
    assert_eq!(ours.lines().zip(theirs.lines()).find(|(a, b)| a != b), None);
    assert_eq!(ours.len(), theirs.len());
}
