//! Deferred reuse, which UMA calls safe memory reclamation: readers take no lock, and a freed item
//! waits until all who might see it have left.
//!
//! [`clock`] tells when those readers have left, [`limbo`] keeps the items until then, and
//! [`writer`] moves them on. Those three serve C too. The other modules are the safe interface.

mod boxed;
mod cell;
pub(crate) mod clock;
pub(crate) mod limbo;
pub(crate) mod writer;
mod zone;

pub use boxed::SmrBox;
pub use cell::SmrCell;
pub use zone::{SmrGuard, SmrZone};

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
