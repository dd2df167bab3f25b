//! Deferred reuse, which UMA calls safe memory reclamation: readers take no lock, and a freed item
//! waits until all who might see it have left.
//!
//! [`clock`] tells when those readers have left, and [`limbo`] keeps the items until then. The
//! other modules are the safe interface over these two.

mod boxed;
mod cell;
pub(crate) mod clock;
pub(crate) mod limbo;
mod zone;

pub use boxed::SmrBox;
pub use cell::SmrCell;
pub use zone::{SmrGuard, SmrZone};

use crate::core::is_shortage;
use crate::core::{AllocError, AllocFlags};

/// Whether a request with `flags` that met `error` should free the retired items whose readers have
/// left, and try again. `NO_RECLAIM` forbids it, because freeing them runs destructors, which may
/// take any time.
#[inline]
pub(crate) fn should_collect(error: AllocError, flags: AllocFlags) -> bool {
    is_shortage(error) && !flags.contains(AllocFlags::NO_RECLAIM)
}

/// An item of an [`SmrZone`]. No reference to a whole one is made, as its link is written while
/// readers have its value.
#[repr(C)]
struct Item<T> {
    /// Unused until the item is retired, so that retiring needs no memory.
    link: limbo::Link,
    /// The value.
    value: T,
}

/// The value of `item`.
#[inline]
fn value_of<T>(item: *mut Item<T>) -> *mut T {
    let offset = core::mem::offset_of!(Item<T>, value);
    item.wrapping_byte_add(offset).cast()
}

/// The item of `value`.
#[inline]
fn item_of<T>(value: *mut T) -> *mut Item<T> {
    let offset = core::mem::offset_of!(Item<T>, value);
    value.wrapping_byte_sub(offset).cast()
}
