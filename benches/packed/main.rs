//! Contexts and packed pages beside their peers.
//!
//! `cargo bench --features std --bench packed [-- PART...]`, where a part is a name in [`PARTS`].

mod compaction;
mod contexts;
mod internals;
mod pool;
mod table;

use umalloc::hosted::HostedHeap;

/// `bumpalo` gets its memory from the same heap as a context does.
#[global_allocator]
static HEAP: HostedHeap = HostedHeap::new();

/// The benchmarks by name.
const PARTS: [(&str, fn()); 4] = [
    ("contexts", contexts::run),
    ("compaction", compaction::run),
    ("table", table::run),
    ("pool", pool::run),
];

fn main() -> Result<(), String> {
    let names = PARTS.map(|(name, _)| name);
    let args = std::env::args().skip(1);
    let wanted: Vec<String> = args.filter(|arg| !arg.starts_with('-')).collect();
    if let Some(unknown) = wanted.iter().find(|arg| !names.contains(&arg.as_str())) {
        return Err(format!("{unknown} is not one of {}", names.join(", ")));
    }
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|arg| arg == name) {
            run();
        }
    }
    Ok(())
}
