//! `libumalloc.a`: one object that needs nothing, and shows only the header's functions.
//!
//! Rust's own archive also has `memcpy`, soft-float routines and panic symbols, which would clash
//! with a kernel's, or be used in their place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::header;
use super::variant::{Abi, Arch, Guard, Variant};
use crate::command::{Run, command, rustc};
use crate::{boot, build_std, paths};

/// The cargo arguments that pick the library, which is a workspace of its own.
pub const PACKAGE: &str = "--manifest-path capi/kernel/Cargo.toml";

/// The compiler's target: soft-float, with no red zone.
pub fn target(arch: impl Into<Arch>) -> &'static str {
    match arch.into() {
        Arch::X86_64 => "x86_64-unknown-none",
        Arch::X86 => "capi/kernel/x86-kernel.json",
        Arch::Aarch64 => boot::Arch::Aarch64.target(),
        Arch::Riscv64 => boot::Arch::Riscv64.target(),
    }
}

/// The compiler's flags. They must hold for `core` and `compiler_builtins` too, so those are built
/// with the library, and not taken from a shared sysroot.
fn flags(arch: Arch) -> Vec<&'static str> {
    // Position-independent, with direct calls.
    let mut flags = vec![
        "-Crelocation-model=pie",
        "-Cforce-unwind-tables=no",
        "-Zplt=yes",
    ];
    match arch {
        Arch::X86_64 | Arch::X86 => {}
        // Kernels keep a per-CPU pointer or a shadow call stack there.
        Arch::Aarch64 => flags.push("-Zfixed-x18"),
        // The kernel's linker may then shorten calls. The compiler warns that this is unstable.
        Arch::Riscv64 => flags.extend(["-Ctarget-feature=+relax", "-Awarnings"]),
    }
    flags
}

/// One of the programs that come with the compiler.
fn bundled(program: &str) -> Result<Command> {
    let programs = Path::new(&rustc("--print target-libdir")?).with_file_name("bin");
    Ok(command(programs.join(program)))
}

/// The compiler's own ELF linker.
pub fn linker() -> Result<Command> {
    let mut linker = bundled("rust-lld")?;
    linker.args(["-flavor", "gnu"]);
    Ok(linker)
}

/// Compiles the library, and gives the path of Rust's own archive of it.
fn compile(variant: &Variant) -> Result<PathBuf> {
    let target = target(variant.arch);
    let guard = match variant.guard {
        Guard::Hinted => "",
        Guard::Pinned => "pinned",
        Guard::None => "uncached",
    };
    let debug = if variant.debug { "debug" } else { "" };
    let args = format!(
        "build --release {PACKAGE} --features={guard},{debug} --target {target} -Zjson-target-spec \
         -Zbuild-std-features=compiler-builtins-mem,optimize_for_size"
    );
    // Without caches there is no hit to keep inline, so this build may be made as small as can be.
    let smallest = "--config=profile.release.package.umalloc-kernel.opt-level='z'";
    build_std::cargo("capi-kernel", "core", &args)?
        .args((variant.guard == Guard::None).then_some(smallest))
        .env("CARGO_ENCODED_RUSTFLAGS", flags(variant.arch).join("\x1f"))
        .run()?;
    let name = Path::new(target).file_stem().context("no target")?;
    let built = paths::scratch("capi-kernel").join(name);
    Ok(built.join("release/libumalloc_kernel.a"))
}

/// Marks the riscv64 `object` as one of the `lp64d` ABI.
///
/// The ABIs differ only in how floating-point values are passed and kept, and the object has none, so
/// its code suits both. Compiling for `lp64d` instead would let the compiler use those registers, which
/// kernels do not save.
fn mark_lp64d(object: &Path) -> Result<()> {
    /// The offset of `e_flags` in an ELF64 header.
    const FLAGS: usize = 48;
    /// `EF_RISCV_FLOAT_ABI_DOUBLE`.
    const DOUBLE: u8 = 0x4;
    let mut bytes = fs::read(object)?;
    *bytes.get_mut(FLAGS).context("the object has no header")? |= DOUBLE;
    Ok(fs::write(object, bytes)?)
}

/// Builds the archive, writes its header beside it, and gives its path.
pub fn build(variant: &Variant) -> Result<PathBuf> {
    ensure!(
        variant.abi == Abi::default() || variant.arch == Arch::Riscv64,
        "--abi is only for --arch riscv64"
    );
    let compiled = compile(variant)?;
    let (header, object) = (header::generate()?, compiled.with_file_name("umalloc.o"));
    let functions = header::functions(&header);
    let prefix = variant.prefix.as_deref().unwrap_or_default();
    linker()?
        .args(["--relocatable", "--gc-sections", "--strip-debug"])
        .args(functions.iter().map(|name| format!("--undefined={name}")))
        .arg(compiled)
        .arg("-o")
        .arg(&object)
        .read()?;
    let rename = |name| format!("--redefine-sym={name}={prefix}{name}");
    bundled("rust-objcopy")?
        .args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd"])
        .args((functions.iter()).map(|name| format!("--keep-global-symbol={name}")))
        .args(functions.iter().map(rename))
        .arg(&object)
        .read()?;
    if variant.abi == Abi::Lp64d {
        mark_lp64d(&object)?;
    }

    let folder = variant.folder()?;
    let prefixed = header::with_prefix(&header, prefix);
    fs::write(folder.join("umalloc.h"), prefixed)?;
    let archive = folder.join("libumalloc.a");
    crate::ar::write(&archive, &object)?;
    Ok(archive)
}
