//! Tests that need a process to themselves.

use std::process::Command;
use std::{env, thread};

/// Runs `test` in a copy of the calling test in a child process. The figures of a shared heap
/// would depend on which tests ran before, and on what the harness allocated meanwhile.
pub fn alone(test: impl FnOnce()) {
    const MARK: &str = "UMALLOC_TEST_CHILD";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", "--test-threads=1"])
        .arg(thread::current().name().unwrap())
        .env(MARK, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [&child.stdout, &child.stderr].map(|text| String::from_utf8_lossy(text));
    print!("{stdout}{stderr}");
    assert!(child.status.success(), "{}", child.status);
    assert!(stdout.contains(" 1 passed;"), "the child ran no test");
}
