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
mod model;
mod pool;
mod reserve;
mod stats;
mod supply;
mod thrift;
mod typed;
mod wait;

use umalloc_support as support;
