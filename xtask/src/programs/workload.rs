//! The programs, with their inputs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, command};
use crate::paths;
use crate::tools::{self, Tool};

/// What every program runs with, so that its output depends on its input alone.
const ENVIRONMENT: [(&str, &str); 5] = [
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("LC_ALL", "C"),
    ("PYTHONHASHSEED", "0"),
    ("PYTHONMALLOC", "malloc"),
];

/// One program's run.
pub struct Workload {
    /// The program's usual name.
    pub name: &'static str,
    /// The program and its arguments.
    words: Vec<String>,
    /// Where its inputs are.
    folder: PathBuf,
}

impl Workload {
    /// Writes inputs that grow with `scale`, and gives every program's run on them.
    pub fn prepare(scale: u32) -> Result<Vec<Self>> {
        let programs = ["python3", "sqlite3", "gcc", "git"];
        tools::require(&programs.map(|name| Tool::program(name, name)))?;
        let folder = paths::scratch("programs").join(scale.to_string());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        for script in ["inputs.py", "objects.py", "queries.sql"] {
            fs::copy(
                paths::root().join("tests/programs").join(script),
                folder.join(script),
            )?;
        }
        // `python3` may be a script that starts the real one.
        let python = command("python3")
            .args(["-c", "import sys; print(sys.executable)"])
            .read()?;
        let workload = |name, words: &[&str]| Self {
            name,
            words: words.iter().map(ToString::to_string).collect(),
            folder: folder.clone(),
        };
        let line = |name, line: &str| workload(name, &line.split(' ').collect::<Vec<_>>());

        let scale = &scale.to_string();
        workload("", &[&python, "inputs.py", scale])
            .command(None)
            .read()?;
        line("", "git init --quiet --bare history.git")
            .command(None)
            .read()?;
        let mut import = line("", "git -C history.git fast-import --quiet").command(None);
        import
            .stdin(File::open(folder.join("history.txt"))?)
            .read()?;

        let define = format!("CREATE VIEW scale AS SELECT {scale} AS n");
        let sqlite = ["sqlite3", "-bail", "-init", "/dev/null", ":memory:"];
        Ok(vec![
            workload("python3", &[&python, "objects.py", scale]),
            workload(
                "sqlite3",
                &[&sqlite[..], &[&define, ".read queries.sql"]].concat(),
            ),
            line("gcc", "gcc -O2 -S -o - functions.c"),
            line(
                "git",
                "git -C history.git log --patch --stat --find-renames main",
            ),
            line("sort", "sort --parallel=4 lines.txt"),
        ])
    }

    /// The command, with `library` preloaded.
    pub fn command(&self, library: Option<&Path>) -> Command {
        let mut command = command(&self.words[0]);
        command
            .args(&self.words[1..])
            .current_dir(&self.folder)
            .envs(ENVIRONMENT);
        command.env_remove("UMALLOC_STATS");
        command.env("LD_PRELOAD", library.unwrap_or(Path::new("")));
        command
    }
}
