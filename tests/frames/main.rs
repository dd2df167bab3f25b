//! Page frames, stacks and DMA pools, through the public interface.

#![allow(clippy::single_range_in_vec_init, reason = "a map may have one range")]

mod dma;
mod hooks;
mod maps;
mod model;
mod owners;
mod paging;
mod picture;
mod placement;
mod requests;
mod scaling;
mod source;
mod stacks;

use umalloc_support as support;
