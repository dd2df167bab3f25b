//! [`TypedZone`], a zone of values of one type, and its owning pointer [`ZoneBox`].

use core::fmt;
use core::iter::FusedIterator;
use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Context, Poll};

use super::init::Init;
use super::macros::{alloc_methods, debug_zone, owning_pointer, release_methods, zone_methods};
use super::raw::{Zone, uma_zalloc, uma_zfree};
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks};

/// A named cache of memory for values of `T`, in the heap `H`, handed out as [`ZoneBox`]es.
///
/// The zone holds no values, so it is `Send` and `Sync` whatever `T` is. A zero-sized value takes
/// the smallest item, and counts towards the limit like any other.
pub struct TypedZone<T, H: HeapRef> {
    /// Invariant: its items fit `T`, and keep no state while they are free.
    pub(crate) zone: Zone<H>,
    values: PhantomData<fn() -> T>,
}

impl<T, H: HeapRef> TypedZone<T, H> {
    zone_methods!(T, NoHooks);
    release_methods!();
    alloc_methods!(ZoneBox<'_, T, H>);

    /// Moves `value` into the zone, and pins it; see [`ZoneBox::into_pin`].
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn pin(&self, value: T) -> Result<Pin<ZoneBox<'_, T, H>>, Rejected<T>>
    where
        H: 'static,
    {
        self.alloc(value).map(ZoneBox::into_pin)
    }

    const fn over(zone: Zone<H>) -> Self {
        Self {
            zone,
            values: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn take(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        self.zone.alloc_from(flags, site)
    }

    /// # Safety
    ///
    /// `item` is from [`take`](Self::take) on this zone, and the caller gives it up.
    #[inline]
    pub(crate) unsafe fn fill(&self, item: NonNull<u8>, init: impl Init<T>) -> ZoneBox<'_, T, H> {
        // SAFETY: the caller gives up an item of `zone`, which by its invariant fits `T` and keeps no
        // state.
        unsafe { ZoneBox::build(&self.zone, item, init) }
    }
}

debug_zone!([T, H: HeapRef] TypedZone<T, H>);

/// A value for which a zone had no item. `?` turns it into its [`AllocError`].
pub struct Rejected<T> {
    pub(crate) value: T,
    pub(crate) error: AllocError,
}

impl<T> Rejected<T> {
    /// Why there was no item.
    pub fn error(&self) -> AllocError {
        self.error
    }

    /// The value, untouched.
    pub fn into_value(self) -> T {
        self.value
    }
}

impl<T> From<Rejected<T>> for AllocError {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rejected").field(&self.error).finish()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> core::error::Error for Rejected<T> {}

/// Frees an item when it is dropped, even by a panic. It does not drop what is in the item.
pub(super) struct FreeOnDrop<'z, H: HeapRef>(&'z Zone<H>, NonNull<u8>);

impl<'z, H: HeapRef> FreeOnDrop<'z, H> {
    /// # Safety
    ///
    /// `item` is a live item of `zone`, whose items keep no state. Nothing else frees it, or uses it
    /// once the result is dropped.
    pub(super) unsafe fn new(zone: &'z Zone<H>, item: NonNull<u8>) -> Self {
        Self(zone, item)
    }
}

impl<H: HeapRef> Drop for FreeOnDrop<'_, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the caller of `new` gave up a live item of this zone, whose items keep no state.
        unsafe { uma_zfree(self.0, self.1) };
    }
}

/// A value in a [`TypedZone`]. Dropping it, on any CPU, drops the value and frees the item.
///
/// It is two words, and works like `Box`. Its functions are called as `ZoneBox::leak(this)`, so
/// that they hide no method of the value.
pub struct ZoneBox<'z, T, H: HeapRef> {
    /// Invariant: a live item of `zone` with a valid value in it, both owned by this box.
    value: NonNull<T>,
    /// Invariant: its items fit `T`, and keep no state while they are free.
    zone: &'z Zone<H>,
    owns: PhantomData<T>,
}

impl<'z, T, H: HeapRef> ZoneBox<'z, T, H> {
    /// Builds a value in `item`, which is freed if that panics.
    ///
    /// # Safety
    ///
    /// The caller gives up `item`, a live item of `zone`. That zone's items fit `T` and keep no state.
    #[inline]
    unsafe fn build(zone: &'z Zone<H>, item: NonNull<u8>, init: impl Init<T>) -> Self {
        // SAFETY: the item is ours, and is viewed as a `MaybeUninit<T>`, which needs no value.
        unsafe {
            let unbuilt = FreeOnDrop::new(zone, item);
            init.init(item.cast().as_mut());
            mem::forget(unbuilt);
        }
        // INVARIANT: `Init` promises that the item now holds a valid `T`.
        Self {
            value: item.cast(),
            zone,
            owns: PhantomData,
        }
    }

    /// Takes back what [`ZoneBox::into_raw`] or [`ZoneBox::leak`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from a box of `zone`, holds a valid `T`, and is not otherwise used again.
    pub unsafe fn from_raw(value: *mut T, zone: &'z TypedZone<T, H>) -> Self {
        // SAFETY: the caller promises that `value` came from a box, so it is not null.
        let (value, zone) = (unsafe { NonNull::new_unchecked(value) }, &zone.zone);
        Self {
            value,
            zone,
            owns: PhantomData,
        }
    }

    /// Gives up the value for as long as the zone is borrowed: for ever, if it is a `static`.
    pub fn leak(this: Self) -> &'z mut T {
        // SAFETY: the box owned the value, and is consumed. The item is never freed, and the zone's
        // memory lasts for `'z`.
        unsafe { &mut *Self::into_raw(this) }
    }

    /// Moves the value out, and frees the item.
    pub fn into_inner(this: Self) -> T {
        let this = ManuallyDrop::new(this);
        // SAFETY: the box owns a valid value and its item, and is never dropped. So the value is read
        // once, and the item is freed once, after that.
        unsafe {
            let _item = FreeOnDrop::new(this.zone, this.value.cast());
            this.value.read()
        }
    }

    /// Pins the value where it is.
    ///
    /// The heap must be `'static`, because `Pin` requires that the memory of a forgotten value is
    /// never reused. The zone need not be: it never frees or reuses an item that is in use, even
    /// when it is dropped.
    pub fn into_pin(this: Self) -> Pin<Self>
    where
        H: 'static,
    {
        // SAFETY: the value does not move with the box, and its item is freed only after its drop.
        unsafe { Pin::new_unchecked(this) }
    }

    /// A clone of the value, in the same zone. There is no `Clone`, because this can fail.
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_clone(this: &Self) -> Result<Self, AllocError>
    where
        T: Clone,
    {
        let item = uma_zalloc(this.zone, AllocFlags::empty())?;
        // SAFETY: the closure writes a valid `T`. The item is fresh from `zone`, whose invariant is
        // what `build` asks for.
        unsafe {
            let clone = super::init::from_fn(|place| _ = place.write(T::clone(this)));
            Ok(Self::build(this.zone, item, clone))
        }
    }
}

impl<T, H: HeapRef> Drop for ZoneBox<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the box owns a valid value and its item, and this is the last use of both.
        unsafe {
            let _item = FreeOnDrop::new(self.zone, self.value.cast());
            self.value.drop_in_place();
        }
    }
}

owning_pointer!([T, H: HeapRef] ZoneBox<'_, T, H>);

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
