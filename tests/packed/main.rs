//! Memory contexts, slotted pages and the packed pool, through the public interface.

mod common;
mod context;
#[cfg(feature = "allocator-api2")]
mod context_allocator;
mod context_model;
mod context_tree;
mod page;
mod page_corrupt;
mod page_model;
#[cfg(target_os = "linux")]
mod page_stack;
mod pool;
mod pool_model;
#[cfg(target_os = "linux")]
#[path = "../common/stack.rs"]
mod stack;
#[path = "../common/tape.rs"]
mod tape;
