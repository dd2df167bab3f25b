//! [`Pool`]: a zone whose objects stay constructed between uses.

use core::fmt;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr::NonNull;

use super::forward::{forward_management, forward_to_value};
use super::init::Init;
use super::raw::expect_valid;
use super::{Zone, uma_zalloc, uma_zfree};
use crate::heap::HeapRef;
use crate::platform::Invariant;
use crate::zone::{AllocError, AllocFlags, HookError, Hooks, ZoneConfig, ZoneError, ZoneFlags};

/// An object that a [`Pool`] can keep.
///
/// Objects are made in batches when the pool grows, and dropped when it shrinks: on any CPU,
/// perhaps inside another allocation, the drop of a [`PoolBox`] or an interrupt handler, and perhaps
/// after the pool is gone. Hence `Send` and `'static`. Both may allocate; a panic in either aborts.
pub trait Pooled: Sized + Send + 'static {
    /// A new object: the value itself, or a way to [build it in place](super::init).
    ///
    /// # Errors
    ///
    /// The request that made the pool grow then fails with [`AllocError::InitFailed`].
    fn create() -> Result<impl Init<Self>, HookError>;

    /// Readies the object for its next user, each time it is given back. A panic leaks it.
    #[inline]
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
        // SAFETY: the item is ours, and a pool's items fit `T`.
        T::create()?.init(unsafe { item.cast::<MaybeUninit<T>>().as_mut() });
        Ok(())
    }

    unsafe fn fini(&self, item: NonNull<u8>) {
        // SAFETY: a free item holds an object, which may be dropped on any CPU.
        unsafe { item.cast::<T>().drop_in_place() };
    }

    #[inline]
    unsafe fn dtor(&self, item: NonNull<u8>, _: *mut ()) {
        // SAFETY: the item holds an object, which its user has given up.
        unsafe { item.cast::<T>().as_mut() }.recycle();
    }
}

/// A named cache of objects that stay constructed between uses, lent out as [`PoolBox`]es.
///
/// ```
/// use umalloc::{Heap, HookError, Pool, Pooled, StaticMemory, init::Init};
///
/// struct Line(String);
///
/// impl Pooled for Line {
///     fn create() -> Result<impl Init<Self>, HookError> {
///         Ok(Line(String::with_capacity(200)))
///     }
///
///     fn recycle(&mut self) {
///         self.0.clear();
///     }
/// }
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static LINES: Pool<Line, &Heap> = Pool::new(&HEAP, "line");
///
/// LINES.get()?.0.push_str("used once");
/// let line = LINES.get()?;
/// assert!(line.0.is_empty() && line.0.capacity() >= 200);
/// # Ok::<(), umalloc::AllocError>(())
/// ```
pub struct Pool<T: Pooled, H: HeapRef> {
    /// The raw zone, whose items fit `T`, and hold one whether free or in use.
    zone: Zone<H, Objects<T>>,
}

impl<T: Pooled, H: HeapRef> Pool<T, H> {
    /// The pool of `zone`, whose items fit `T`.
    const fn over(zone: Zone<H, Objects<T>>) -> Self {
        Self { zone }
    }

    /// A pool called `name`, which makes no object until it is first used.
    ///
    /// # Panics
    ///
    /// As for [`Pool::with_config`].
    pub const fn new(heap: H, name: &'static str) -> Self {
        Self::with_config(heap, ZoneConfig::of::<T>(name))
    }

    /// A pool with flags, limits or a source.
    ///
    /// # Panics
    ///
    /// As for [`TypedZone::with_config`](super::TypedZone::with_config), and with
    /// [`ZERO_FIRST`](ZoneFlags::ZERO_FIRST).
    pub const fn with_config(heap: H, config: ZoneConfig) -> Self {
        if config.flags.contains(ZoneFlags::ZERO_FIRST) {
            expect_valid(Err(ZoneError::ZeroingRefused));
        }
        let hooks = Objects(PhantomData);
        Self::over(Zone::with_hooks(heap, config.fitting::<T>(), hooks))
    }

    /// Makes a pool now.
    ///
    /// # Errors
    ///
    /// As for [`Zone::create`].
    pub fn create(heap: H, config: ZoneConfig) -> Result<Self, ZoneError> {
        Zone::create(heap, config.fitting::<T>(), Objects(PhantomData)).map(Self::over)
    }

    /// An object: a new one, or one as [`Pooled::recycle`] left it.
    ///
    /// # Errors
    ///
    /// Names the cause: no memory, the pool's limit, or a failing [`Pooled::create`].
    #[inline]
    pub fn get(&self) -> Result<PoolBox<'_, T, H>, AllocError> {
        self.get_with_flags(AllocFlags::empty())
    }

    /// [`Pool::get`], served as `flags` say.
    ///
    /// # Errors
    ///
    /// As for [`Pool::get`]. [`ZERO`](AllocFlags::ZERO) is refused.
    #[inline]
    pub fn get_with_flags(&self, flags: AllocFlags) -> Result<PoolBox<'_, T, H>, AllocError> {
        let value = uma_zalloc(&self.zone, flags)?.cast();
        Ok(PoolBox { value, pool: self })
    }

    forward_management!();
}

impl<T: Pooled, H: HeapRef> fmt::Debug for Pool<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.zone.config).finish()
    }
}

/// An object on loan from a [`Pool`]. Dropping it, on any CPU, gives the object back.
///
/// It cannot be pinned, because the object's next user could move it.
pub struct PoolBox<'z, T: Pooled, H: HeapRef> {
    /// A live item of `pool`, for this box alone to use.
    value: NonNull<T>,
    /// The pool.
    pool: &'z Pool<T, H>,
}

impl<'z, T: Pooled, H: HeapRef> PoolBox<'z, T, H> {
    /// Gives up the loan without ending it. [`PoolBox::from_raw`] takes it back.
    #[inline]
    #[must_use = "losing the pointer leaks the object"]
    pub fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).value.as_ptr()
    }

    /// Takes back what [`PoolBox::into_raw`] or [`PoolBox::leak`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from a box of `pool`, holds a valid `T`, and is not otherwise used again.
    #[inline]
    pub unsafe fn from_raw(value: *mut T, pool: &'z Pool<T, H>) -> Self {
        // SAFETY: an item is not null.
        let value = unsafe { NonNull::new_unchecked(value) };
        Self { value, pool }
    }

    /// Keeps the object for as long as the pool is borrowed: for ever, if it is a `static`.
    #[inline]
    pub fn leak(this: Self) -> &'z mut T {
        // SAFETY: nothing else leads to the object, and a pool never drops one that is in use.
        unsafe { &mut *Self::into_raw(this) }
    }
}

impl<T: Pooled, H: HeapRef> Drop for PoolBox<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the item is ours, and holds a valid object.
        unsafe { uma_zfree(&self.pool.zone, self.value.cast()) };
    }
}

forward_to_value!(PoolBox, Pooled);
