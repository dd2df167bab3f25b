//! Links the program as the test kernel is linked, and with the C library.

use std::env;

fn main() {
    let base = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("x86_64") => "0x100000",
        Ok("aarch64") => "0x40200000",
        Ok("riscv64") => "0x80200000",
        _ => panic!("this runs on x86_64, aarch64 and riscv64: see `cargo xtask stack`"),
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel/link.ld");
    println!("cargo::rustc-link-arg=--defsym=IMAGE_BASE={base}");
    println!("cargo::rustc-link-arg=--script={script}");
    println!("cargo::rerun-if-changed={script}");

    // Linters link nothing, and so need no archive.
    println!("cargo::rerun-if-env-changed=UMALLOC_ARCHIVE");
    if let Ok(archive) = env::var("UMALLOC_ARCHIVE") {
        println!("cargo::rustc-link-arg={archive}");
        println!("cargo::rerun-if-changed={archive}");
    }
}
