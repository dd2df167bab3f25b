//! The README and the pages under `docs/`, so that their Rust snippets run as doctests.
//!
//! A page whose snippets need a feature runs only with it. The checkout's `cargo test` turns on all
//! but `debug`; the published package's turns on none. `boot.md` needs other crates, and is compiled by
//! `tests/boot-maps`.

#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(feature = "allocator-api2")]
#[doc = include_str!("../docs/allocating.md")]
mod allocating {}

#[cfg(feature = "capi")]
#[doc = include_str!("../docs/c.md")]
mod c {}

#[doc = include_str!("../docs/contexts-and-pages.md")]
mod contexts_and_pages {}

#[doc = include_str!("../docs/contributing.md")]
mod contributing {}

#[cfg(feature = "debug")]
#[doc = include_str!("../docs/debugging.md")]
mod debugging {}

#[doc = include_str!("../docs/design.md")]
mod design {}

#[doc = include_str!("../docs/domains.md")]
mod domains {}

#[doc = include_str!("../docs/experiments.md")]
mod experiments {}

#[doc = include_str!("../docs/frames.md")]
mod frames {}

#[cfg(feature = "linked_list_allocator")]
#[doc = include_str!("../docs/memory.md")]
mod memory {}

#[doc = include_str!("../docs/objects.md")]
mod objects {}

#[doc = include_str!("../docs/performance.md")]
mod performance {}

#[doc = include_str!("../docs/replay.md")]
mod replay {}

#[cfg(feature = "critical-section")]
#[doc = include_str!("../docs/setup.md")]
mod setup {}

#[doc = include_str!("../docs/tuning.md")]
mod tuning {}

#[doc = include_str!("../docs/zones.md")]
mod zones {}
