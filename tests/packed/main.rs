//! Memory contexts, slotted pages and the packed pool, through the public interface.

mod common;
mod page;
mod page_corrupt;
mod page_model;
#[cfg(target_os = "linux")]
mod page_stack;
