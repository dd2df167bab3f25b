//! Tests that need a process to themselves.

#[path = "child.rs"]
mod child;

/// Runs `test` in a copy of the calling test in a child process. The figures of a shared heap
/// would depend on which tests ran before, and on what the harness allocated meanwhile.
pub fn alone(test: impl FnOnce()) {
    let Some(mut child) = child::child() else {
        return test();
    };
    let child = child.arg("--test-threads=1").output().unwrap();
    let [stdout, stderr] = [&child.stdout, &child.stderr].map(|text| String::from_utf8_lossy(text));
    print!("{stdout}{stderr}");
    assert!(child.status.success(), "{}", child.status);
    assert!(stdout.contains(" 1 passed;"), "the child ran no test");
}
