//! `libumalloc.a`: one object that needs nothing, and shows only the header's functions.
//!
//! Rust's own archive also has `memcpy`, soft-float routines and panic symbols, which would clash
//! with a kernel's, or be used in their place.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::header;
use crate::boot::Arch;
use crate::command::{Run, command, rustc};
use crate::{paths, sysroot};

/// The cargo arguments that pick the library, which is a workspace of its own.
pub const PACKAGE: &str = "--manifest-path capi/kernel/Cargo.toml";

/// The compiler's target: soft-float, with no red zone, and linkable at any address.
pub fn target(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "x86_64-unknown-none",
        Arch::Aarch64 | Arch::Riscv64 => arch.target(),
    }
}

/// Builds the archive, and gives its path.
pub fn build(arch: Arch, debug: bool) -> Result<PathBuf> {
    let args = format!("build --release {PACKAGE} {}", super::features(debug));
    sysroot::cargo("capi-kernel", target(arch), &args, &[])?.run()?;
    let built = paths::scratch("capi-kernel")
        .join(target(arch))
        .join("release");

    let (header, object) = (header::generate()?, built.join("umalloc.o"));
    let functions = header::functions(&header);
    let each = |option: &'static str| functions.iter().map(move |name| format!("{option}={name}"));
    let programs = Path::new(&rustc("--print target-libdir")?).with_file_name("bin");
    command(programs.join("rust-lld"))
        .args([
            "-flavor",
            "gnu",
            "--relocatable",
            "--gc-sections",
            "--strip-debug",
        ])
        .args(each("--undefined"))
        .arg(built.join("libumalloc_kernel.a"))
        .arg("-o")
        .arg(&object)
        .read()?;
    command(programs.join("rust-objcopy"))
        .args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd"])
        .args(each("--keep-global-symbol"))
        .arg(&object)
        .read()?;

    let mut folder = super::folder(debug)?;
    if arch != Arch::X86_64 {
        folder.push(arch.name());
        fs::create_dir_all(&folder)?;
    }
    let archive = folder.join("libumalloc.a");
    crate::ar::write(&archive, &object)?;
    Ok(archive)
}
