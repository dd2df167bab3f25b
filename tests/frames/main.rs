//! Page frames, stacks, DMA pools and `Memory`, through the public interface.

#![allow(clippy::single_range_in_vec_init, reason = "a map may have one range")]

mod dma;
mod hooks;
mod maps;
mod memory;
mod owners;
mod picture;
mod placement;
mod requests;
mod scaling;
mod stacks;

use umalloc_support as support;

/// The frames of most tests.
type Rig = support::frames::Rig<support::sim::HintedSim>;

#[test]
fn programs_match_the_model() {
    support::tape::run_seeded(200, 1000, support::models::frames::follow);
}
