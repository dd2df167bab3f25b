//! The step that runs `examples/wasm` under node.

use std::fs;

use anyhow::Result;

use crate::command::{Run, cargo, command};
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
    cargo(&format!("fmt --check {PACKAGE}")).run()?;
    let (folder, mut node) = (paths::scratch("wasm"), command("node"));
    node.arg("examples/wasm/run.mjs");
    for (name, features) in [("umalloc.wasm", ""), ("talc.wasm", "talc")] {
        let cargo = |task| {
            let args = format!("{task} {PACKAGE} --features={features}");
            sysroot::cargo("wasm", TARGET, &args, &[LIMIT])
        };
        cargo("clippy")?.lint()?;
        cargo("build --release")?.run()?;
        let built = folder.join(TARGET).join("release/wasm_heap.wasm");
        fs::copy(built, folder.join(name))?;
        node.arg(folder.join(name));
    }
    node.run()
}
