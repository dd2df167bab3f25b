//! Counted pointers, zones as allocators, deferred reuse, per-CPU data and domains, through the
//! public interface. Their races and interrupts are in `tests/concurrency`.

mod allocators;
mod arc;
mod deferred;
mod domains;
mod per_cpu;
mod rig;

use umalloc_support as support;
