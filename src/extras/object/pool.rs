//! [`Pool`]: a zone whose objects stay constructed between uses.

use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::init::Init;
use super::macros::{debug_zone, owning_pointer, release_methods, zone_methods};
use super::raw::{Zone, expect_valid, uma_zalloc, uma_zfree};
use crate::core::{AllocError, AllocFlags, HeapRef, HookError, Hooks, ZoneError, ZoneFlags};
use crate::platform::Invariant;

/// An object that a [`Pool`] can keep.
///
/// Objects are made in batches when the pool grows, and dropped when it shrinks. That can happen on
/// any CPU: inside another allocation, in the drop of a [`PoolBox`], in an interrupt handler, or
/// even after the pool is gone. So the type must be `Send` and `'static`. Both `create` and `drop`
/// may allocate, and a panic in either aborts.
pub trait Pooled: Sized + Send + 'static {
    /// A new object: the value itself, or a way to [build it in place](super::init).
    ///
    /// # Errors
    ///
    /// The request that made the pool grow then fails with [`AllocError::InitFailed`].
    fn create() -> Result<impl Init<Self>, HookError>;

    /// Readies the object for its next user, each time it is given back. A panic leaks it.
    fn recycle(&mut self) {}
}

/// The hooks of a pool. A pool both gives and takes objects, so it is invariant in `T`.
struct Objects<T>(Invariant<T>);

impl<T> Clone for Objects<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T: Pooled> Hooks for Objects<T> {
    unsafe fn init(&self, item: NonNull<u8>, _: AllocFlags) -> Result<(), HookError> {
        // SAFETY: `Hooks::init` is given an item that nothing else is using, and every constructor
        // of `Pool` makes the items large and aligned enough for `T`.
        T::create()?.init(unsafe { item.cast::<MaybeUninit<T>>().as_mut() });
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        // SAFETY: `Hooks::fini` is given a free item on which `init` succeeded, so it holds a `T`.
        // `Pooled` requires `Send` and `'static`, so that may be dropped on any CPU, at any time.
        unsafe { item.cast::<T>().drop_in_place() };
    }

    #[inline]
    unsafe fn dtor(&self, item: NonNull<u8>, _: *mut ()) {
        // SAFETY: `Hooks::dtor` is given an item that is being freed. Only a `PoolBox` frees one,
        // and that gives up a valid `T`.
        unsafe { item.cast::<T>().as_mut() }.recycle();
    }
}

/// A named cache of objects that stay constructed between uses, lent out as [`PoolBox`]es.
///
/// Zeroing would wipe them, so [`ZoneFlags::ZERO_FIRST`] and [`AllocFlags::ZERO`] are refused.
pub struct Pool<T: Pooled, H: HeapRef> {
    /// Invariant: its items fit `T`, and each holds one, whether free or in use.
    zone: Zone<H, Objects<T>>,
}

impl<T: Pooled, H: HeapRef> Pool<T, H> {
    zone_methods!(T, Objects(PhantomData));
    release_methods!();

    /// An object: a new one, or one as [`Pooled::recycle`] left it.
    ///
    /// # Errors
    ///
    /// Names the cause: no memory, the pool's limit, or a failing [`Pooled::create`].
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn get(&self) -> Result<PoolBox<'_, T, H>, AllocError> {
        self.get_with_flags(AllocFlags::empty())
    }

    /// [`Pool::get`], served as `flags` say.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn get_with_flags(&self, flags: AllocFlags) -> Result<PoolBox<'_, T, H>, AllocError> {
        let value = uma_zalloc(&self.zone, flags)?.cast();
        Ok(PoolBox { value, pool: self })
    }

    const fn over(zone: Zone<H, Objects<T>>) -> Self {
        if zone.config.flags.contains(ZoneFlags::ZERO_FIRST) {
            expect_valid(Err(ZoneError::ZeroingRefused));
        }
        Self { zone }
    }
}

debug_zone!([T: Pooled, H: HeapRef] Pool<T, H>);

/// An object on loan from a [`Pool`]. Dropping it, on any CPU, gives the object back.
///
/// It cannot be pinned, because the object's next user could move it.
pub struct PoolBox<'z, T: Pooled, H: HeapRef> {
    /// Invariant: a live item of `pool` with a valid `T` in it, which only this box uses.
    value: NonNull<T>,
    pool: &'z Pool<T, H>,
}

impl<'z, T: Pooled, H: HeapRef> PoolBox<'z, T, H> {
    /// Takes back what [`PoolBox::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from a box of `pool`, holds a valid `T`, and is not otherwise used again.
    pub unsafe fn from_raw(value: *mut T, pool: &'z Pool<T, H>) -> Self {
        // SAFETY: the caller promises that `value` came from a box, so it is not null.
        let value = unsafe { NonNull::new_unchecked(value) };
        Self { value, pool }
    }
}

impl<T: Pooled, H: HeapRef> Drop for PoolBox<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: by the invariant of `value` this is a live item of the pool, and it holds a valid
        // `T`, as `init` left it. The box is not used again.
        unsafe { uma_zfree(&self.pool.zone, self.value.cast()) };
    }
}

owning_pointer!([T: Pooled, H: HeapRef] PoolBox<'_, T, H>);
