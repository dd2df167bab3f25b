//! Named zones, through the public interface: on `Heap`, `HostedHeap` and a pinned platform.

#[macro_use]
mod rig;

mod building;
mod config;
mod destroy;
mod flags;
mod guarantees;
mod hooks;
mod in_place;
mod limits;
mod model;
mod pool;
mod reserve;
mod reviewed;
mod stats;
mod supply;
mod thrift;
mod typed;

use umalloc_support as support;
