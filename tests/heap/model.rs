//! The heap against the shadow model, on seeded programs.

use crate::support::models::heap;
use crate::support::tape::run_seeded;

#[test]
fn blocks_are_disjoint_aligned_kept_and_returned() {
    run_seeded(96, 200, heap::follow);
}
