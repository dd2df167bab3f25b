//! Turns two settings that stable Rust shows only to build scripts into `cfg`s: `asan` under
//! AddressSanitizer, and `small_code` when optimising for size.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let sanitizers = std::env::var("CARGO_CFG_SANITIZE").unwrap_or_default();
    if sanitizers.split(',').any(|name| name == "address") {
        println!("cargo::rustc-cfg=asan");
    }
    if matches!(std::env::var("OPT_LEVEL").as_deref(), Ok("s" | "z")) {
        println!("cargo::rustc-cfg=small_code");
    }
}
