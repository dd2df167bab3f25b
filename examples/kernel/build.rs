//! Links the kernel with `link.ld`.

fn main() {
    let folder = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rustc-link-arg=-T{folder}/link.ld");
    println!("cargo::rerun-if-changed=link.ld");
}
