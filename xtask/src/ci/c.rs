//! The steps that test the C libraries, with programs written in C.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::boot::{Arch, qemu};
use crate::capi::{self, archive, header};
use crate::command::{Run, command};
use crate::paths;
use crate::tools::{self, Tool};

/// Runs the programs in `tests/c`, each on the libraries that it is for.
pub fn test() -> Result<()> {
    tools::require(&[Tool::program("cc", "gcc"), Tool::program("c++", "g++")])?;
    let header = header::write(false)?;
    let (archive, hosted) = (archive::build(Arch::X86_64, false)?, capi::hosted(false)?);
    for (compiler, language, standard) in [("cc", "c", "-std=c11"), ("c++", "c++", "-std=c++11")] {
        let mut compiler = strict(compiler);
        compiler.args([
            standard,
            "-pedantic",
            "-ffreestanding",
            "-fsyntax-only",
            "-x",
            language,
        ]);
        compiler.arg(&header).run()?;
    }
    for source in ["blocks.c", "zones.c", "smr.c", "setup.c", "frames.c"] {
        command(compile(source, Some(&archive))?).run()?;
    }
    // The `debug` build writes to every block.
    command(compile("resident.c", None)?)
        .env("LD_PRELOAD", &hosted)
        .run()?;
    for library in [hosted, capi::hosted(true)?] {
        for source in ["blocks.c", "zones.c", "smr.c", "header.cpp"] {
            command(compile(source, Some(&library))?).run()?;
        }
        for source in ["malloc.c", "process.c"] {
            command(compile(source, None)?)
                .env("LD_PRELOAD", &library)
                .run()?;
        }
    }
    Ok(())
}

/// Builds the example kernel as its Makefile does, and boots it.
pub fn kernel() -> Result<()> {
    let arch = Arch::X86_64;
    tools::require(&[
        Tool::program("cc", "gcc"),
        Tool::program("make", "make"),
        Tool::program("nm", "binutils"),
        arch.tool(),
    ])?;
    header::write(false)?;
    archive::build(arch, false)?;
    let folder = capi::folder(false)?;
    let library = format!("UMALLOC={}", folder.display());
    command("make")
        .args(["-C", "examples/c-kernel", &library])
        .run()?;
    let kernel = folder.join("c-kernel.elf");
    let symbols = command("nm").arg("--demangle").arg(&kernel).read()?;
    ensure!(
        symbols.contains("umalloc::heap::") && !symbols.contains("umalloc::frames::"),
        "the C kernel uses no frames, and must link none of their code"
    );
    let mut qemu = qemu::command(arch.qemu(), arch.machine(), &kernel);
    let outcome = qemu::run(&mut qemu, Duration::from_secs(300))?;
    let passed =
        outcome.status == Some(33) && outcome.serial.last().is_some_and(|line| line == "PASS");
    ensure!(passed, "the C kernel failed (status {:?})", outcome.status);
    Ok(())
}

/// `compiler`, with every warning an error.
fn strict(compiler: &str) -> Command {
    let mut compiler = command(compiler);
    compiler.args(["-Wall", "-Wextra", "-Werror"]);
    compiler
}

/// Compiles `source` in `tests/c`, links it with `library`, and gives the program.
fn compile(source: &str, library: Option<&Path>) -> Result<PathBuf> {
    let folder = paths::scratch("c-tests");
    fs::create_dir_all(&folder)?;
    let program = folder.join(source).with_extension("");
    let is_archive = library
        .and_then(Path::extension)
        .is_some_and(|kind| kind == "a");
    strict(if source.ends_with(".c") { "cc" } else { "c++" })
        // The compiler must not assume what `malloc` does, nor leave calls of it out.
        .args(["-O1", "-fno-builtin", "-pthread"])
        .args(is_archive.then_some("-DKERNEL_LIBRARY"))
        .arg("-I")
        .arg(capi::folder(false)?)
        .arg(Path::new("tests/c").join(source))
        .args(library)
        .args(["-ldl", "-o"])
        .arg(&program)
        .run()?;
    Ok(program)
}
