//! The `debug` feature: red zones, poison, a quarantine, and a ledger of live items.
//!
//! Every block and item is framed: `entry, red zone, item, red zone`. The entries form one index
//! by address, which alone says what is live, so a free never trusts the pointer that it is given.
//! A cache zone's items are not ours to frame, so their entries are blocks of their own.
//!
//! The layers below see only whole frames. The way in is always `if debug::ON`, which compiles to
//! nothing without the feature. The ledger's lock comes before a depot's.

#![cfg_attr(
    not(feature = "debug"),
    allow(dead_code, reason = "only the feature exports it")
)]

mod blocks;
mod entry;
pub(crate) mod failures;
mod frame;
mod index;
mod items;
mod ledger;
mod life;
pub(crate) mod live;
mod quarantine;

pub(super) use ledger::Ledger;
pub(super) use life::{class_life, framed};
pub(super) use quarantine::Quarantine;

/// Whether the feature is on.
pub(crate) const ON: bool = cfg!(feature = "debug");

/// Bytes that a frame adds to a block aligned to 8 or less.
pub(crate) const FRAME_OVERHEAD: usize = if ON {
    frame::Frame::new(0, 8, 8).len
} else {
    0
};

/// A `T` with the feature, and nothing without.
pub(super) struct IfOn<T>([T; ON as usize]);

impl<T> IfOn<T> {
    /// The value. Only code behind [`ON`] asks.
    fn get(&self) -> &T {
        &self.0.as_slice()[0]
    }
}
