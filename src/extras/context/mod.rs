//! Memory contexts, after PostgreSQL's AllocSet: memory that dies together.
//!
//! A [`Context`] takes blocks of doubling size from a heap and carves chunks from them. A chunk of
//! up to 8 KiB is rounded up to a power of two and has an 8-byte header; if freed, it waits on one
//! of eleven lists. A larger one has a block to itself. [`Context::reset`] frees everything at once.

mod chunk;
mod config;
mod handle;
mod node;

pub use config::{ContextConfig, ContextError};
pub use handle::{Child, Context, Usage};
