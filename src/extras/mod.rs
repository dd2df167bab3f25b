//! What is built on the core. A kernel that uses none of it links none of it.

#[cfg(feature = "capi")]
pub mod capi;
pub mod context;
pub mod domain;
#[cfg(feature = "std")]
pub mod hosted;
pub(crate) mod object;
pub mod packed;
pub(crate) mod trace;
