//! What callers hold: a raw [`Zone`], and the zones of Rust values: [`TypedZone`], [`Pool`],
//! [`ArcZone`], [`SmrZone`] and [`PerCpuZone`].

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
mod allocator;
mod arc;
mod boxed;
mod forward;
pub mod init;
mod layout;
#[cfg(doctest)]
pub(crate) mod misuse;
#[cfg(doctest)]
mod misuse_shared;
mod per_cpu;
mod pool;
mod raw;
mod rejected;
pub(crate) mod smr;
mod typed;

pub use arc::{ArcZone, ZoneArc, ZoneWeak};
pub use boxed::ZoneBox;
pub use per_cpu::{Count, Counter, PerCpu, PerCpuZone};
pub use pool::{Pool, PoolBox, Pooled};
pub use raw::{Zone, uma_zalloc, uma_zalloc_arg, uma_zfree, uma_zfree_arg};
pub use rejected::Rejected;
pub use smr::{SmrBox, SmrCell, SmrGuard, SmrZone};
pub use typed::TypedZone;
