//! Edits the JSON on standard input with the system allocator, for a test to compare with.

use std::io;

use umalloc_hosted_tests::json_edit::edit_on_threads;

fn main() -> anyhow::Result<()> {
    print!("{}", edit_on_threads(&io::read_to_string(io::stdin())?)?);
    Ok(())
}
