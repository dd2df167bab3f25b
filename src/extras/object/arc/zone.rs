//! [`ArcZone`]: a zone of counted values of one type.

use core::fmt;
use core::marker::PhantomData;
use core::mem;
use core::pin::Pin;
use core::ptr::NonNull;

use super::{Counts, Header, Item, ZoneArc, ZoneWeak};
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks, ZoneConfig, ZoneError};
use crate::extras::object::forward::forward_management;
use crate::extras::object::init::Init;
use crate::extras::object::{Rejected, Zone, uma_zalloc};

/// A named cache of memory for shared values of `T`, in the heap `H`, handed out as [`ZoneArc`]s.
///
/// ```
/// use umalloc::{ArcZone, Heap, StaticMemory, ZoneArc, ZoneWeak};
///
/// struct Task {
///     parent: ZoneWeak<'static, Task, &'static Heap>,
/// }
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static TASKS: ArcZone<Task, &Heap> = ArcZone::new(&HEAP, "task");
///
/// let init = TASKS.alloc(Task { parent: ZoneWeak::new() })?;
/// let shell = TASKS.alloc(Task { parent: ZoneArc::downgrade(&init) })?;
/// assert!(ZoneArc::ptr_eq(&shell.parent.upgrade().unwrap(), &init));
/// # Ok::<(), umalloc::AllocError>(())
/// ```
///
/// An item is three words and then the value. A size or alignment in the configuration is the
/// whole item's. The zone holds no values, so it is `Send` and `Sync` whatever `T` is.
pub struct ArcZone<T, H: HeapRef> {
    /// The raw zone. Invariant: its items fit an `Item<T>`, and keep no state while they are free.
    zone: Zone<H>,
    /// The type of the values.
    values: PhantomData<fn() -> T>,
}

impl<T, H: HeapRef> ArcZone<T, H> {
    /// The typed form of `zone`, whose items fit an `Item<T>`.
    const fn over(zone: Zone<H>) -> Self {
        Self {
            zone,
            values: PhantomData,
        }
    }

    /// A zone called `name`, which takes no memory until it is first used.
    ///
    /// # Panics
    ///
    /// As for [`ArcZone::with_config`].
    pub const fn new(heap: H, name: &'static str) -> Self {
        Self::with_config(heap, ZoneConfig::of::<T>(name))
    }

    /// A zone with flags, limits or a source.
    ///
    /// # Panics
    ///
    /// As for [`TypedZone::with_config`](crate::TypedZone::with_config).
    pub const fn with_config(heap: H, config: ZoneConfig) -> Self {
        Self::over(Zone::new(heap, config.fitting::<Item<T>>()))
    }

    /// Makes a zone now.
    ///
    /// # Errors
    ///
    /// As for [`Zone::create`].
    pub fn create(heap: H, config: ZoneConfig) -> Result<Self, ZoneError> {
        Zone::create(heap, config.fitting::<Item<T>>(), NoHooks).map(Self::over)
    }

    /// Moves `value` into the zone.
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc(&self, value: T) -> Result<ZoneArc<'_, T, H>, Rejected<T>> {
        self.alloc_with_flags(value, AllocFlags::empty())
    }

    /// [`ArcZone::alloc`], served as `flags` say.
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_with_flags(
        &self,
        value: T,
        flags: AllocFlags,
    ) -> Result<ZoneArc<'_, T, H>, Rejected<T>> {
        match uma_zalloc(&self.zone, flags) {
            // SAFETY: the item was just allocated from this zone, and nothing else has it.
            Ok(item) => Ok(unsafe { self.build(item, |_| value) }),
            Err(error) => Err(Rejected { value, error }),
        }
    }

    /// Moves `value` into the zone, and pins it; see [`ZoneArc::try_into_pin`].
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn pin(&self, value: T) -> Result<Pin<ZoneArc<'_, T, H>>, Rejected<T>>
    where
        H: 'static,
    {
        // SAFETY: the new pointer is the only one, so every later one is a clone of the pinned one.
        // The item is freed only after the value's drop, and the heap is `'static`.
        (self.alloc(value)).map(|arc| unsafe { Pin::new_unchecked(arc) })
    }

    /// Builds a value straight in its item; see [`init`](crate::init). If that panics, the item is
    /// freed.
    ///
    /// # Errors
    ///
    /// Names the cause. `init` has not run.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_in_place(
        &self,
        init: impl Init<T>,
        flags: AllocFlags,
    ) -> Result<ZoneArc<'_, T, H>, AllocError> {
        self.alloc_cyclic(|_| init, flags)
    }

    /// Builds a value that has weak pointers to itself. `make` returns the value or an [`Init`].
    /// The pointer that it is given upgrades only once the value is built.
    ///
    /// # Errors
    ///
    /// Names the cause. `make` has not run.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_cyclic<'z, I: Init<T>>(
        &'z self,
        make: impl FnOnce(&ZoneWeak<'z, T, H>) -> I,
        flags: AllocFlags,
    ) -> Result<ZoneArc<'z, T, H>, AllocError> {
        // SAFETY: the item was just allocated from this zone, and nothing else has it.
        uma_zalloc(&self.zone, flags).map(|item| unsafe { self.build(item, make) })
    }

    /// Gives `item` its header, and the value that `make` describes.
    ///
    /// # Safety
    ///
    /// It is an item of this zone that the caller owns, and gives up.
    #[inline]
    unsafe fn build<'z, I: Init<T>>(
        &'z self,
        item: NonNull<u8>,
        make: impl FnOnce(&ZoneWeak<'z, T, H>) -> I,
    ) -> ZoneArc<'z, T, H> {
        let (header, item) = (item.cast::<Header>(), item.cast::<Item<T>>());
        // SAFETY: the caller gives up the item, which fits an `Item<T>` by the invariant of `zone`.
        // `weak` owns the one count that `vacant` starts with, so a panic frees the item once no
        // clone of `weak` is left. No weak pointer can upgrade, and so reach the value, until
        // `publish`. By then `weak` is forgotten, and its count is the one that the strong pointers
        // share.
        unsafe {
            header.write(Header {
                counts: Counts::vacant(),
                zone: NonNull::from(&self.zone).cast(),
            });
            let weak = ZoneWeak::over(item);
            make(&weak).init(&mut *(&raw mut (*item.as_ptr()).value).cast());
            mem::forget(weak);
            header.as_ref().counts.publish();
            ZoneArc::new(item)
        }
    }

    forward_management!();
}

impl<T, H: HeapRef> fmt::Debug for ArcZone<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ArcZone").field(&self.zone.config).finish()
    }
}
