//! What callers hold: a raw [`Zone`], and the zones of Rust values that are built on it.

mod arc;
pub mod init;
mod macros;
mod per_cpu;
mod pool;
mod raw;
pub(crate) mod smr;
mod typed;

pub use arc::{ArcZone, ZoneArc, ZoneWeak};
pub use per_cpu::{Count, Counter, PerCpu, PerCpuZone};
pub use pool::{Pool, PoolBox, Pooled};
pub use raw::{Zone, uma_zalloc, uma_zalloc_arg, uma_zfree, uma_zfree_arg};
pub use smr::{SmrBox, SmrCell, SmrGuard, SmrZone};
pub use typed::{Rejected, TypedZone, ZoneBox};
