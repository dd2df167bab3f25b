//! Memory contexts, slotted pages and the packed pool, through the public interface.

mod context;
#[cfg(feature = "allocator-api2")]
mod context_allocator;
mod context_tree;
mod models;
mod page;
mod page_corrupt;
mod pool;

use umalloc_support as support;
