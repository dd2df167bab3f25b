//! Has the library's initialisers run before any other library's (see `src/fork.rs`), and keeps
//! `dlclose` from unloading the code that runs as each thread ends.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,nodelete");
    }
}
