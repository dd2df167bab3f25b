//! Leak hunting and failure injection: the types of `HeapOn::live_items` and
//! `HeapOn::inject_failures`.

// The `debug` feature: red zones, poison, a quarantine, and a ledger of live items.
//
// Each live block or item has an *entry*. The entries form one index by address, the *ledger*. Only
// the ledger says what is live, so a free never trusts the pointer that it is given.
//
// Most items are *framed*: `entry, red zone, item, red zone`. Two kinds have their entry *apart*,
// in a small block of the heap's metadata:
//
// - A page-aligned item, whose frame would otherwise take three pages for one. Its frame is only
//   the item, and a red zone in whatever is left of its last page.
// - A cache zone's item, which is not the heap's memory and has no frame at all.
//
// The core sees only whole frames. It wraps each request in the work of `blocks.rs` or `items.rs`
// behind `if debug::ON`, which compiles to nothing without the feature.

#![cfg_attr(
    not(feature = "debug"),
    allow(dead_code, reason = "only the feature exports it")
)]

mod blocks;
mod caller;
mod entry;
mod failures;
mod frame;
#[cfg(feature = "debug")]
mod heap;
mod index;
mod items;
mod ledger;
mod life;
mod live;
mod quarantine;
mod spares;

#[cfg(feature = "debug")]
pub use caller::Caller;
#[cfg(not(feature = "debug"))]
pub(crate) use caller::Caller;
pub(crate) use caller::Site;
pub(crate) use entry::{ENTRY_LAYOUT, ENTRY_SIZE, Facts, Home, State};
#[cfg(feature = "debug")]
pub use failures::Failures;
pub(crate) use frame::{Frame, unlinked};
pub(crate) use ledger::{Clerk, Discharged, Ledger};
pub(crate) use life::{class_life, framed, stride};
#[cfg(feature = "debug")]
pub use live::{LiveCaller, LiveItem, LiveItems, LiveZone, Moment};
pub(crate) use quarantine::Queue;

/// Whether the feature is on.
pub(crate) const ON: bool = cfg!(feature = "debug");

/// Bytes that a frame adds to a block aligned to 8 or less.
pub(crate) const FRAME_OVERHEAD: usize = if ON {
    frame::Frame::new(0, 8, 8).len
} else {
    0
};

/// A `T` with the feature, and nothing without.
pub(crate) struct IfOn<T>([T; ON as usize]);

impl<T> IfOn<T> {
    /// The value. It panics without the feature, so every call is behind [`ON`].
    fn get(&self) -> &T {
        &self.0.as_slice()[0]
    }
}
