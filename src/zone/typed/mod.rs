//! Zones of Rust values, which need no `unsafe`: [`TypedZone`] and [`Pool`].

mod boxed;
mod forward;
pub mod init;
#[cfg(doctest)]
mod misuse;
mod pool;
mod rejected;
mod zone;

pub use boxed::ZoneBox;
pub use pool::{Pool, PoolBox, Pooled};
pub use rejected::Rejected;
pub use zone::TypedZone;
