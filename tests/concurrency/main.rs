//! Shows that the allocator holds up wherever it is interrupted and whatever fails under it.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod bounded;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod costs;
mod failure;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod frame_interrupts;
mod frame_ledger;
mod frame_races;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod interrupts;
#[cfg(loom)]
mod models;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod object_interrupts;
#[cfg(not(loom))]
mod object_races;
// Not `cfg(asan)`: if the build script missed the sanitizer, these must fail rather than vanish.
#[cfg(umalloc_expects_asan)]
mod poison;
mod races;
mod shortage;

use umalloc_support as support;
