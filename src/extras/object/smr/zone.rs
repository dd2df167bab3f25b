//! [`SmrZone`] and its readers' [`SmrGuard`].

use core::cell::UnsafeCell;
use core::fmt;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::boxed::drop_item;
use super::clock::{Clock, Section};
use super::limbo::Limbo;
use super::writer::Writer;
use super::{Item, SmrBox, item_of, value_of};
use crate::core::debug::Site;
use crate::core::{
    AllocError, AllocFlags, HeapRef, NoHooks, Reclaim, ZoneConfig, ZoneError, ZoneStats,
};
use crate::extras::object::init::Init;
use crate::extras::object::{Rejected, TypedZone, ZoneBox};
use crate::platform::{Fault, FaultKind, Platform};

/// A zone of values of `T` that are read without locks. A value that is replaced is neither
/// dropped nor reused until every reader that might see it has left.
///
/// ```
/// use umalloc::{Heap, SmrCell, SmrZone, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static ROUTES: SmrZone<[u8; 4], &Heap> = SmrZone::new(&HEAP, "route");
/// static GATEWAY: SmrCell<[u8; 4], &Heap> = SmrCell::new(&ROUTES);
///
/// GATEWAY.replace(ROUTES.alloc([10, 0, 0, 1])?);
/// let guard = ROUTES.enter();
/// let seen = GATEWAY.load(&guard).unwrap();
/// GATEWAY.replace(ROUTES.alloc([10, 0, 0, 2])?);
/// assert_eq!((ROUTES.collect(), seen), (1, &[10, 0, 0, 1]));
/// drop(guard);
/// assert_eq!(ROUTES.collect(), 0);
/// # Ok::<(), umalloc::AllocError>(())
/// ```
///
/// With no reader inside, a value is dropped by the call that retires it. Otherwise it is dropped by
/// a later writer, by a request that finds the zone short, or by [`collect`](Self::collect). No lock
/// is held then. A reader that stalls holds back all that this zone retires until it leaves, and
/// once that is more than the heap has left, requests get [`AllocError::HeldByReaders`].
///
/// An item is a word and then the value. The zone itself has a cache line for each of `CPUS`; CPUs
/// with higher numbers share them, which only costs time.
pub struct SmrZone<T, H: HeapRef, const CPUS: usize = 32> {
    /// The items.
    pub(super) items: TypedZone<Item<T>, H>,
    /// The readers.
    pub(super) clock: Clock<CPUS>,
    /// The retired items. Invariant: each is an item of `items` with a valid value, which the zone
    /// owns and readers may still be using.
    limbo: Limbo,
    /// It drops values that were put in through a shared reference, so it is invariant in `T`.
    owns: PhantomData<UnsafeCell<T>>,
}

// SAFETY: a shared zone gives no access to its values, so `T` need not be `Sync`. It does take a
// value on one CPU and drop it on another, which needs `T: Send`.
unsafe impl<T: Send, H: HeapRef, const CPUS: usize> Sync for SmrZone<T, H, CPUS> {}

impl<T, H: HeapRef, const CPUS: usize> SmrZone<T, H, CPUS> {
    /// A zone with no readers, over `items`.
    const fn over(items: TypedZone<Item<T>, H>) -> Self {
        Self {
            items,
            clock: const { Clock::new() },
            limbo: const { Limbo::new() },
            owns: PhantomData,
        }
    }

    /// A zone called `name`, which takes no memory from the heap until it is first used.
    ///
    /// # Panics
    ///
    /// As for [`SmrZone::with_config`].
    pub const fn new(heap: H, name: &'static str) -> Self {
        Self::with_config(heap, ZoneConfig::of::<T>(name))
    }

    /// A zone with flags, limits or a source. Retired items count towards a limit.
    ///
    /// # Panics
    ///
    /// As for [`TypedZone::with_config`].
    pub const fn with_config(heap: H, config: ZoneConfig) -> Self {
        Self::over(TypedZone::with_config(heap, config))
    }

    /// Makes a zone now.
    ///
    /// # Errors
    ///
    /// As for [`Zone::create`](crate::Zone::create).
    pub fn create(heap: H, config: ZoneConfig) -> Result<Self, ZoneError> {
        TypedZone::create(heap, config).map(Self::over)
    }

    /// Enters a read section, which lasts until the guard is dropped.
    ///
    /// It takes no lock, needs no memory and writes only to this CPU's cache line. Sections may
    /// nest, be entered by interrupt handlers, sleep, and move between CPUs.
    #[inline]
    pub fn enter(&self) -> SmrGuard<'_, H> {
        match self.clock.enter::<H::Platform>() {
            Some(section) => SmrGuard {
                section,
                clock: (&raw const self.clock).addr(),
                heap: PhantomData,
            },
            None => self.too_many_readers(),
        }
    }

    /// Reports that a count of readers is too high.
    #[cold]
    #[inline(never)]
    fn too_many_readers(&self) -> ! {
        H::Platform::fatal(&Fault::new(FaultKind::CountOverflow, 0).in_zone(self.name()))
    }

    /// The zone's parts, for its writers.
    #[inline]
    fn writer(&self) -> Writer<'_, H, NoHooks, CPUS> {
        Writer {
            zone: &self.items.zone,
            clock: &self.clock,
            limbo: &self.limbo,
            // SAFETY: by the invariant of `limbo` each link starts an item of this zone with a valid
            // value, and `Writer` calls this once that has no readers.
            free: |zone, link| unsafe { drop_item::<T, H>(zone, link.cast()) },
        }
    }

    /// The zone's name.
    pub(super) fn name(&self) -> &'static str {
        self.items.zone.config.name
    }

    /// Moves `value` into the zone, where no reader can see it yet.
    ///
    /// # Errors
    ///
    /// Hands the value back, with the cause.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn alloc(&self, value: T) -> Result<SmrBox<'_, T, H, CPUS>, Rejected<T>> {
        self.alloc_with_flags(value, AllocFlags::empty())
    }

    /// [`SmrZone::alloc`], served as `flags` say. A request with [`WAIT`](AllocFlags::WAIT) may
    /// wait for readers, so it must not be made inside a section. One with
    /// [`NO_RECLAIM`](AllocFlags::NO_RECLAIM) drops no retired value.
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
    ) -> Result<SmrBox<'_, T, H, CPUS>, Rejected<T>> {
        match self.vacant(flags) {
            // SAFETY: `place` is from this zone's `vacant`.
            Ok(place) => Ok(unsafe { self.fill(place, value) }),
            Err(error) => Err(Rejected { value, error }),
        }
    }

    /// Builds a value straight in its item; see [`init`](crate::init).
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
    ) -> Result<SmrBox<'_, T, H, CPUS>, AllocError> {
        let place = self.vacant(flags)?;
        // SAFETY: `place` is from this zone's `vacant`.
        Ok(unsafe { self.fill(place, init) })
    }

    /// Allocates an item with no value.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    fn vacant(&self, flags: AllocFlags) -> Result<Vacant<'_, T, H>, AllocError> {
        let site = Site::here();
        self.writer()
            .serve(flags, |flags| self.items.alloc_uninit_at(flags, site))
    }

    /// Builds a value in `place`. If that panics, the item is freed.
    ///
    /// # Safety
    ///
    /// `place` is from [`SmrZone::vacant`] on this zone.
    #[inline]
    unsafe fn fill(
        &self,
        mut place: Vacant<'_, T, H>,
        init: impl Init<T>,
    ) -> SmrBox<'_, T, H, CPUS> {
        // SAFETY: the value's field lies inside the item, which `place` owns. It is viewed as a
        // `MaybeUninit<T>`, which needs no value.
        init.init(unsafe { &mut *value_of(place.as_mut_ptr()).cast() });
        // SAFETY: the caller promises that the item is this zone's, and `Init` that it now has a
        // valid value. No reader has seen it.
        unsafe { SmrBox::from_raw(value_of(ZoneBox::into_raw(place).cast()), self) }
    }

    /// Drops `value` and frees its item, once every reader that is inside now has left. This is
    /// for structures of your own; an [`SmrCell`](super::SmrCell) does it by itself.
    ///
    /// It never fails, needs no memory and waits for no reader. It may drop this value and a bounded
    /// number of older ones.
    ///
    /// # Safety
    ///
    /// `value` is from [`SmrBox::into_raw`] on a box of this zone, is valid, and is given up once.
    /// A reader that enters after this call begins cannot find it, and those who have found it use
    /// it only while they borrow their guards.
    #[inline]
    pub unsafe fn retire(&self, value: *mut T) {
        // SAFETY: the caller gives up a value from a box of this zone, which new readers cannot
        // find. It lies in an `Item`, which starts with its link.
        unsafe {
            self.writer()
                .retire(NonNull::new_unchecked(item_of(value)).cast())
        }
    }

    /// Drops every retired value that no reader holds back, and returns how many are left. It waits
    /// for nobody, so inside the drop of a retired value it leaves the work to the call that began
    /// that.
    ///
    /// Writers do this as they go. Call it if they may stop while readers still hold values back.
    pub fn collect(&self) -> usize {
        self.writer().collect()
    }

    /// Waits until every reader that is inside now has left. It never returns if it is called
    /// inside a section, or in a handler that has interrupted one.
    pub fn synchronize(&self) {
        self.clock.synchronize::<H::Platform>();
    }

    /// How many retired values have not been dropped yet.
    pub fn pending(&self) -> usize {
        self.limbo.len()
    }

    /// The zone's figures, in which retired items are in use.
    pub fn stats(&self) -> ZoneStats {
        self.items.stats()
    }

    /// [Collects](Self::collect), and then reclaims this zone alone; see
    /// [`Zone::reclaim`](crate::Zone::reclaim).
    pub fn reclaim(&self, level: Reclaim) {
        self.collect();
        self.items.reclaim(level);
    }

    /// Changes the maximum of items, retired ones included; `None` is no limit.
    ///
    /// # Errors
    ///
    /// As for [`Zone::set_limit`](crate::Zone::set_limit).
    pub fn set_limit(&self, items: Option<usize>) -> Result<(), AllocError> {
        self.items.set_limit(items)
    }

    /// Sets `items` aside, now, for requests with [`USE_RESERVE`](AllocFlags::USE_RESERVE).
    ///
    /// # Errors
    ///
    /// As for [`Zone::reserve`](crate::Zone::reserve).
    pub fn reserve(&self, items: usize) -> Result<(), AllocError> {
        self.items.reserve(items)
    }
}

/// An item with no value in it yet.
type Vacant<'z, T, H> = ZoneBox<'z, core::mem::MaybeUninit<Item<T>>, H>;

impl<T, H: HeapRef, const CPUS: usize> Drop for SmrZone<T, H, CPUS> {
    fn drop(&mut self) {
        // Every guard borrows the zone, so no reader is left. Only forgotten guards still have marks,
        // and no reference can borrow one of those.
        self.clock = const { Clock::new() };
        self.collect();
    }
}

impl<T, H: HeapRef, const CPUS: usize> fmt::Debug for SmrZone<T, H, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.items.zone.config;
        f.debug_tuple("SmrZone").field(config).finish()
    }
}

/// A read section of an [`SmrZone`]. Whatever is loaded with it stays valid while it lives.
///
/// Forgetting one is safe. It is then a reader that stalls until the zone is dropped.
#[must_use = "the section ends when the guard is dropped"]
pub struct SmrGuard<'z, H: HeapRef> {
    /// Its mark, which is set.
    section: Section<'z>,
    /// The address of its zone's clock. That identifies the zone, which cannot move while the guard
    /// borrows it.
    pub(super) clock: usize,
    /// Its zone's heap, for the platform.
    heap: PhantomData<H>,
}

impl<H: HeapRef> Drop for SmrGuard<'_, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a guard is dropped once, and every reference that was loaded in the section
        // borrowed it, so none is left.
        unsafe { self.section.leave::<H::Platform>() }
    }
}

impl<H: HeapRef> fmt::Debug for SmrGuard<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SmrGuard").finish_non_exhaustive()
    }
}
