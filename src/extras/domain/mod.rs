//! Domains: NUMA nodes, or kinds of memory, each with a heap of its own.
//!
//! A set of [`Domains`] picks a domain for each request, and finds the owner of each freed block. A
//! block that is freed on a CPU of another domain goes into that CPU's bucket for the block's own
//! heap. So such blocks return in batches, and are never handed out as local memory.
//!
//! ```
//! use core::alloc::Layout;
//! use umalloc::AllocFlags;
//! use umalloc::domain::{Domains, Placement};
//! use umalloc::platform::Portable;
//!
//! const RAM: usize = 0;
//! const DMA: usize = 1;
//! static DOMAINS: Domains<Portable, 2> = Domains::new();
//!
//! DOMAINS.add_memory(RAM, vec![0; 1 << 20].leak())?;
//! DOMAINS.add_memory(DMA, vec![0; 64 << 10].leak())?;
//! DOMAINS.keep(DMA)?;
//!
//! let ring = Layout::new::<[u64; 256]>();
//! let ring = DOMAINS.try_alloc(ring, Placement::Only(DMA), AllocFlags::ZERO)?;
//! assert_eq!(DOMAINS.domain_of(ring.as_ptr()), Some(DMA));
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
mod allocator;
mod error;
mod global;
#[cfg(doctest)]
mod misuse;
mod one;
mod order;
mod owners;
mod serve;
mod set;
mod zone;

pub use error::DomainError;
pub use global::Placed;
pub use one::Domain;
pub use order::Placement;
pub use set::Domains;
pub use zone::DomainZone;

/// The most domains in a set. A list of fallbacks stores a domain's number plus one in a byte, and
/// keeps two values for other meanings.
const MOST: usize = 64;
