//! The heap, through the public interface.

#![cfg_attr(feature = "nightly", feature(allocator_api))]

mod allocator;
mod bare;
mod contiguous;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod costs;
mod cpus;
mod diagnosis;
mod flags;
#[cfg(target_os = "linux")]
mod footprint;
mod fragmentation;
mod growth;
mod heap_words;
mod layers;
mod layouts;
mod manual;
mod picture;
mod reclaim;
mod recorder;
mod regions;
mod resizing;
mod shortage;
mod sources;
mod unplug;

use umalloc_support as support;

#[test]
fn programs_match_the_model() {
    support::tape::run_seeded(96, 200, support::models::heap::follow);
}
