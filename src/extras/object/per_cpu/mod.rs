//! Per-CPU data, UMA's `UMA_ZONE_PCPU`: one handle for a value on each CPU.

mod chunks;
mod counter;
mod handle;
mod zone;

pub use counter::{Count, Counter};
pub use handle::PerCpu;
pub use zone::PerCpuZone;
