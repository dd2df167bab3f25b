//! [`ZoneWeak`]: the weak pointer.

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::num::NonZeroUsize;
use core::ptr::{self, NonNull};

use super::{Held, Item, ZoneArc, item_of};
use crate::core::HeapRef;
use crate::extras::object::{Zone, uma_zfree};

/// The address in a weak pointer to nothing. It is odd, so no item or value has it: an item is
/// aligned to a word, and its value starts a whole number of words into it.
const NOWHERE: NonZeroUsize = NonZeroUsize::MAX;

/// A pointer that keeps an item of an [`ArcZone`](super::ArcZone) in use, but not its value alive.
/// It works like `Weak`.
pub struct ZoneWeak<'z, T: ?Sized, H: HeapRef> {
    /// Invariant: [`NOWHERE`], or an item of an `ArcZone<_, H>` that is borrowed for `'z`, on which
    /// this pointer owns one weak count.
    item: NonNull<Item<T>>,
    /// It borrows the zone.
    zone: PhantomData<&'z Zone<H>>,
}

// SAFETY: the value can be reached only by upgrading to a `ZoneArc`, which is `Send` under the same
// bounds. A zone takes frees from any CPU.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Send for ZoneWeak<'_, T, H> {}
// SAFETY: a thread with a reference can only clone or upgrade the pointer, and both results are
// `Send` under these bounds.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Sync for ZoneWeak<'_, T, H> {}

impl<'z, T: ?Sized, H: HeapRef> ZoneWeak<'z, T, H> {
    /// The owner of a weak count.
    ///
    /// # Safety
    ///
    /// `item` is [`NOWHERE`], or an item of an `ArcZone<_, H>` that is borrowed for `'z`, on which
    /// the caller gives up one weak count.
    #[inline]
    pub(super) const unsafe fn over(item: NonNull<Item<T>>) -> Self {
        Self {
            item,
            zone: PhantomData,
        }
    }

    /// The item's header, if there is an item.
    #[inline]
    fn held(&self) -> Option<Held<'_, H>> {
        // SAFETY: unless `item` is `NOWHERE`, its invariant says that this pointer holds a count.
        // The result borrows the pointer.
        (self.item.addr() != NOWHERE).then(|| unsafe { Held::of(self.item) })
    }

    /// A strong pointer, unless the value has been dropped or is still being built.
    #[inline]
    pub fn upgrade(&self) -> Option<ZoneArc<'z, T, H>> {
        let held = self.held()?;
        match held.counts.upgrade::<H::Platform>() {
            // SAFETY: `upgrade` just added the strong count, and by the invariant of `item` the
            // zone is borrowed for `'z`.
            Ok(true) => Some(unsafe { ZoneArc::new(self.item) }),
            Ok(false) => None,
            Err(_) => held.overflow(),
        }
    }

    /// How many strong pointers there are just now.
    #[inline]
    pub fn strong_count(&self) -> usize {
        self.held().map_or(0, |held| held.counts.strong())
    }

    /// Whether both point to one item, or both to none.
    #[inline]
    pub fn ptr_eq(&self, other: &Self) -> bool {
        ptr::addr_eq(self.item.as_ptr(), other.item.as_ptr())
    }
}

impl<T, H: HeapRef> ZoneWeak<'_, T, H> {
    /// A pointer to nothing, which never upgrades.
    #[must_use]
    pub const fn new() -> Self {
        // SAFETY: the address is `NOWHERE`, which is not null.
        unsafe {
            Self::over(NonNull::new_unchecked(ptr::without_provenance_mut(
                NOWHERE.get(),
            )))
        }
    }

    /// The address at which the value is or was. For a pointer to nothing it is one that no value has.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        if self.item.addr() == NOWHERE {
            return self.item.as_ptr().cast();
        }
        // SAFETY: by the invariant of `item` it is allocated. The value may be gone, but only its
        // address is taken.
        unsafe { &raw const (*self.item.as_ptr()).value }
    }

    /// Gives up the pointer, but keeps its count. [`ZoneWeak::from_raw`] takes it back.
    #[inline]
    #[must_use = "losing the pointer leaks the item"]
    pub fn into_raw(self) -> *const T {
        ManuallyDrop::new(self).as_ptr()
    }

    /// Takes back what [`ZoneWeak::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from `into_raw` on a pointer with this `T` and `H`, and is taken back only
    /// once. Its zone has not moved, and is neither moved nor dropped during `'z`.
    #[inline]
    pub unsafe fn from_raw(value: *const T) -> Self {
        if value.addr() == NOWHERE.get() {
            return Self::new();
        }
        // SAFETY: the caller promises that `value` is from `into_raw`, so it points into an item
        // and carries a weak count, and that the zone stays in place for `'z`.
        unsafe { Self::over(item_of(value, align_of::<T>())) }
    }
}

impl<T, H: HeapRef> Default for ZoneWeak<'_, T, H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: ?Sized, H: HeapRef> Clone for ZoneWeak<'_, T, H> {
    #[inline]
    fn clone(&self) -> Self {
        if let Some(held) = self.held()
            && held.counts.add_weak::<H::Platform>().is_err()
        {
            held.overflow();
        }
        // SAFETY: if there is an item, the weak count was just added.
        unsafe { Self::over(self.item) }
    }
}

impl<T: ?Sized, H: HeapRef> Drop for ZoneWeak<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        if let Some(held) = self.held()
            && held.counts.remove_weak::<H::Platform>()
        {
            // SAFETY: that was the last count, so nothing else leads to the item. It came from the
            // zone in its header, and an `ArcZone`'s items keep no state.
            unsafe { uma_zfree(held.zone, self.item.cast()) }
        }
    }
}

impl<T: ?Sized, H: HeapRef> fmt::Debug for ZoneWeak<'_, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(ZoneWeak)")
    }
}
