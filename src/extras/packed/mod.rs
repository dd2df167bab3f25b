//! Variable-length records in pages that can be compacted.
//!
//! A [`SlottedPage`] keeps records in one page that the caller supplies. A [`PackedPool`] keeps
//! them in as many pages of a zone as they need, and gives back those that it can empty.

mod compact;
mod format;
mod handles;
mod page;
mod pages;
mod pool;
mod table;

pub use format::Corruption;
pub use handles::Handle;
pub use page::{PageError, SlottedPage};
pub use pool::{PackedPool, PoolStats};
pub use table::PoolError;
