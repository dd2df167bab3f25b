//! Named zones, through the public interface: on `Heap`, `HostedHeap` and a pinned platform.

#[macro_use]
mod rig;

mod building;
mod config;
mod destroy;
mod flags;
mod hooks;
mod in_place;
mod limits;
mod pool;
mod reserve;
mod stats;
mod supply;
mod thrift;
mod typed;
mod wait;

use umalloc_support as support;

on_every_heap!(a_zone_agrees_with_its_model);

fn a_zone_agrees_with_its_model<H: rig::Rig>(heap: H) {
    support::tape::run_seeded(64, 240, |tape| {
        support::models::zones::follow(heap, tape, cfg!(feature = "debug"));
    });
}
