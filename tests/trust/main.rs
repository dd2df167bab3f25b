//! Shows that the allocator holds up wherever it is interrupted and whatever fails under it.

mod lender;
mod shortage;
