//! A zone against its shadow model, on seeded programs.

use crate::support::models::zones::follow;
use crate::support::tape::run_seeded;
use crate::support::zones::Rig;

on_every_heap!(a_zone_agrees_with_its_model);

fn a_zone_agrees_with_its_model<H: Rig>(heap: H) {
    run_seeded(64, 240, |tape| follow(heap, tape, cfg!(feature = "debug")));
}
