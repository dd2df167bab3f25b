//! What is built on zones and heaps, through the public interface: counted pointers, deferred reuse,
//! per-CPU data, domains, contexts and packed records. Races and interrupts are in `tests/concurrency`.

mod allocators;
mod arc;
mod context;
mod context_allocator;
mod context_tree;
mod deferred;
mod domains;
mod models;
mod packed_pool;
mod page;
mod page_corrupt;
mod per_cpu;

use umalloc_support as support;
