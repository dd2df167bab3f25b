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

// From the bottom up: each uses only those before it.
pub mod platform;

mod core;

pub mod frames;
mod memory;

mod extras;

#[cfg(doctest)]
mod manual;
#[cfg(doctest)]
mod twins;

#[cfg(feature = "debug")]
pub use self::core::debug;
pub use self::core::{size_class, source};
#[cfg(feature = "capi")]
#[doc(hidden)]
pub use extras::capi;
#[cfg(feature = "std")]
pub use extras::hosted;
pub use extras::{context, domain, packed};

pub use self::core::{
    AllocError, AllocFlags, BareHeap, Byte, Cause, Diagnosis, Heap, HeapOn, HeapRef, HookError,
    Hooks, ItemStore, KernelHeap, NoHooks, Picture, PictureCell, Reclaim, RegionError, ShrinkError,
    TooManyHooks, Totals, ZoneConfig, ZoneError, ZoneFlags, ZoneInUse, ZoneKind, ZoneShare,
    ZoneStats,
};
pub use extras::object::{
    ArcZone, Count, Counter, PerCpu, PerCpuZone, Pool, PoolBox, Pooled, Rejected, SmrBox, SmrCell,
    SmrGuard, SmrZone, TypedZone, Zone, ZoneArc, ZoneBox, ZoneWeak, init, uma_zalloc,
    uma_zalloc_arg, uma_zfree, uma_zfree_arg,
};
pub use extras::trace::Recorder;
pub use memory::{Memory, MemoryOn, MemoryStats};
pub use platform::inconsistency::Inconsistency;
pub use source::static_memory::StaticMemory;
