//! The step that runs `examples/wasm` under node.

use std::fs;

use anyhow::{Context, Result};

use crate::cargo::Cargo;
use crate::command::{Run, command};
use crate::compiler::Lint;
use crate::tools::{self, Tool};
use crate::{paths, sysroot};

/// The cargo arguments that pick the example, which is a workspace of its own.
const PACKAGE: &str = "--manifest-path examples/wasm/Cargo.toml";

/// The compiler's target.
const TARGET: &str = "wasm32-unknown-unknown";

/// A limit of 256 MiB, for the script to run into.
const LIMIT: &str = "-Clink-arg=--max-memory=268435456";

/// Lints and builds the example on umalloc and on talc, and has its script compare them.
pub fn run() -> Result<()> {
    tools::require(&[Tool::program("node", "nodejs")])?;
    let (folder, mut node) = (paths::scratch("wasm"), command("node"));
    fs::create_dir_all(&folder)?;
    node.arg("examples/wasm/run.mjs");
    for (name, features) in [("umalloc.wasm", ""), ("talc.wasm", "talc")] {
        let cargo = |task| {
            let args = format!("{task} {PACKAGE} --features={features}");
            sysroot::cargo(TARGET, &args, &[LIMIT])
        };
        cargo("clippy")?.lint()?;
        let built = cargo("build --release")?.built("filenames")?.pop();
        fs::copy(built.context("cargo built no module")?, folder.join(name))?;
        node.arg(folder.join(name));
    }
    node.run()
}
