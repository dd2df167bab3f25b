//! Finding the system's tools, and installing the missing ones where `apt-get` can.

use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;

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

/// Makes sure that `tools` are there. Says what is missing before it installs anything, and asks
/// before it runs `sudo`.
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
    eprintln!("Missing {wanted}.");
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
    let mut packages: Vec<_> = tools.iter().map(|tool| tool.package).collect();
    packages.sort_unstable();
    packages.dedup();
    let install = format!("install --no-install-recommends {}", packages.join(" "));
    let is_root = command("id").arg("-u").read()? == "0";
    let is_ci = env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
    if !is_root && !is_ci {
        // As `sudo` does, ask on the terminal: a step's own output may be going to its log.
        let terminal = File::options().read(true).write(true).open("/dev/tty");
        ask(terminal.ok(), &format!("sudo apt-get {install}"))?;
    }
    for args in ["update", &install] {
        command(if is_root { "env" } else { "sudo" })
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "--yes"])
            .args(args.split(' '))
            .stdin(Stdio::null())
            .run()?;
    }
    Ok(())
}

/// Fails unless there is a `terminal`, and its user agrees to the command `line`.
fn ask(terminal: Option<impl Read + Write>, line: &str) -> Result<()> {
    let advice = format!("run `{line}` yourself, or set CI=1 to allow it");
    let mut terminal = terminal.with_context(|| format!("no terminal to ask on; {advice}"))?;
    write!(terminal, "Run `sudo apt-get update`, then `{line}`? [y/N] ")?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer)?;
    let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(agrees, "nothing was installed; {advice}");
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn only_a_yes_allows_sudo() {
        for answer in ["y\n", "YES\n", "\n", "n\n", "yesterday\n", ""] {
            let (terminal, mut user) = UnixStream::pair().unwrap();
            user.write_all(answer.as_bytes()).unwrap();
            user.shutdown(Shutdown::Write).unwrap();
            let outcome = ask(Some(terminal), "sudo this");
            assert_eq!(outcome.is_ok(), matches!(answer, "y\n" | "YES\n"));
            assert!(std::io::read_to_string(user).unwrap().contains("sudo this"));
        }
        let unasked = ask(None::<File>, "sudo this").unwrap_err();
        assert!(unasked.to_string().contains("run `sudo this` yourself"));
    }
}
