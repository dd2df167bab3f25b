//! Running a test again, in a process of its own.

use std::process::Command;
use std::{env, thread};

/// The command that runs the calling test alone, or `None` in the process that it starts.
pub fn child() -> Option<Command> {
    const MARK: &str = "UMALLOC_TEST_CHILD";
    env::var_os(MARK).is_none().then(|| {
        let mut child = Command::new(env::current_exe().unwrap());
        child
            .args(["--exact", "--nocapture", thread::current().name().unwrap()])
            .env(MARK, "1");
        child
    })
}
