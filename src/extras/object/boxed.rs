//! [`ZoneBox`]: the owning pointer of a typed zone.

use core::fmt;
use core::iter::FusedIterator;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Context, Poll};

use super::TypedZone;
use super::forward::forward_to_value;
use super::{Zone, uma_zfree};
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef};

/// A value in a [`TypedZone`]. Dropping it, on any CPU, drops the value and frees the item.
///
/// It is two words, and works like `Box`. Its functions are called as `ZoneBox::leak(this)`, so
/// that they hide no method of the value.
pub struct ZoneBox<'z, T, H: HeapRef> {
    /// Invariant: a live item of `zone` with a valid value in it, both owned by this box.
    value: NonNull<T>,
    /// The zone. Invariant: its items fit `T`, and keep no state while they are free.
    zone: &'z Zone<H>,
    /// Dropping the box drops a `T`.
    owns: PhantomData<T>,
}

impl<'z, T, H: HeapRef> ZoneBox<'z, T, H> {
    /// The owner of `value`.
    ///
    /// # Safety
    ///
    /// `value` is a live item of `zone` with a valid `T` in it, and the caller gives up both. The
    /// zone's items fit `T` and keep no state.
    #[inline]
    unsafe fn new(value: NonNull<T>, zone: &'z Zone<H>) -> Self {
        Self {
            value,
            zone,
            owns: PhantomData,
        }
    }

    /// Gives up the value without dropping it. [`ZoneBox::from_raw`] takes it back.
    #[inline]
    #[must_use = "losing the pointer leaks the item"]
    pub fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).value.as_ptr()
    }

    /// Takes back what [`ZoneBox::into_raw`] or [`ZoneBox::leak`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from a box of `zone`, holds a valid `T`, and is not otherwise used again.
    #[inline]
    pub unsafe fn from_raw(value: *mut T, zone: &'z TypedZone<T, H>) -> Self {
        // SAFETY: the caller promises that `value` came from a box of `zone`, so it is a live item
        // and not null, and that it holds a valid `T` that nothing else uses.
        unsafe { Self::new(NonNull::new_unchecked(value), &zone.zone) }
    }

    /// Gives up the value for as long as the zone is borrowed: for ever, if it is a `static`.
    #[inline]
    pub fn leak(this: Self) -> &'z mut T {
        // SAFETY: the box owned the value, by the invariant of `value`, and is consumed. The item
        // is never freed, and the zone's memory lasts for `'z`.
        unsafe { &mut *Self::into_raw(this) }
    }

    /// Moves the value out, and frees the item.
    #[inline]
    pub fn into_inner(this: Self) -> T {
        let this = ManuallyDrop::new(this);
        // SAFETY: the box owns a valid value, by the invariant of `value`, and is never dropped. So
        // the value is read once, and `_item` frees the item once, after the read.
        unsafe {
            let _item = this.item();
            this.value.read()
        }
    }

    /// Pins the value where it is.
    ///
    /// The heap must be `'static`, because `Pin` requires that the memory of a forgotten value is
    /// never reused. The zone need not be: it never frees or reuses an item that is in use, even
    /// when it is dropped.
    #[inline]
    pub fn into_pin(this: Self) -> Pin<Self>
    where
        H: 'static,
    {
        // SAFETY: the value does not move with the box, and its item is freed only after its drop.
        unsafe { Pin::new_unchecked(this) }
    }

    /// A clone of the value, in the same zone. There is no `Clone`, because this can fail.
    ///
    /// # Errors
    ///
    /// Names the cause: no memory, or the zone's limit.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_clone(this: &Self) -> Result<Self, AllocError>
    where
        T: Clone,
    {
        // SAFETY: by the invariant of `zone`, its items fit `T` and keep no state.
        let place = unsafe { ZoneBox::vacant(this.zone, AllocFlags::empty(), Site::here()) }?;
        Ok(ZoneBox::write(place, T::clone(this)))
    }

    /// A guard that frees the item when it is dropped, without dropping the value.
    ///
    /// # Safety
    ///
    /// This box does not free the item itself, and does not use it once the guard is dropped.
    #[inline]
    unsafe fn item(&self) -> OwnedItem<'z, H> {
        // SAFETY: by the fields' invariants this is a live item of a zone that keeps no state, and
        // the caller promises that the box gives it up.
        unsafe { OwnedItem::new(self.value.cast(), self.zone) }
    }
}

impl<'z, T, H: HeapRef> ZoneBox<'z, MaybeUninit<T>, H> {
    /// Allocates an item of `zone`.
    ///
    /// # Safety
    ///
    /// The zone's items fit `T`, and keep no state while they are free.
    #[inline]
    pub(super) unsafe fn vacant(
        zone: &'z Zone<H>,
        flags: AllocFlags,
        site: Site,
    ) -> Result<Self, AllocError> {
        // SAFETY: all hooks accept a null argument.
        let item = unsafe { zone.alloc_at(core::ptr::null_mut(), flags, site) }?;
        // SAFETY: the item was just allocated from `zone`, whose items the caller promises fit `T`
        // and keep no state. Any bytes are a valid `MaybeUninit<T>`.
        Ok(unsafe { Self::new(item.cast(), zone) })
    }

    /// Puts `value` in the item.
    #[inline]
    pub fn write(mut this: Self, value: T) -> ZoneBox<'z, T, H> {
        MaybeUninit::write(&mut this, value);
        // SAFETY: the line above wrote a valid `T` to the item.
        unsafe { Self::assume_init(this) }
    }

    /// Takes the item's bytes to be a value.
    ///
    /// # Safety
    ///
    /// They are a valid `T`.
    #[inline]
    pub unsafe fn assume_init(this: Self) -> ZoneBox<'z, T, H> {
        let this = ManuallyDrop::new(this);
        // SAFETY: the caller promises that the item holds a valid `T`. The old box owned the item
        // and is never dropped, so the new one is its only owner.
        unsafe { ZoneBox::new(this.value.cast(), this.zone) }
    }
}

/// A guard that frees an item of a zone when it is dropped. It does not drop what is in the item.
pub(super) struct OwnedItem<'z, H: HeapRef>(NonNull<u8>, &'z Zone<H>);

impl<'z, H: HeapRef> OwnedItem<'z, H> {
    /// The guard of `item`.
    ///
    /// # Safety
    ///
    /// `item` is a live item of `zone`, whose items keep no state. Nothing else frees it, or uses
    /// it once the guard is dropped.
    #[inline]
    pub(super) unsafe fn new(item: NonNull<u8>, zone: &'z Zone<H>) -> Self {
        Self(item, zone)
    }
}

impl<H: HeapRef> Drop for OwnedItem<'_, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the caller of `new` gave up a live item of this zone, whose items keep no state.
        unsafe { uma_zfree(self.1, self.0) };
    }
}

impl<T, H: HeapRef> Drop for ZoneBox<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the box owns a valid value and its item, by the invariant of `value`, and this is
        // the last use of both. `_item` frees the item even if the value's drop panics.
        unsafe {
            let _item = self.item();
            self.value.drop_in_place();
        }
    }
}

forward_to_value!(ZoneBox, Sized);

impl<'z, T, H: HeapRef + 'static> From<ZoneBox<'z, T, H>> for Pin<ZoneBox<'z, T, H>> {
    fn from(boxed: ZoneBox<'z, T, H>) -> Self {
        ZoneBox::into_pin(boxed)
    }
}

impl<T: core::error::Error, H: HeapRef> core::error::Error for ZoneBox<'_, T, H> {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        T::source(self)
    }
}

impl<T: Future + Unpin, H: HeapRef> Future for ZoneBox<'_, T, H> {
    type Output = T::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T::Output> {
        T::poll(Pin::new(&mut **self), context)
    }
}

impl<T: Iterator, H: HeapRef> Iterator for ZoneBox<'_, T, H> {
    type Item = T::Item;

    fn next(&mut self) -> Option<T::Item> {
        T::next(self)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        T::size_hint(self)
    }
}

impl<T: DoubleEndedIterator, H: HeapRef> DoubleEndedIterator for ZoneBox<'_, T, H> {
    fn next_back(&mut self) -> Option<T::Item> {
        T::next_back(self)
    }
}

impl<T: ExactSizeIterator, H: HeapRef> ExactSizeIterator for ZoneBox<'_, T, H> {}

impl<T: FusedIterator, H: HeapRef> FusedIterator for ZoneBox<'_, T, H> {}
