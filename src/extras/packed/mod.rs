//! Variable-length records in pages that can be compacted.
//!
//! A [`SlottedPage`] keeps records in one page that the caller supplies. A [`PackedPool`] keeps
//! them in as many pages of a zone as they need, and gives back those that it can empty.

mod check;
mod compact;
mod counting;
mod error;
mod format;
mod page;
mod pool;
mod scratch;
mod sort;

pub use error::{Corruption, PageError};
pub use page::SlottedPage;
pub use pool::{Handle, PackedPool, PoolError, PoolStats};
