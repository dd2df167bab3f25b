//! Finding the system's tools, and installing the missing ones where `apt-get` can.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::command::{Run, command};
use crate::paths;

/// Something that a task needs from the system.
#[derive(Clone, Copy)]
pub struct Tool {
    /// A program on `PATH`, or what `probe` looks for.
    name: &'static str,
    /// The Debian package that brings it.
    package: &'static str,
    /// Given `name`, whether it is there.
    probe: fn(&str) -> bool,
}

impl Tool {
    /// A program on `PATH`, and the Debian package that brings it.
    pub const fn program(name: &'static str, package: &'static str) -> Self {
        Self::probed(name, package, on_path)
    }

    /// Anything else, such as a library: it is there if `probe(name)` says so.
    pub const fn probed(
        name: &'static str,
        package: &'static str,
        probe: fn(&str) -> bool,
    ) -> Self {
        Self {
            name,
            package,
            probe,
        }
    }
}

/// Makes sure that `tools` are there. Says what is missing before it installs anything.
pub fn require(tools: &[Tool]) -> Result<()> {
    if missing(tools).is_empty() {
        return Ok(());
    }
    let _turn = take_turn()?;
    let absent = missing(tools);
    if absent.is_empty() {
        return Ok(());
    }
    let wanted = describe(&absent);
    ensure!(on_path("apt-get"), "please install {wanted}");
    eprintln!("Missing {wanted}. Installing with apt-get.");
    install(&absent).with_context(|| format!("please install {wanted}"))?;

    let absent = missing(tools);
    ensure!(absent.is_empty(), "still missing {}", describe(&absent));
    Ok(())
}

/// Waits until no other task of this checkout is installing, and keeps them out while the result
/// lives.
pub fn take_turn() -> Result<File> {
    let folder = paths::scratch("tools");
    fs::create_dir_all(&folder)?;
    let turn = File::create(folder.join("lock"))?;
    turn.lock()?;
    Ok(turn)
}

/// Whether `program` is in a folder of `PATH`.
pub fn on_path(program: &str) -> bool {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(&file).is_file())
}

/// Where the C compiler finds the library `file` when it is given `flags`.
pub fn c_library(flags: &[&str], file: &str) -> Option<PathBuf> {
    let mut cc = command("cc");
    cc.args(flags).arg(format!("-print-file-name={file}"));
    // It answers with the bare name if it has none.
    Some(PathBuf::from(cc.read().ok()?)).filter(|path| path.is_absolute())
}

/// Whether the C compiler finds the library `file` when it builds 32-bit programs.
pub fn has_32_bit_library(file: &str) -> bool {
    // It may offer the 64-bit one.
    c_library(&["-m32"], file).is_some_and(|path| path.to_string_lossy().contains("32/"))
}

/// Those of `tools` that are not there.
fn missing(tools: &[Tool]) -> Vec<Tool> {
    let absent = tools.iter().filter(|tool| !(tool.probe)(tool.name));
    absent.copied().collect()
}

/// Names `tools` well enough to find them on any system.
fn describe(tools: &[Tool]) -> String {
    let names: Vec<_> = tools
        .iter()
        .map(|tool| format!("{} (Debian package {})", tool.name, tool.package))
        .collect();
    names.join(", ")
}

/// Installs the packages of `tools`, refreshing the package lists first.
fn install(tools: &[Tool]) -> Result<()> {
    apt_get()?.arg("update").run()?;
    apt_get()?
        .args(["install", "--yes", "--no-install-recommends"])
        .args(tools.iter().map(|tool| tool.package))
        .run()
}

/// `apt-get` as root, asking no questions but for `sudo`'s password.
fn apt_get() -> Result<Command> {
    let is_root = command("id").arg("-u").read()? == "0";
    let mut apt_get = command(if is_root { "env" } else { "sudo" });
    apt_get
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
        .stdin(Stdio::null());
    Ok(apt_get)
}
