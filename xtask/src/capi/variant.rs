//! The choices that make one `libumalloc.a` differ from another.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::boot;

/// An architecture that the archive is built for.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Arch {
    /// 64-bit x86.
    #[default]
    #[value(name = "x86_64")]
    X86_64,
    /// 32-bit x86, from the Pentium Pro.
    #[value(aliases = ["i386", "i686"])]
    X86,
    /// Armv8-A. x18 is left alone.
    Aarch64,
    /// RV64IMAC, in supervisor mode.
    Riscv64,
}

impl From<boot::Arch> for Arch {
    fn from(arch: boot::Arch) -> Self {
        match arch {
            boot::Arch::X86_64 => Self::X86_64,
            boot::Arch::Aarch64 => Self::Aarch64,
            boot::Arch::Riscv64 => Self::Riscv64,
        }
    }
}

/// A calling convention of riscv64.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Abi {
    /// Soft-float.
    #[default]
    Lp64,
    /// Doubles in registers: gcc's default.
    Lp64d,
}

/// What protects a CPU's cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Guard {
    /// An atomic instruction. It needs no hook.
    #[default]
    Hinted,
    /// The kernel's promise, through umalloc_set_pinning.
    Pinned,
    /// No per-CPU caches: the least code, and a lock for every request.
    None,
}

/// What to build.
#[derive(clap::Args)]
pub struct Args {
    /// Build only libumalloc.a, for this architecture. The default is x86_64.
    #[arg(long, value_enum)]
    pub arch: Option<Arch>,
    /// The other choices.
    #[command(flatten)]
    pub variant: Variant,
}

/// One build of the archive.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Variant {
    /// The architecture.
    #[arg(skip)]
    pub arch: Arch,
    /// The ABI of the objects that it is linked with, on riscv64.
    #[arg(long, value_enum, default_value_t)]
    pub abi: Abi,
    /// What protects each CPU's cache.
    #[arg(long, value_enum, default_value_t)]
    pub guard: Guard,
    /// Put this before the name of every function, in the archive and its header.
    #[arg(long, value_parser = identifier)]
    pub prefix: Option<String>,
    /// Turn on the `debug` feature, and write to target/capi/debug/.
    #[arg(long)]
    pub debug: bool,
}

/// `text`, if a C identifier may start with it.
fn identifier(text: &str) -> Result<String> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let starts_well = text.starts_with(|first: char| !first.is_ascii_digit());
    ensure!(
        starts_well && text.chars().all(is_allowed),
        "a prefix has letters, digits and underscores, and starts with no digit"
    );
    Ok(text.to_owned())
}

/// What the command line calls `choice`.
pub fn name(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no choice is hidden");
    value.get_name().to_owned()
}

/// The name of `choice`, unless it is the default.
fn unusual<T: ValueEnum + Default + PartialEq>(choice: T) -> Option<String> {
    (choice != T::default()).then(|| name(choice))
}

impl Variant {
    /// The default archive for `arch`.
    pub fn of(arch: impl Into<Arch>) -> Self {
        Self {
            arch: arch.into(),
            ..Self::default()
        }
    }

    /// The choices that are not the defaults, such as `riscv64-lp64d-pinned`.
    pub fn name(&self) -> String {
        let prefix = self.prefix.as_ref().map(|text| format!("prefix-{text}"));
        let choices = [
            unusual(self.arch),
            unusual(self.abi),
            unusual(self.guard),
            prefix,
        ];
        choices.into_iter().flatten().collect::<Vec<_>>().join("-")
    }

    /// Where its archive and header go. The folder exists afterwards.
    pub fn folder(&self) -> Result<PathBuf> {
        let folder = super::folder(self.debug)?.join(self.name());
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_only_the_unusual_choices() {
        assert_eq!(Variant::default().name(), "");
        let variant = Variant {
            abi: Abi::Lp64d,
            prefix: Some("um_".into()),
            ..Variant::of(Arch::Riscv64)
        };
        assert_eq!(variant.name(), "riscv64-lp64d-prefix-um_");
    }

    #[test]
    fn a_prefix_starts_an_identifier() {
        assert!(identifier("_um2").is_ok());
        for bad in ["", "2um", "um-", "../um", "\u{fc}m"] {
            assert!(identifier(bad).is_err(), "{bad}");
        }
    }
}
