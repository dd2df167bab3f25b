//! Links the kernel at the address where its machine loads it, and chooses its tasks' stacks.

use std::env;

fn main() {
    let base = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        // Above the legacy PC's first MiB.
        Ok("x86_64") => "0x100000",
        // Above the device tree, which QEMU puts at the start of RAM.
        Ok("aarch64") => "0x40200000",
        // Above OpenSBI.
        Ok("riscv64") => "0x80200000",
        _ => panic!("the kernel runs on x86_64, aarch64 and riscv64: see `cargo xtask boot`"),
    };
    println!("cargo::rustc-check-cfg=cfg(pooled_stacks)");
    if env::var("CARGO_FEATURE_FRAMES").is_ok()
        && env::var("TARGET").is_ok_and(|it| it.starts_with("x86_64"))
    {
        println!("cargo::rustc-cfg=pooled_stacks");
    }
    let folder = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rustc-link-arg=--defsym=IMAGE_BASE={base}");
    println!("cargo::rustc-link-arg=--script={folder}/link.ld");
    println!("cargo::rerun-if-changed=link.ld");
}
