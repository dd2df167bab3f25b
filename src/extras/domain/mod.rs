//! Domains: NUMA nodes, or kinds of memory, each with a heap of its own.
//!
//! A set of [`Domains`] picks a domain for each request, and finds the owner of each freed block. A
//! block that is freed on a CPU of another domain goes into that CPU's bucket for the block's own
//! heap. So such blocks return in batches, and are never handed out as local memory.

mod one;
mod owners;
mod request;
mod set;
mod zone;

pub use one::Domain;
pub use request::{Placed, Placement};
pub use set::{DomainError, Domains};
pub use zone::DomainZone;
