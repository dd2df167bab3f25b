//! Deferred reuse, which UMA calls safe memory reclamation: readers take no lock, and a freed item
//! waits until all who might see it have left.
//!
//! [`clock`] tells when those readers have left, [`limbo`] keeps the items until then, and
//! [`writer`] moves them on. Those three serve C too. [`zone`] is the safe interface.

pub(crate) mod clock;
pub(crate) mod limbo;
pub(crate) mod writer;
mod zone;

pub use zone::{SmrBox, SmrCell, SmrGuard, SmrZone};
