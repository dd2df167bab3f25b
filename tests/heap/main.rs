//! The heap, through the public interface.

#![cfg_attr(feature = "nightly", feature(allocator_api))]

mod allocator;
mod bare;
mod classes;
mod contiguous;
mod critical;
mod defaults;
mod diagnosis;
mod exhaustion;
mod extend;
#[cfg(target_os = "linux")]
mod footprint;
#[cfg(all(target_os = "linux", not(umalloc_portable)))]
mod fork;
mod growth;
mod holes;
mod idle;
mod independent_source;
mod interrupts;
mod layers;
mod layouts;
#[cfg(feature = "linked_list_allocator")]
mod linked_list;
mod manual;
mod model;
mod nesting;
#[cfg(target_os = "linux")]
mod nmi;
mod no_reclaim;
mod picture;
mod pinning;
mod reclaim;
mod recorder;
mod regions;
mod resizing;
mod reviewed;
mod shortage;
mod sources;
mod space;
mod static_memory;
mod threads;
mod totals;
mod unplug;
mod words;

use umalloc_support as support;
