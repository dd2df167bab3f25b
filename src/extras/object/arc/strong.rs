//! [`ZoneArc`]: the strong pointer.

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::pin::Pin;
use core::ptr::{self, NonNull};

use super::{Held, Item, ZoneWeak, item_of};
use crate::core::HeapRef;
use crate::extras::object::Zone;
use crate::extras::object::forward::forward_to_shared;

/// A shared value in an [`ArcZone`](super::ArcZone). Dropping the last one, on any CPU, drops the
/// value; the item is freed once no [`ZoneWeak`] is left either.
///
/// It is one word, and works like `Arc`. [`unsize!`](crate::unsize) turns it into a pointer to a
/// `dyn Trait` or a slice, which is two words. None of its operations waits, so interrupt handlers
/// may use it wherever they may use the heap.
pub struct ZoneArc<'z, T: ?Sized, H: HeapRef> {
    /// Invariant: an item of an `ArcZone<_, H>` that is borrowed for `'z`. This pointer owns one
    /// strong count on it, so the value is valid.
    pub(super) item: NonNull<Item<T>>,
    /// It borrows the zone, and may drop a `T`.
    owns: PhantomData<(&'z Zone<H>, T)>,
}

// SAFETY: the thread that gets the pointer shares the value with other holders, which needs
// `T: Sync`, and may drop it, which needs `T: Send`. A zone takes frees from any CPU.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Send for ZoneArc<'_, T, H> {}
// SAFETY: a thread with a reference can clone the pointer, so this needs the same bounds as `Send`,
// and no more.
unsafe impl<T: ?Sized + Send + Sync, H: HeapRef> Sync for ZoneArc<'_, T, H> {}

// Moving the pointer does not move the value.
impl<T: ?Sized, H: HeapRef> Unpin for ZoneArc<'_, T, H> {}

impl<'z, T: ?Sized, H: HeapRef> ZoneArc<'z, T, H> {
    /// The owner of a strong count.
    ///
    /// # Safety
    ///
    /// `item` is an item of an `ArcZone<_, H>` that is borrowed for `'z`, and the caller gives up
    /// one strong count on it.
    #[inline]
    pub(super) unsafe fn new(item: NonNull<Item<T>>) -> Self {
        Self {
            item,
            owns: PhantomData,
        }
    }

    /// The item's header.
    #[inline]
    fn held(&self) -> Held<'_, H> {
        // SAFETY: by the invariant of `item` this pointer holds a count, and the result borrows it.
        unsafe { Held::of(self.item) }
    }

    /// A weak pointer, which keeps the item allocated but does not keep the value alive.
    #[inline]
    #[must_use]
    pub fn downgrade(this: &Self) -> ZoneWeak<'z, T, H> {
        if this.held().counts.downgrade::<H::Platform>().is_err() {
            this.held().overflow();
        }
        // SAFETY: the weak count was just added, and by the invariant of `item` the zone is
        // borrowed for `'z`.
        unsafe { ZoneWeak::over(this.item) }
    }

    /// The value, if no other pointer, strong or weak, leads to it.
    #[inline]
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        let unique = this.held().counts.is_unique::<H::Platform>();
        // SAFETY: `is_unique` found no other pointer, and none can be made while this one is
        // borrowed mutably.
        unique.then(|| unsafe { &mut *Self::as_ptr(this).cast_mut() })
    }

    /// Pins the value where it is. The heap must live for ever, as for
    /// [`ZoneBox::into_pin`](crate::ZoneBox::into_pin).
    ///
    /// # Errors
    ///
    /// Hands the pointer back if there is another, strong or weak, which could move the value.
    #[inline]
    pub fn try_into_pin(mut this: Self) -> Result<Pin<Self>, Self>
    where
        H: 'static,
    {
        if Self::get_mut(&mut this).is_none() {
            return Err(this);
        }
        // SAFETY: there is no other pointer, and every later one is a clone of the pinned one. The
        // item is freed only after the value's drop, and the heap is `'static`.
        Ok(unsafe { Pin::new_unchecked(this) })
    }

    /// How many strong pointers there are just now.
    #[inline]
    pub fn strong_count(this: &Self) -> usize {
        this.held().counts.strong()
    }

    /// How many weak pointers there are just now.
    #[inline]
    pub fn weak_count(this: &Self) -> usize {
        this.held().counts.weak()
    }

    /// Whether both point to one item.
    #[inline]
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        ptr::addr_eq(this.item.as_ptr(), other.item.as_ptr())
    }

    /// The value's address.
    #[inline]
    pub fn as_ptr(this: &Self) -> *const T {
        // SAFETY: by the invariant of `item` it is allocated. No reference is made, so the result
        // keeps the whole item's provenance, which `from_raw` needs to reach the header.
        unsafe { &raw const (*this.item.as_ptr()).value }
    }

    /// Gives up the pointer, but keeps its count. [`ZoneArc::from_raw`] takes it back.
    #[inline]
    #[must_use = "losing the pointer leaks the item"]
    pub fn into_raw(this: Self) -> *const T {
        Self::as_ptr(&ManuallyDrop::new(this))
    }

    /// Takes back what [`ZoneArc::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from `into_raw` on a pointer with this `H`, has been changed by nothing but
    /// coercions, and is taken back only once. Its zone has not moved, and is neither moved nor
    /// dropped during `'z`.
    #[inline]
    pub unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: the caller promises that `value` is from `into_raw`, so it points into an item
        // and carries a strong count, which keeps the value valid. The caller also promises that
        // the zone stays in place for `'z`.
        unsafe { Self::new(item_of(value, align_of_val(&*value))) }
    }

    /// For [`unsize!`](crate::unsize): the same pointer, with its type changed by `coerce`.
    ///
    /// # Safety
    ///
    /// `coerce` returns its argument, by an implicit coercion.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn __unsize<U: ?Sized>(
        (this, coerce): (Self, impl FnOnce(*const T) -> *const U),
    ) -> ZoneArc<'z, U, H> {
        // SAFETY: the caller promises that `coerce` only coerces the result of `into_raw`, which is
        // taken back once, here. The zone stays borrowed for the same `'z`.
        unsafe { ZoneArc::from_raw(coerce(Self::into_raw(this))) }
    }

    /// For [`unsize!`](crate::unsize): gives a closure its type, outside any `unsafe` block.
    #[doc(hidden)]
    #[inline]
    pub fn __pair<U: ?Sized, F: FnOnce(*const T) -> *const U>(this: Self, coerce: F) -> (Self, F) {
        (this, coerce)
    }

    /// Drops the value, and the weak count that the strong pointers shared.
    ///
    /// # Safety
    ///
    /// The caller gave up the last strong count of `item`.
    #[inline(never)]
    unsafe fn drop_value(item: NonNull<Item<T>>) {
        // SAFETY: the caller gave up the last strong count, so it owns the value and the shared
        // weak count. `_shared` gives up that count even if the value's drop panics.
        unsafe {
            let _shared = ZoneWeak::<T, H>::over(item);
            (&raw mut (*item.as_ptr()).value).drop_in_place();
        }
    }
}

impl<T, H: HeapRef> ZoneArc<'_, T, H> {
    /// Moves the value out, if this is the only strong pointer.
    ///
    /// # Errors
    ///
    /// Otherwise hands the pointer back.
    #[inline]
    pub fn try_unwrap(this: Self) -> Result<T, Self> {
        if !this.held().counts.remove_last_strong::<H::Platform>() {
            return Err(this);
        }
        // SAFETY: `remove_last_strong` just gave up the last strong count, and `this` is never
        // dropped.
        Ok(unsafe { Self::take_value(ManuallyDrop::new(this).item) })
    }

    /// Drops the pointer, and returns the value if it was the last strong one. If every holder
    /// calls this, exactly one gets the value.
    #[inline]
    pub fn into_inner(this: Self) -> Option<T> {
        let this = ManuallyDrop::new(this);
        let last = this.held().counts.remove_strong::<H::Platform>();
        // SAFETY: this runs only if `remove_strong` gave up the last strong count, and `this` is
        // never dropped.
        last.then(|| unsafe { Self::take_value(this.item) })
    }

    /// Moves the value out, and gives up the weak count that the strong pointers shared.
    ///
    /// # Safety
    ///
    /// The caller gave up the last strong count of `item`.
    #[inline]
    unsafe fn take_value(item: NonNull<Item<T>>) -> T {
        // SAFETY: the caller gave up the last strong count, so it owns the value and the shared
        // weak count. `_shared` is dropped only after the value has been read.
        unsafe {
            let _shared = ZoneWeak::<T, H>::over(item);
            (&raw const (*item.as_ptr()).value).read()
        }
    }
}

impl<T: ?Sized, H: HeapRef> Clone for ZoneArc<'_, T, H> {
    #[inline]
    fn clone(&self) -> Self {
        if self.held().counts.add_strong::<H::Platform>().is_err() {
            self.held().overflow();
        }
        // SAFETY: the strong count was just added, and the clone borrows the zone for the same
        // `'z`.
        unsafe { Self::new(self.item) }
    }
}

impl<T: ?Sized, H: HeapRef> Drop for ZoneArc<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        if self.held().counts.remove_strong::<H::Platform>() {
            // SAFETY: `remove_strong` just gave up the last strong count.
            unsafe { Self::drop_value(self.item) }
        }
    }
}

impl<T: ?Sized, H: HeapRef> Deref for ZoneArc<'_, T, H> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by the invariant of `item` the value is valid. Only `get_mut` lends it mutably,
        // and only through the sole pointer, which cannot then be borrowed here.
        unsafe { &*Self::as_ptr(self) }
    }
}

forward_to_shared!(ZoneArc, ?Sized);

/// Turns a [`ZoneArc`] into one of a `dyn Trait`, or one of an array into one of a slice, as `Arc`
/// does by itself.
///
/// ```
/// use core::fmt::Display;
/// use umalloc::{ArcZone, Heap, StaticMemory, ZoneArc, unsize};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static PORTS: ArcZone<u16, &Heap> = ArcZone::new(&HEAP, "port");
///
/// let shown: ZoneArc<dyn Display, _> = unsize!(PORTS.alloc(80)? => dyn Display);
/// assert_eq!(shown.to_string(), "80");
/// # Ok::<(), umalloc::AllocError>(())
/// ```
#[macro_export]
macro_rules! unsize {
    ($arc:expr => $target:ty) => {{
        let pair = $crate::ZoneArc::__pair::<$target, _>($arc, |pointer| pointer);
        // SAFETY: the closure on the line above returns its argument, by an implicit coercion.
        unsafe { $crate::ZoneArc::__unsize(pair) }
    }};
}
