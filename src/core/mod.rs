//! The core: everything from a region of memory up to the heap.
//!
//! ```text
//! report    totals, the check, a diagnosis, a picture
//! heap      GlobalAlloc and Allocator; the shortage
//! zone      one kind of item: a size class, or a named zone with hooks, a limit and a reserve
//! debug     red zones, poison and a ledger of live items, with that feature
//! bucket    each CPU's stacks of free items, the depots behind them, and the share
//! arena     slabs and free ranges, behind one lock; alone, it is BareHeap
//! region    a stretch of memory, and its address map
//! ```
//!
//! Each layer uses only those below it, and returns what it could not do. A hit is in
//! `bucket/table.rs`, a miss in `heap/blocks.rs` and `zone/class.rs`, and a shortage, which is
//! also how a heap grows, in `heap/shortage.rs`.

mod arena;
mod bucket;
pub mod debug;
mod heap;
mod region;
mod report;
pub mod size_class;
pub mod source;
mod zone;

pub use heap::{BareHeap, Byte, Heap, HeapOn, HeapRef, KernelHeap, Reclaim, TooManyHooks};
pub use region::{RegionError, ShrinkError};
pub use report::{Cause, Diagnosis, Picture, PictureCell, Totals, ZoneKind, ZoneShare, ZoneStats};
pub use zone::{AllocError, AllocFlags, HookError, Hooks, ItemStore, NoHooks};
pub use zone::{ZoneConfig, ZoneError, ZoneFlags, ZoneInUse};

// What the extras are built on, besides that.
pub(crate) use bucket::{Bucket, SlotAt, pinned, pop, push, slot_offset};
#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
pub(crate) use heap::allocator;
pub(crate) use heap::{Backing, Borrower, Core, is_shortage, until_served, wait};
pub(crate) use region::{padded, widened};
pub(crate) use report::{Bytes, Canvas, Part, Subject};
pub(crate) use zone::{AsStore, NamedZone, Plugged, Record};
#[cfg(feature = "capi")]
pub(crate) use {
    arena::Arena,
    heap::block_len,
    zone::{HANDFUL, LimitWatcher, Watcher},
};
