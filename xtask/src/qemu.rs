//! Running QEMU under a time limit, with the serial port on our standard output.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::command::Run;
use crate::tools::{self, Tool};

/// How long a program may run, unless its task has an option for that.
pub const LIMIT: Duration = Duration::from_secs(300);

/// The lines before and after the trace that a recording kernel prints.
const TRACE_MARKS: [&str; 2] = ["trace begins", "trace ends"];

/// A machine that QEMU emulates.
#[derive(Clone, Copy)]
pub struct Board {
    /// The compiler's target for it.
    pub target: &'static str,
    /// The emulator's program.
    pub emulator: &'static str,
    /// The emulator's arguments, with a way for a program to exit.
    pub machine: &'static str,
}

impl Board {
    /// The emulator, as something to install.
    pub fn tool(self) -> Tool {
        let package = match self.emulator.trim_start_matches("qemu-system-") {
            "x86_64" | "i386" => "qemu-system-x86",
            "aarch64" | "arm" => "qemu-system-arm",
            _ => "qemu-system-misc",
        };
        Tool::program(self.emulator, package)
    }

    /// The emulator with no network or screen, and `program` loaded.
    pub fn command(self, program: &Path) -> Result<Command> {
        tools::require(&[self.tool()])?;
        let mut qemu = Command::new(self.emulator);
        qemu.args("-nic none -display none -monitor none -serial stdio -no-reboot".split(' '))
            .args(self.machine.split(' '))
            .arg("-kernel")
            .arg(program);
        Ok(qemu)
    }
}

/// How a boot ended.
pub struct Outcome {
    /// QEMU's exit status, unless a signal ended it.
    pub status: Option<i32>,
    /// The lines that the kernel and its firmware printed.
    pub serial: Vec<String>,
}

impl Outcome {
    /// The rest of the first line that starts with `name` and a colon.
    pub fn value(&self, name: &str) -> Result<&str> {
        (self.serial.iter())
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
            .with_context(|| format!("the kernel did not print `{name}:`"))
    }

    /// The lines of the trace that a recording kernel printed.
    pub fn trace(&self) -> Result<&[String]> {
        let [begins, ends] = TRACE_MARKS.map(|mark| {
            let position = self.serial.iter().position(|line| line == mark);
            position.with_context(|| format!("the kernel did not print `{mark}`"))
        });
        Ok(&self.serial[begins? + 1..ends?])
    }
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
                in_trace &= line != TRACE_MARKS[1];
                if !in_trace {
                    println!("  {line}");
                }
                in_trace |= line == TRACE_MARKS[0];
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
