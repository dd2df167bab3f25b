//! Links the program for QEMU's boards.

use std::env;

fn main() {
    let (code, ram) = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("arm") => ("0", "0x20000000"),
        Ok("riscv32") => ("0x80000000", "0x80100000"),
        _ => panic!("this runs on Cortex-M and riscv32: see `cargo xtask test --only micro`"),
    };
    let folder = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rustc-link-arg=--defsym=CODE={code}");
    println!("cargo::rustc-link-arg=--defsym=RAM={ram}");
    println!("cargo::rustc-link-arg=--script={folder}/link.ld");
    println!("cargo::rerun-if-changed=link.ld");
}
