//! Running a program for its time, its memory and a digest of its output.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::paths;

/// What one run used.
#[derive(Clone, Copy)]
pub struct Usage {
    /// From start to end.
    pub seconds: f64,
    /// The most that was resident in it or any of its children.
    pub mebibytes: f64,
}

/// Runs `command`, which must succeed, print something, and be silent on standard error: a library
/// that cannot be preloaded is reported only there.
pub fn run(command: &mut Command) -> Result<(Usage, u64)> {
    let [output, errors] = ["output", "errors"].map(|name| paths::scratch("programs").join(name));
    command
        .stdin(Stdio::null())
        .stdout(File::create(&output)?)
        .stderr(File::create(&errors)?);
    let start = Instant::now();
    let (status, mebibytes) = wait(command.spawn()?)?;
    let seconds = start.elapsed().as_secs_f64();

    let errors = fs::read_to_string(errors)?;
    ensure!(
        status == 0 && errors.is_empty(),
        "wait status {status}: {errors}"
    );
    ensure!(output.metadata()?.len() > 0, "it printed nothing");
    // Read in pieces, since a child's peak counts from this process's own.
    let (mut reader, mut digest) = (BufReader::new(File::open(output)?), DefaultHasher::new());
    while let piece @ [_, ..] = reader.fill_buf()? {
        digest.write(piece);
        let len = piece.len();
        reader.consume(len);
    }
    Ok((Usage { seconds, mebibytes }, digest.finish()))
}

/// Waits for `child`, and gives its wait status and peak resident MiB.
#[cfg(target_os = "linux")]
fn wait(child: Child) -> Result<(i32, f64)> {
    let (id, mut status) = (child.id().try_into()?, 0);
    // SAFETY: all zeroes are a valid `rusage`, and both places are writable.
    let (waited, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::wait4(id, &raw mut status, 0, &raw mut usage), usage)
    };
    ensure!(waited == id, std::io::Error::last_os_error());
    Ok((status, usage.ru_maxrss as f64 / 1024.0))
}

/// Fails: preloading is tested only on Linux.
#[cfg(not(target_os = "linux"))]
fn wait(_: Child) -> Result<(i32, f64)> {
    anyhow::bail!("the programs are measured only on Linux")
}
