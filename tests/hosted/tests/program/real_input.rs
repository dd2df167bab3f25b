//! Real JSON comes out of `HostedHeap` as it does out of the system allocator.

use std::process::Command;
use std::ptr;

use umalloc_stress::json_edit::edit_on_threads;

use crate::{HEAP, program, stdout};

#[test]
fn cargo_metadata_is_edited_as_on_the_system_allocator() {
    let version = stdout(Command::new(env!("CARGO")).arg("-vV").output().unwrap());
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--filter-platform"]);
    cargo.arg(host.unwrap());
    let metadata = stdout(cargo.output().unwrap());
    assert!(metadata.len() > 100_000 && metadata.contains("umalloc-stress"));

    let ours = edit_on_threads(&metadata).unwrap();
    assert!(HEAP.contains(ours.as_ptr()) && !HEAP.contains(ptr::from_ref(&ours)));
    assert!(ours.contains(r#""name-1": "umallocUMALLOC""#));
    let theirs = stdout(program(["edit-json"], &metadata));
    assert_eq!(ours.lines().zip(theirs.lines()).find(|(a, b)| a != b), None);
    assert_eq!(ours.len(), theirs.len());
}
