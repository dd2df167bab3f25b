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

// What the core stands on.
pub mod platform;
pub mod size_class;
pub mod source;

mod core;

// The extras.
#[cfg(feature = "debug")]
pub mod debug;
#[cfg(not(feature = "debug"))]
mod debug;
mod trace;

pub mod context;
pub mod frames;
#[cfg(feature = "std")]
pub mod hosted;
mod object;
pub mod packed;

pub mod domain;
mod memory;

#[cfg(feature = "capi")]
#[doc(hidden)]
pub mod capi;

#[cfg(doctest)]
mod manual;

pub use self::core::{
    AllocError, AllocFlags, BareHeap, Byte, Cause, Diagnosis, Heap, HeapOn, HeapRef, HookError,
    Hooks, ItemStore, KernelHeap, NoHooks, Picture, PictureCell, Reclaim, RegionError, ShrinkError,
    TooManyHooks, Totals, ZoneConfig, ZoneError, ZoneFlags, ZoneInUse, ZoneKind, ZoneShare,
    ZoneStats,
};
pub use memory::{Memory, MemoryOn, MemoryStats};
pub use object::{
    ArcZone, Count, Counter, PerCpu, PerCpuZone, Pool, PoolBox, Pooled, Rejected, SmrBox, SmrCell,
    SmrGuard, SmrZone, TypedZone, Zone, ZoneArc, ZoneBox, ZoneWeak, init, uma_zalloc,
    uma_zalloc_arg, uma_zfree, uma_zfree_arg,
};
pub use platform::inconsistency::Inconsistency;
pub use source::static_memory::StaticMemory;
pub use trace::Recorder;
