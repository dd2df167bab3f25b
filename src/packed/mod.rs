//! Variable-length records in pages that can be compacted.
//!
//! A [`SlottedPage`] keeps records in one page that the caller supplies.

mod check;
mod compact;
mod counting;
mod error;
mod format;
mod page;
mod scratch;
mod sort;

pub use error::{Corruption, PageError};
pub use page::SlottedPage;
