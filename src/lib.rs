//! A zone allocator for kernels, in the line of FreeBSD's UMA: slabs under per-CPU bucket caches.
//!
//! ```no_run
//! #[global_allocator]
//! static HEAP: umalloc::Heap = umalloc::Heap::new();
//!
//! # let (start, len) = (core::ptr::null_mut(), 0);
//! // SAFETY: nothing else uses this memory.
//! unsafe { HEAP.add_region(start, len) }?;
//! # Ok::<(), umalloc::RegionError>(())
//! ```
//!
//! [`Heap`] knows no hardware, and must not be used by interrupt handlers; `KernelHeap` may be.
//! Both are a [`HeapOn`] some [`platform`], and can grow from a [`source`]. A [`Zone`] is a named
//! cache of one kind of object in such a heap. [`BareHeap`] is a far smaller heap without caches,
//! for firmware.

#![no_std]
#![cfg_attr(feature = "nightly", feature(allocator_api))]

#[cfg(any(feature = "std", test))]
extern crate std;

// The layers, from the bottom. Each uses only those before it.
mod policy;

pub mod platform;

mod trace;

pub mod size_class;

mod extent;

mod keg;

mod cache;

mod zone;

mod reclaim;

#[cfg(feature = "debug")]
pub mod debug;
#[cfg(not(feature = "debug"))]
mod debug;

mod heap;

pub mod context;
pub mod frames;
#[cfg(feature = "std")]
pub mod hosted;
mod object;
pub mod packed;

pub mod domain;

#[cfg(feature = "capi")]
#[doc(hidden)]
pub mod capi;

#[cfg(doctest)]
mod manual;

/// Sources: where a heap borrows memory when its regions run out.
pub mod source {
    #[doc(hidden)]
    pub use crate::extent::Claimable as __Claimable;
    #[cfg(feature = "linked_list_allocator")]
    pub use crate::extent::LinkedListSource;
    pub use crate::extent::{NoSource, Policy, Source, SourceError};
}

pub use extent::{PictureCell, RegionError, ShrinkError, StaticMemory};
pub use heap::KernelHeap;
pub use heap::{BareHeap, Cause, Diagnosis, Picture, ZoneShare};
pub use heap::{Byte, Heap, HeapOn, HeapRef, TooManyHooks, Totals};
pub use object::{
    ArcZone, Count, Counter, PerCpu, PerCpuZone, Pool, PoolBox, Pooled, Rejected, SmrBox, SmrCell,
    SmrGuard, SmrZone, TypedZone, Zone, ZoneArc, ZoneBox, ZoneWeak, init, uma_zalloc,
    uma_zalloc_arg, uma_zfree, uma_zfree_arg,
};
pub use platform::inconsistency::Inconsistency;
pub use reclaim::Reclaim;
pub use trace::Recorder;
pub use zone::{
    AllocError, AllocFlags, HookError, Hooks, ItemStore, NoHooks, ZoneConfig, ZoneError, ZoneFlags,
    ZoneInUse, ZoneKind, ZoneStats,
};
