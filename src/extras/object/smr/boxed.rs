//! [`SmrBox`]: a value that no reader can see yet.

use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{Item, SmrZone, item_of, value_of};
use crate::core::HeapRef;
use crate::extras::object::Zone;
use crate::extras::object::boxed::OwnedItem;

/// A value in an [`SmrZone`] that has not been published, so its owner may change it. Dropping it
/// frees it at once.
pub struct SmrBox<'z, T, H: HeapRef, const CPUS: usize = 32> {
    /// Invariant: the valid value of a live item of `zone`. This box owns both, and no reader has
    /// the value.
    value: NonNull<T>,
    /// The zone. Its type is invariant in `T` and has a `Drop`, so the borrow checker keeps
    /// whatever `T` borrows alive for as long as the zone.
    pub(super) zone: &'z SmrZone<T, H, CPUS>,
}

// SAFETY: the box owns its value, which is `Send`, and `SmrZone` is `Sync` for such a `T`.
unsafe impl<T: Send, H: HeapRef, const CPUS: usize> Send for SmrBox<'_, T, H, CPUS> {}
// SAFETY: a shared box gives only a shared value.
unsafe impl<T: Sync, H: HeapRef, const CPUS: usize> Sync for SmrBox<'_, T, H, CPUS> {}

impl<'z, T, H: HeapRef, const CPUS: usize> SmrBox<'z, T, H, CPUS> {
    /// Gives up the value, to be linked into a structure of your own. [`SmrZone::retire`] or
    /// [`SmrBox::from_raw`] takes it back.
    #[inline]
    #[must_use = "losing the pointer leaks the item"]
    pub fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).value.as_ptr()
    }

    /// Takes back what [`SmrBox::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from a box of `zone` and is valid. Nothing else uses it again, not even a
    /// reader.
    #[inline]
    pub unsafe fn from_raw(value: *mut T, zone: &'z SmrZone<T, H, CPUS>) -> Self {
        // SAFETY: the caller promises that `value` came from a box, so it is not null.
        let value = unsafe { NonNull::new_unchecked(value) };
        Self { value, zone }
    }
}

/// Drops the value of `item`, and frees the item even if that panics.
///
/// # Safety
///
/// It is a live item of `zone`, which is an [`SmrZone`]'s, and has a valid value. Neither is used again.
#[inline]
pub(super) unsafe fn drop_item<T, H: HeapRef>(zone: &Zone<H>, item: NonNull<Item<T>>) {
    // SAFETY: the caller gives up both. The item is from a `TypedZone`, which keeps no state.
    unsafe {
        let _item = OwnedItem::new(item.cast(), zone);
        value_of(item.as_ptr()).drop_in_place();
    }
}

impl<T, H: HeapRef, const CPUS: usize> Drop for SmrBox<'_, T, H, CPUS> {
    #[inline]
    fn drop(&mut self) {
        let item = item_of(self.value.as_ptr());
        // SAFETY: by the invariant of `value` the box owns the value and its item, and this is the
        // last use of both.
        unsafe { drop_item(&self.zone.items.zone, NonNull::new_unchecked(item)) }
    }
}

impl<T, H: HeapRef, const CPUS: usize> Deref for SmrBox<'_, T, H, CPUS> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by the invariant of `value` it is valid and this box owns it. The result borrows
        // the box.
        unsafe { self.value.as_ref() }
    }
}

impl<T, H: HeapRef, const CPUS: usize> DerefMut for SmrBox<'_, T, H, CPUS> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: by the invariant of `value` it is valid and this box owns it. The result borrows
        // the box mutably.
        unsafe { self.value.as_mut() }
    }
}

impl<T: fmt::Debug, H: HeapRef, const CPUS: usize> fmt::Debug for SmrBox<'_, T, H, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
