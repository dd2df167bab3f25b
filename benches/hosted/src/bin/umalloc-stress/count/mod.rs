//! Instruction counts, which repeat exactly where times do not.
//!
//! The program runs itself under callgrind, which counts only inside functions named `counted_*`.
//! So a count covers a call from its first instruction to its `ret`, and none of the loop around it.

pub mod bounded;
mod domains;
pub mod hits;
pub mod scaling;

use std::ffi::{OsStr, OsString};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::output::{Table, figure};

/// The instructions for each call in one stretch of a probe.
#[derive(Serialize)]
pub struct Count {
    /// What was called.
    pub row: String,
    /// How it was called.
    pub column: String,
    /// The mean for a call.
    pub instructions: f64,
}

/// Ends a stretch of `calls` counted calls, and gives it a place in the table.
pub fn record(row: &str, column: &str, calls: usize) {
    println!("{row}\t{column}\t{calls}");
    callgrind_checkpoint();
}

/// Ends a stretch that is not wanted, such as a warm-up.
fn discard() {
    record("", "", 0);
}

/// callgrind writes a file and starts again from zero whenever this is called.
// SAFETY: nothing else has this name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn callgrind_checkpoint() {
    // A body of its own, so that it is not merged with another function.
    black_box("callgrind_checkpoint");
}

/// A folder that is removed on drop.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        // At worst some small files stay in the temporary folder.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Runs the probe with the command line `words` under callgrind, and gives its stretches in order.
pub fn count(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Vec<Count>> {
    ensure!(!cfg!(debug_assertions), "counting needs a --release build");
    let folder = env::temp_dir().join(format!("umalloc-callgrind-{}", process::id()));
    fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let folder = Scratch(folder);
    let mut out_file = OsString::from("--callgrind-out-file=");
    out_file.push(folder.0.join("out"));
    let output = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind"])
        .arg(out_file)
        .arg("--toggle-collect=umalloc_*::counted_*")
        .arg("--dump-before=callgrind_checkpoint")
        .arg(env::current_exe()?)
        .arg("probe")
        .args(words)
        .output()
        .context("cannot start valgrind; is it installed?")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "callgrind failed: {complaint}");

    let mut counts = Vec::new();
    for (index, line) in String::from_utf8(output.stdout)?.lines().enumerate() {
        let fields: Option<[_; 3]> = line.split('\t').collect::<Vec<_>>().try_into().ok();
        let [row, column, calls] = fields.with_context(|| format!("the probe said `{line}`"))?;
        let calls: usize = calls.parse()?;
        if calls > 0 {
            let total = total(&folder.0.join(format!("out.{}", index + 1)))?;
            ensure!(total >= calls, "callgrind did not see the calls of {row}");
            counts.push(Count {
                row: row.to_owned(),
                column: column.to_owned(),
                instructions: total as f64 / calls as f64,
            });
        }
    }
    Ok(counts)
}

/// The instructions in one of callgrind's files.
fn total(file: &Path) -> Result<usize> {
    let text = fs::read_to_string(file).context("callgrind did not see a checkpoint")?;
    let total = text.lines().find_map(|line| line.strip_prefix("totals:"));
    Ok(total.context("callgrind gave no total")?.trim().parse()?)
}

/// The counts that share each row.
fn rows(counts: &[Count]) -> impl Iterator<Item = &[Count]> {
    counts.chunk_by(|a, b| a.row == b.row)
}

/// A table of `counts`.
pub fn table(corner: &str, counts: &[Count]) -> Table {
    let cells =
        (counts.iter()).map(|count| (&count.row, &count.column, figure(count.instructions)));
    Table::of_cells(corner, cells)
}
