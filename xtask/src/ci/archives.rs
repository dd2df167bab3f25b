//! The step that inspects each `libumalloc.a`: its symbols, its registers, how it links, and its size.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::capi::variant::{self, Arch, Guard, Variant};
use crate::capi::{archive, header};
use crate::command::{Run, command};
use crate::paths;
use crate::tools::{self, Tool};

/// What a kernel calls that uses `kmalloc` and plain zones.
const PLAIN: [&str; 7] = [
    "umalloc_add_region",
    "kmalloc",
    "kfree",
    "uma_zcreate",
    "uma_zalloc",
    "uma_zfree",
    "uma_zdestroy",
];

/// Parts of the names of code that such a kernel must not link.
const UNUSED: [&str; 3] = ["frames::", "stock_up", "limit_met"];

/// The most bytes that such a kernel may gain. They are a little above what was measured, to catch growth.
fn limit(arch: Arch, guard: Guard) -> u64 {
    match (arch, guard) {
        (Arch::Riscv64, Guard::None) => 56 << 10,
        (Arch::Riscv64, _) => 70 << 10,
        (_, Guard::None) => 68 << 10,
        (_, _) => 82 << 10,
    }
}

/// Checks the archives of every architecture, and prints what each adds to a kernel.
pub fn check() -> Result<()> {
    let mut table = String::from("| bytes added | `hinted` | `none` |\n|---|---:|---:|");
    let mut over = Vec::new();
    for &arch in Arch::value_variants() {
        table += &format!("\n| {} |", variant::name(arch));
        for guard in [Guard::Hinted, Guard::None] {
            let limit = limit(arch, guard);
            let variant = Variant {
                guard,
                ..Variant::of(arch)
            };
            let archive = archive::build(&variant)?;
            inspect(&variant, &archive)?;
            let bytes = weigh(&archive)?;
            table += &format!(" {bytes} |");
            if bytes > limit {
                over.push(format!("{} adds over {limit} bytes", archive.display()));
            }
        }
    }
    println!("{table}");
    ensure!(over.is_empty(), "{}", over.join("; "));
    Ok(())
}

/// Checks what holds of every `archive`, which is that of `variant`.
pub fn inspect(variant: &Variant, archive: &Path) -> Result<()> {
    let llvm = ["llvm-objdump", "llvm-nm", "llvm-size"];
    tools::require(&llvm.map(|name| Tool::program(name, "llvm")))?;
    fs::create_dir_all(paths::scratch("c-tests"))?;
    let check = || {
        check_symbols(archive)?;
        check_registers(variant.arch, archive)?;
        check_addresses(variant.arch, archive)
    };
    check().with_context(|| archive.display().to_string())
}

/// Checks that the archive defines the functions of the header beside it, and shows no other symbol.
fn check_symbols(archive: &Path) -> Result<()> {
    let header = fs::read_to_string(archive.with_file_name("umalloc.h"))?;
    let declared: BTreeSet<_> = header::functions(&header).into_iter().collect();
    let mut nm = command("llvm-nm");
    let listing = nm.args(["--extern-only", "-j"]).arg(archive).read()?;
    // The linker itself defines this one, for 32-bit x86.
    let is_symbol = |line: &&str| !line.ends_with(':') && *line != "_GLOBAL_OFFSET_TABLE_";
    let shown: BTreeSet<_> = listing.lines().filter(is_symbol).collect();
    let stray: Vec<_> = shown.symmetric_difference(&declared).collect();
    ensure!(stray.is_empty(), "it and its header differ in {stray:?}");
    Ok(())
}

/// Whether the archive for `arch` must leave the register called `word` alone.
fn is_kernels_own(arch: Arch, word: &str) -> bool {
    let bank = word.trim_end_matches(|digit: char| digit.is_ascii_digit());
    let is_in = |banks: &[&str]| bank != word && banks.contains(&bank);
    match arch {
        Arch::X86_64 | Arch::X86 => is_in(&["%xmm", "%ymm", "%mm"]) || word == "%st",
        Arch::Aarch64 => is_in(&["v", "q", "d", "s", "h", "b"]) || ["x18", "w18"].contains(&word),
        Arch::Riscv64 => is_in(&["ft", "fs", "fa"]) || ["tp", "gp"].contains(&word),
    }
}

/// The first of the disassembled `instructions` that uses such a register, or could not be decoded.
fn first_trespass<'a>(arch: Arch, instructions: &[&'a str]) -> Option<&'a str> {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && letter != '%';
    instructions.iter().copied().find(|instruction| {
        // A symbol's name or a comment may follow.
        let operands = instruction.split(['<', '/']).next().unwrap_or_default();
        let mut words = operands.split(is_separator);
        instruction.contains("<unknown>") || words.any(|word| is_kernels_own(arch, word))
    })
}

/// Checks every instruction, those from `core` and `compiler_builtins` too, for floating-point, vector
/// and per-CPU registers.
fn check_registers(arch: Arch, archive: &Path) -> Result<()> {
    let listing = command("llvm-objdump")
        .args(["--disassemble", "--no-show-raw-insn", "--no-leading-addr"])
        .args((arch == Arch::Riscv64).then_some("--mattr=+m,+a,+c"))
        .arg(archive)
        .read()?;
    let is_instruction = |line: &&str| line.starts_with([' ', '\t']);
    let instructions: Vec<_> = listing.lines().filter(is_instruction).collect();
    ensure!(instructions.len() > 10_000, "too little was disassembled");
    if let Some(instruction) = first_trespass(arch, &instructions) {
        bail!("it has the instruction `{}`", instruction.trim());
    }
    Ok(())
}

/// Links `archive` alone with `options`, and gives the result's path.
fn link(archive: &Path, options: &[impl AsRef<OsStr>]) -> Result<PathBuf> {
    let program = paths::scratch("c-tests").join("linked.elf");
    let mut linker = archive::linker()?;
    linker.args(["--entry=0", "--fatal-warnings"]).args(options);
    linker.arg(archive).arg("-o").arg(&program).read()?;
    Ok(program)
}

/// Checks that all of the archive links low, high, and as a PIE whose code needs no relocation.
fn check_addresses(arch: Arch, archive: &Path) -> Result<()> {
    let high = match arch {
        Arch::X86 => "--image-base=0xc0000000",
        _ => "--image-base=0xffff800000000000",
    };
    for place in ["--image-base=0x100000", high, "--pie"] {
        link(archive, &[place, "-ztext", "--whole-archive"])?;
    }
    Ok(())
}

/// The bytes of code, constants and initialised data that the [`PLAIN`] functions bring with them.
fn weigh(archive: &Path) -> Result<u64> {
    let mut options = PLAIN.map(|name| format!("--undefined={name}")).to_vec();
    options.push("--gc-sections".into());
    let program = link(archive, &options)?;
    let symbols = command("llvm-nm").arg("--demangle").arg(&program).read()?;
    let whole = command("llvm-nm").arg("--demangle").arg(archive).read()?;
    for name in UNUSED {
        ensure!(whole.contains(name), "no symbol has `{name}` in its name");
        ensure!(!symbols.contains(name), "a plain kernel links `{name}`");
    }
    let table = command("llvm-size").arg(&program).read()?;
    let row = table
        .lines()
        .nth(1)
        .context("llvm-size printed no figures")?;
    let text_and_data = row.split_whitespace().take(2);
    text_and_data.map(|bytes| Ok(bytes.parse::<u64>()?)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_kind_of_register_and_no_other_word() {
        for (arch, harmless, bad) in [
            (Arch::Aarch64, "\tb\t0x18 <x18>", "\tstp\tx17, x18, [sp]"),
            (Arch::Aarch64, "\tadd\tx1, x8, #18", "\tldrb\tw18, [x0]"),
            (Arch::Aarch64, "\tb.ne\t0xd0", "\tmovi\tv0.2d, #0"),
            (Arch::X86_64, "\tmovq\t%rax, %r8", "\txorps\t%xmm0, %xmm0"),
            (Arch::X86, "\tstosl", "\tfld\t%st(1)"),
            (Arch::Riscv64, "\tsd\ts0, 8(sp)", "\tfsd\tfs0, 8(sp)"),
            (Arch::Riscv64, "\tfence\trw, w", "\t<unknown>"),
        ] {
            assert_eq!(first_trespass(arch, &[harmless, bad]), Some(bad));
        }
    }
}
