//! The subcommands of `umalloc-stress` that test. Those that measure are in `benches/hosted`.

pub mod checked;
pub mod json_edit;
pub mod soak;
pub mod stress;
