//! Page frames, stacks and DMA pools, through the public interface.

#![allow(clippy::single_range_in_vec_init, reason = "a map may have one range")]

mod dma;
#[allow(dead_code, reason = "it serves other tests too")]
#[path = "../check/fatal.rs"]
#[allow(clippy::undocumented_unsafe_blocks, reason = "as in its own test")]
mod fatal;
mod frame_rig;
mod hooks;
mod maps;
mod model;
mod owners;
mod paging;
mod placement;
mod requests;
mod source;
mod stacks;
#[allow(dead_code, unused_imports, reason = "it serves other tests too")]
#[path = "../heap/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "it serves other tests too")]
#[path = "../common/tape.rs"]
mod tape;
