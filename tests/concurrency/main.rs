//! The allocator holds up wherever it is interrupted, and in whatever order its CPUs run.
//!
//! With `--cfg loom` this program has only the models, and otherwise only the rest.

#[cfg(all(target_os = "linux", not(umalloc_portable), not(loom)))]
mod fork;
#[cfg(not(loom))]
mod frame_ledger;
#[cfg(all(target_os = "linux", target_arch = "x86_64", not(loom)))]
mod interrupts;
#[cfg(all(feature = "linked_list_allocator", not(loom)))]
mod linked_list;
#[cfg(loom)]
mod models;
#[cfg(not(loom))]
mod nesting;
#[cfg(all(target_os = "linux", not(loom)))]
mod nmi;
#[cfg(not(loom))]
mod platforms;
#[cfg(not(loom))]
mod races;

use umalloc_support as support;
