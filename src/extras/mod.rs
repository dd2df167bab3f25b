//! What is built on the core. A kernel that uses none of it links none of it.

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
mod allocator;
#[cfg(feature = "capi")]
pub mod capi;
pub mod context;
pub mod domain;
#[cfg(feature = "std")]
pub mod hosted;
mod list;
#[cfg(doctest)]
mod misuse;
pub(crate) mod object;
pub mod packed;
pub(crate) mod trace;
