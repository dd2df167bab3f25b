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
// This layer allocates nothing. Zones poison frames as they import them, and `heap/checked.rs` wraps
// each request. Every call is behind `if debug::ON`, which compiles to nothing without the feature.

#![cfg_attr(
    not(feature = "debug"),
    allow(dead_code, unused_imports, reason = "only the feature exports it")
)]

mod caller;
mod entry;
mod failures;
mod frame;
mod ledger;
mod live;

pub use caller::Caller;
pub(crate) use caller::Site;
pub(crate) use entry::{Account, ENTRY, QUARANTINE, Queue};
pub use failures::Failures;
pub(crate) use frame::{Frame, unlinked};
pub(crate) use ledger::{Checker, Ledger};
pub use live::{LiveCaller, LiveItem, LiveItems, LiveZone, Moment};

/// Whether the feature is on.
pub(crate) const ON: bool = cfg!(feature = "debug");

/// Bytes that a frame adds to a block aligned to 8 or less.
pub(crate) const FRAME_OVERHEAD: usize = if ON { Frame::new(0, 8, 8).len } else { 0 };

/// A `T` with the feature, and nothing without. Without it, a dereference panics.
pub(crate) struct IfOn<T>([T; ON as usize]);

impl<T> IfOn<T> {
    /// Calls `make` only with the feature.
    pub(crate) fn with(make: impl Fn() -> T) -> Self {
        Self(core::array::from_fn(|_| make()))
    }
}

impl<T> core::ops::Deref for IfOn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.as_slice()[0]
    }
}
