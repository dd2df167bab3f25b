//! The steps that test the C libraries, with programs written in C.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::archives;
use crate::capi::variant::{Guard, Variant};
use crate::capi::{self, archive, header};
use crate::command::{Run, command};
use crate::paths;
use crate::tools::{self, Tool};

/// The programs in `tests/c` that are for every library.
const ANY_LIBRARY: [&str; 6] = [
    "blocks.c", "zones.c", "limits.c", "pages.c", "smr.c", "twice.c",
];

/// Runs the programs in `tests/c`, each on the libraries that it is for.
pub fn test() -> Result<()> {
    tools::require(&[Tool::program("cc", "gcc"), Tool::program("c++", "g++")])?;
    let header = header::write(false)?;
    let (archive, hosted) = (archive::build(&Variant::default())?, capi::hosted(false)?);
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
    run(
        &archive,
        &[&ANY_LIBRARY, &["setup.c", "frames.c"][..]].concat(),
    )?;
    test_variants()?;
    // The `debug` build writes to every block.
    command(compile("resident.c", None)?)
        .env("LD_PRELOAD", &hosted)
        .run()?;
    for library in [hosted, capi::hosted(true)?] {
        run(&library, &[&ANY_LIBRARY, &["header.cpp"][..]].concat())?;
        for source in ["malloc.c", "process.c"] {
            command(compile(source, None)?)
                .env("LD_PRELOAD", &library)
                .run()?;
        }
    }
    Ok(())
}

/// Tests the archives with another guard, and with a prefix.
fn test_variants() -> Result<()> {
    let with_guard = |guard| {
        archive::build(&Variant {
            guard,
            ..Variant::default()
        })
    };
    run(&with_guard(Guard::Pinned)?, &["pinned.c", "twice.c"])?;
    run(&with_guard(Guard::None)?, &ANY_LIBRARY)?;
    let prefixed = Variant {
        prefix: Some("um_".into()),
        ..Variant::default()
    };
    let archive = archive::build(&prefixed)?;
    archives::inspect(&prefixed, &archive)?;
    run(&archive, &["prefix.c"])
}

/// Links each of `sources` with `library`, and runs it.
fn run(library: &Path, sources: &[&str]) -> Result<()> {
    for source in sources {
        command(compile(source, Some(library))?).run()?;
    }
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
    // An archive has its own header. Its folder's name says which build it is.
    let build = library.and_then(|library| library.parent()?.file_name());
    let headers = match library.and_then(Path::parent) {
        Some(folder) if is_archive => folder.to_owned(),
        _ => capi::folder(false)?,
    };
    strict(if source.ends_with(".c") { "cc" } else { "c++" })
        // The compiler must not assume what `malloc` does, nor leave calls of it out.
        .args(["-O1", "-fno-builtin", "-pthread"])
        .args(is_archive.then_some("-DKERNEL_LIBRARY"))
        .args(build.map(|build| format!("-DBUILD=\"{}\"", build.display())))
        .arg("-I")
        .arg(headers)
        .arg(Path::new("tests/c").join(source))
        .args(library)
        .args(["-ldl", "-o"])
        .arg(&program)
        .run()?;
    Ok(program)
}
