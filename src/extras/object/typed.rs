//! [`TypedZone`]: a zone of values of one type.

use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::pin::Pin;

use super::Zone;
use super::forward::forward_management;
use super::init::Init;
use super::{Rejected, ZoneBox};
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks, ZoneConfig, ZoneError};

/// A named cache of memory for values of `T`, in the heap `H`, handed out as [`ZoneBox`]es.
///
/// ```
/// use umalloc::{Heap, StaticMemory, TypedZone};
///
/// struct Socket {
///     port: u16,
/// }
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static SOCKETS: TypedZone<Socket, &Heap> = TypedZone::new(&HEAP, "socket");
///
/// let mut socket = SOCKETS.alloc(Socket { port: 80 })?;
/// socket.port += 8000;
/// assert_eq!(SOCKETS.stats().used, 1);
/// # Ok::<(), umalloc::AllocError>(())
/// ```
///
/// The zone holds no values, so it is `Send` and `Sync` whatever `T` is. A zero-sized value takes
/// the smallest item, and counts towards the limit like any other.
pub struct TypedZone<T, H: HeapRef> {
    /// The raw zone. Invariant: its items have at least the size and alignment of `T`.
    pub(super) zone: Zone<H>,
    /// The type of the values.
    values: PhantomData<fn() -> T>,
}

impl<T, H: HeapRef> TypedZone<T, H> {
    /// The typed form of `zone`, whose items fit `T`.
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
    /// As for [`TypedZone::with_config`].
    pub const fn new(heap: H, name: &'static str) -> Self {
        Self::with_config(heap, ZoneConfig::of::<T>(name))
    }

    /// A zone with flags, limits or a source. Start from [`ZoneConfig::of`]; a size or alignment
    /// below that of `T` is raised to it.
    ///
    /// # Panics
    ///
    /// If `config` is bad, or `T` is aligned to more than 64 KiB. In a `static` that is a compile
    /// error; [`TypedZone::create`] returns an error instead.
    pub const fn with_config(heap: H, config: ZoneConfig) -> Self {
        Self::over(Zone::new(heap, config.fitting::<T>()))
    }

    /// Makes a zone now.
    ///
    /// # Errors
    ///
    /// As for [`Zone::create`].
    pub fn create(heap: H, config: ZoneConfig) -> Result<Self, ZoneError> {
        Zone::create(heap, config.fitting::<T>(), NoHooks).map(Self::over)
    }

    /// Moves `value` into the zone.
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc(&self, value: T) -> Result<ZoneBox<'_, T, H>, Rejected<T>> {
        self.alloc_with_flags(value, AllocFlags::empty())
    }

    /// [`TypedZone::alloc`], served as `flags` say.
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
    ) -> Result<ZoneBox<'_, T, H>, Rejected<T>> {
        match self.alloc_uninit(flags) {
            Ok(place) => Ok(ZoneBox::write(place, value)),
            Err(error) => Err(Rejected { value, error }),
        }
    }

    /// Moves `value` into the zone, and pins it; see [`ZoneBox::into_pin`].
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn pin(&self, value: T) -> Result<Pin<ZoneBox<'_, T, H>>, Rejected<T>>
    where
        H: 'static,
    {
        self.alloc(value).map(ZoneBox::into_pin)
    }

    /// Builds a value straight in its item, so that it is never on the stack, even unoptimised.
    /// See [`init`](super::init). If `init` panics, the item is freed.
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
    ) -> Result<ZoneBox<'_, T, H>, AllocError> {
        let mut place = self.alloc_uninit(flags)?;
        init.init(&mut place);
        // SAFETY: `Init` promises that the place holds a valid `T` once `init` has returned.
        Ok(unsafe { ZoneBox::assume_init(place) })
    }

    /// An item with no value in it yet; zeroes with [`AllocFlags::ZERO`].
    ///
    /// # Errors
    ///
    /// Names the cause: no memory, or the zone's limit.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc_uninit(
        &self,
        flags: AllocFlags,
    ) -> Result<ZoneBox<'_, MaybeUninit<T>, H>, AllocError> {
        self.alloc_uninit_at(flags, Site::here())
    }

    /// [`TypedZone::alloc_uninit`], for a request from `site`.
    #[inline]
    pub(crate) fn alloc_uninit_at(
        &self,
        flags: AllocFlags,
        site: Site,
    ) -> Result<ZoneBox<'_, MaybeUninit<T>, H>, AllocError> {
        // SAFETY: by the invariant of `zone`, its items fit `T`.
        unsafe { ZoneBox::vacant(&self.zone, flags, site) }
    }

    forward_management!();
}

impl<T, H: HeapRef> fmt::Debug for TypedZone<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedZone").field(&self.zone.config).finish()
    }
}
