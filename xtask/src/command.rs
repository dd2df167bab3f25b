//! Running other programs, with errors that say which one failed.

use std::env;
use std::ffi::OsStr;
use std::iter;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::paths;

/// A command that runs at the top of the checkout.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(paths::root());
    command
}

/// The cargo that started us, with `args` split at spaces. Add paths with [`Command::arg`].
pub fn cargo(args: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(args.split_whitespace());
    cargo
}

/// The compiler's answer to `args`, such as `--print sysroot`.
pub fn rustc(args: &str) -> Result<String> {
    command(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args(args.split_whitespace())
        .read()
}

/// Ways to run a [`Command`] that treat a non-zero exit as an error.
pub trait Run {
    /// Shows the command line and runs it.
    fn run(&mut self) -> Result<()>;

    /// Runs the command and returns its standard output, trimmed.
    fn read(&mut self) -> Result<String>;

    /// The command line, for people to read.
    fn line(&self) -> String;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let line = self.line();
        eprintln!("$ {line}");
        let status = self
            .status()
            .with_context(|| format!("cannot start `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let line = self.line();
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot start `{line}`"))?;
        let status = output.status;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn line(&self) -> String {
        let words = iter::once(self.get_program()).chain(self.get_args());
        let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
        words.join(" ")
    }
}
