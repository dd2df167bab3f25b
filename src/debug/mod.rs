//! Leak hunting and failure injection: the types of `HeapOn::live_items` and
//! `HeapOn::inject_failures`.

// The `debug` feature: red zones, poison, a quarantine, and a ledger of live items.
//
// Every block and item is framed: `entry, red zone, item, red zone`. The entries form one index
// by address, which alone says what is live, so a free never trusts the pointer that it is given.
// A cache zone's items are not ours to frame, so their entries are blocks of their own.
//
// The layers below see only whole frames. The heap wraps each request in this layer's work behind
// `if debug::ON`, which compiles to nothing without the feature.

#![cfg_attr(
    not(feature = "debug"),
    allow(dead_code, reason = "only the feature exports it")
)]

mod entry;
mod failures;
mod frame;
mod index;
mod ledger;
mod life;
mod live;
mod quarantine;

pub(crate) use entry::{ENTRY_SIZE, Facts, Home, State};
#[cfg(feature = "debug")]
pub use failures::Failures;
pub(crate) use frame::Frame;
pub(crate) use ledger::{Clerk, Ledger};
pub(crate) use life::{class_life, framed, stride};
#[cfg(feature = "debug")]
pub use live::{LiveItem, LiveItems, LiveZone, Moment};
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
    /// The value. Only code behind [`ON`] asks.
    fn get(&self) -> &T {
        &self.0.as_slice()[0]
    }
}
