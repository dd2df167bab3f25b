//! Frames, stacks and DMA pools against the shadow model, on seeded programs.

use crate::support::models::frames;
use crate::support::tape::run_seeded;

#[test]
fn programs_match_the_model() {
    run_seeded(200, 1000, frames::follow);
}
