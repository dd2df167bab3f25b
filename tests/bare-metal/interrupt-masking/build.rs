//! Links the program where each of QEMU's machines has RAM.

fn main() {
    let base = match std::env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("x86" | "loongarch64") => "0x200000",
        Ok("riscv32" | "riscv64") => "0x80000000",
        _ => {
            panic!("this runs on x86, loongarch64 and RISC-V: see `cargo xtask test --only ports`")
        }
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/link.ld");
    println!("cargo::rustc-link-arg=--defsym=BASE={base}");
    println!("cargo::rustc-link-arg=--script={script}");
    println!("cargo::rerun-if-changed=link.ld");
}
