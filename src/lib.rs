//! A zone allocator for kernels, in the line of FreeBSD's UMA: slabs under per-CPU bucket caches.
//!
//! ```no_run
//! #[global_allocator]
//! static MEMORY: umalloc::Memory = umalloc::Memory::new();
//!
//! # let (offset, usable, kernel_image) = (0, [0..0, 0..0], 0..0);
//! // SAFETY: all RAM is mapped at its address plus `offset`, and only the image is in use.
//! unsafe { MEMORY.init(offset, || usable.clone(), &[kernel_image]) }?;
//! # Ok::<(), umalloc::frames::FrameError>(())
//! ```
//!
//! [`Memory`] is a heap and page [`frames`] over all of a kernel's RAM. [`KernelHeap`] is a heap alone,
//! and [`Heap`] one that knows no hardware, and so is not for interrupt handlers. Each is a [`HeapOn`]
//! some [`platform`], and can grow from a [`source`]. A [`Zone`] is a named cache of one kind of object
//! in such a heap. [`BareHeap`] is a far smaller heap without caches, for firmware.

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
