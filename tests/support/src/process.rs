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

/// Runs `test` in a copy of the calling test in a child process. The figures of a shared heap
/// would depend on which tests ran before, and on what the harness allocated meanwhile.
pub fn alone(test: impl FnOnce()) {
    let Some(mut child) = child() else {
        return test();
    };
    let child = child.arg("--test-threads=1").output().unwrap();
    let [stdout, stderr] = [&child.stdout, &child.stderr].map(|text| String::from_utf8_lossy(text));
    print!("{stdout}{stderr}");
    assert!(child.status.success(), "{}", child.status);
    assert!(stdout.contains(" 1 passed;"), "the child ran no test");
}

/// Runs `work` in a copy of this test in a child process, which must die, and returns what it said.
pub fn last_words(work: impl FnOnce()) -> String {
    let Some(mut child) = child() else {
        work();
        std::process::exit(0);
    };
    let child = child.env("RUST_BACKTRACE", "0").output().unwrap();
    // 101 is a test that failed by unwinding.
    assert!(!matches!(child.status.code(), Some(0 | 101)), "{child:?}");
    String::from_utf8_lossy(&child.stderr).into_owned()
}
