//! Running QEMU under a time limit, with the serial port on our standard output.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::trace;
use crate::command::Run;

/// How a boot ended.
pub struct Outcome {
    /// QEMU's exit status, unless a signal ended it.
    pub status: Option<i32>,
    /// The lines that the kernel and its firmware printed.
    pub serial: Vec<String>,
}

/// The `emulator` with the arguments for its `machine`, no network or screen, and `kernel` loaded.
pub fn command(emulator: &str, machine: &str, kernel: &Path) -> Command {
    let mut qemu = Command::new(emulator);
    qemu.args("-nic none -display none -monitor none -serial stdio -no-reboot".split(' '))
        .args(machine.split(' '))
        .arg("-kernel")
        .arg(kernel);
    qemu
}

/// Runs `qemu`, showing each line but a trace's as it comes. Kills it and fails once `limit` has passed.
pub fn run(qemu: &mut Command, limit: Duration) -> Result<Outcome> {
    let line = qemu.line();
    eprintln!("$ {line}");
    let start = Instant::now();
    let mut child = (qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn())
        .with_context(|| format!("cannot start `{line}`"))?;

    let port = BufReader::new(child.stdout.take().context("QEMU has no output")?);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = port.split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });

    let (mut serial, mut in_trace) = (Vec::new(), false);
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        match lines.recv_timeout(left) {
            Ok(line) => {
                let line = String::from_utf8_lossy(&line).trim_end().to_owned();
                in_trace &= line != trace::ENDS;
                if !in_trace {
                    println!("  {line}");
                }
                in_trace |= line == trace::BEGINS;
                serial.push(line);
            }
            Err(RecvTimeoutError::Timeout) => break,
            Err(RecvTimeoutError::Disconnected) => {
                let status = child.wait()?.code();
                return Ok(Outcome { status, serial });
            }
        }
    }
    child.kill()?;
    child.wait()?;
    bail!("the kernel was still running after {limit:?}")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn collects_lines_and_status() {
        let mut shell = Command::new("sh");
        shell.args(["-c", r"printf 'one\r\ntwo'; exit 33"]);
        let outcome = run(&mut shell, Duration::from_secs(600)).unwrap();
        assert_eq!(outcome.serial, ["one", "two"]);
        assert_eq!(outcome.status, Some(33));
    }

    #[test]
    fn a_hang_is_an_error() {
        let outcome = run(Command::new("sleep").arg("600"), Duration::from_millis(20));
        assert!(outcome.is_err_and(|error| error.to_string().contains("still running")));
    }
}
