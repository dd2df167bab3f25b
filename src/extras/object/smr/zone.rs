//! [`SmrZone`], its readers' [`SmrGuard`], and its pointers [`SmrBox`] and [`SmrCell`].

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::{fmt, mem};

use super::clock::{Clock, Section};
use super::limbo::{Limbo, Link};
use super::writer::Writer;
use crate::core::debug::Site;
use crate::core::{AllocError, AllocFlags, HeapRef, NoHooks, Reclaim};
use crate::extras::object::init::Init;
use crate::extras::object::macros::{alloc_methods, debug_zone, owning_pointer, zone_methods};
use crate::extras::object::raw::Zone;
use crate::extras::object::typed::{FreeOnDrop, Rejected};
use crate::platform::sync::{AtomicPtr, Ordering};
use crate::platform::{Fault, FaultKind, Platform, rmw};

/// An item of an [`SmrZone`]. No reference to a whole one is made, as its link is written while
/// readers have its value.
#[repr(C)]
struct Item<T> {
    /// Unused until the item is retired, so that retiring needs no memory.
    link: Link,
    value: T,
}

/// # Safety
///
/// `value` was derived from a pointer to the whole [`Item`] that it is in.
unsafe fn item_of<T>(value: *mut T) -> NonNull<Item<T>> {
    // SAFETY: `value` has its item's provenance, and that item starts so many bytes earlier.
    unsafe { NonNull::new_unchecked(value.byte_sub(mem::offset_of!(Item<T>, value)).cast()) }
}

/// Drops the value of `item`, and frees the item even if that panics.
///
/// # Safety
///
/// It is a live item of `zone`, which is an [`SmrZone`]'s, and has a valid value. Neither is used again.
unsafe fn drop_item<T, H: HeapRef>(zone: &Zone<H>, item: NonNull<Item<T>>) {
    // SAFETY: the caller gives up both, and such a zone's items keep no state.
    unsafe {
        let _item = FreeOnDrop::new(zone, item.cast());
        (&raw mut (*item.as_ptr()).value).drop_in_place();
    }
}

/// A zone of values of `T` that are read without locks. A value that is replaced is neither
/// dropped nor reused until every reader that might see it has left.
///
/// With no reader inside, a value is dropped by the call that retires it. Otherwise it is dropped by
/// a later writer, by a request that finds the zone short, or by [`collect`](Self::collect). No lock
/// is held then. A reader that stalls holds back all that this zone retires until it leaves, and
/// once that is more than the heap has left, requests get [`AllocError::HeldByReaders`].
///
/// Retired items are in use, for the figures and the limit. A request with
/// [`WAIT`](AllocFlags::WAIT) may wait for readers, so it must not be made inside a section. One with
/// [`NO_RECLAIM`](AllocFlags::NO_RECLAIM) drops no retired value.
///
/// An item is a word and then the value. The zone itself has a cache line for each of `CPUS`; CPUs
/// with higher numbers share them, which only costs time.
pub struct SmrZone<T, H: HeapRef, const CPUS: usize = 32> {
    /// Invariant: its items fit an `Item<T>`, and keep no state while they are free.
    zone: Zone<H>,
    clock: Clock<CPUS>,
    /// Invariant: each link in it starts an item of `zone` with a valid value, which this owns and
    /// readers may still be using.
    limbo: Limbo,
    /// It drops values that were put in through a shared reference, so it is invariant in `T`.
    owns: PhantomData<UnsafeCell<T>>,
}

// SAFETY: a shared zone gives no access to its values, so `T` need not be `Sync`. It does take a
// value on one CPU and drop it on another, which needs `T: Send`.
unsafe impl<T: Send, H: HeapRef, const CPUS: usize> Sync for SmrZone<T, H, CPUS> {}

impl<T, H: HeapRef, const CPUS: usize> SmrZone<T, H, CPUS> {
    zone_methods!(Item<T>, NoHooks);
    alloc_methods!(SmrBox<'_, T, H, CPUS>);

    /// Enters a read section, which lasts until the guard is dropped.
    ///
    /// It takes no lock, needs no memory and writes only to this CPU's cache line. Sections may
    /// nest, be entered by interrupt handlers, sleep, and move between CPUs.
    #[inline]
    pub fn enter(&self) -> SmrGuard<'_, H> {
        let Some(section) = self.clock.enter::<H::Platform>() else {
            let fault = Fault::new(FaultKind::CountOverflow, 0);
            H::Platform::fatal(&fault.in_zone(self.zone.config.name))
        };
        let clock = (&raw const self.clock).addr();
        SmrGuard {
            section,
            clock,
            heap: PhantomData,
        }
    }

    /// Drops `value` and frees its item, once every reader that is inside now has left. This is
    /// for structures of your own; an [`SmrCell`] does it by itself.
    ///
    /// It never fails, needs no memory and waits for no reader. It may drop this value and a bounded
    /// number of older ones.
    ///
    /// # Safety
    ///
    /// `value` is from [`SmrBox::into_raw`] on a box of this zone, is valid, and is given up once.
    /// A reader that enters after this call begins cannot find it, and those who have found it use
    /// it only while they borrow their guards.
    pub unsafe fn retire(&self, value: *mut T) {
        // SAFETY: the caller gives up a value from a box of this zone, which new readers cannot
        // find. It lies in an `Item`, which starts with its link.
        unsafe { self.writer().retire(item_of(value).cast()) }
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

    /// [Collects](Self::collect), and then reclaims this zone alone; see [`Zone::reclaim`].
    pub fn reclaim(&self, level: Reclaim) {
        self.collect();
        self.zone.reclaim(level);
    }

    const fn over(zone: Zone<H>) -> Self {
        Self {
            zone,
            clock: const { Clock::new() },
            limbo: const { Limbo::new() },
            owns: PhantomData,
        }
    }

    fn writer(&self) -> Writer<'_, H, NoHooks, CPUS> {
        Writer {
            zone: &self.zone,
            clock: &self.clock,
            limbo: &self.limbo,
            // SAFETY: by the invariant of `limbo` each link starts an item of this zone with a valid
            // value, and `Writer` calls this once that has no readers.
            free: |zone, link| unsafe { drop_item::<T, H>(zone, link.cast()) },
        }
    }

    #[inline]
    fn take(&self, flags: AllocFlags, site: Site) -> Result<NonNull<u8>, AllocError> {
        (self.writer()).serve(flags, |flags| self.zone.alloc_from(flags, site))
    }

    /// # Safety
    ///
    /// `item` is from [`take`](Self::take) on this zone, and the caller gives it up.
    unsafe fn fill(&self, item: NonNull<u8>, init: impl Init<T>) -> SmrBox<'_, T, H, CPUS> {
        // SAFETY: the item is ours, and by the invariant of `zone` fits an `Item<T>` and keeps no state.
        // Its value is viewed as a `MaybeUninit<T>` until `Init` has made it valid. No reader has it.
        unsafe {
            let unbuilt = FreeOnDrop::new(&self.zone, item);
            let value = &raw mut (*item.cast::<Item<T>>().as_ptr()).value;
            init.init(&mut *value.cast());
            mem::forget(unbuilt);
            SmrBox::from_raw(value, self)
        }
    }
}

impl<T, H: HeapRef, const CPUS: usize> Drop for SmrZone<T, H, CPUS> {
    fn drop(&mut self) {
        // Every guard borrows the zone, so no reader is left. Only forgotten guards still have marks,
        // and no reference can borrow one of those.
        self.clock = const { Clock::new() };
        self.collect();
    }
}

debug_zone!([T, H: HeapRef, const CPUS: usize] SmrZone<T, H, CPUS>);

/// A read section of an [`SmrZone`]. Whatever is loaded with it stays valid while it lives.
///
/// Forgetting one is safe. It is then a reader that stalls until the zone is dropped.
#[must_use = "the section ends when the guard is dropped"]
pub struct SmrGuard<'z, H: HeapRef> {
    /// Its mark, which is set.
    section: Section<'z>,
    /// The address of its zone's clock. That identifies the zone, which cannot move while the guard
    /// borrows it.
    clock: usize,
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

/// A value in an [`SmrZone`] that has not been published, so its owner may change it. Dropping it
/// frees it at once. After [`into_raw`](Self::into_raw), [`SmrZone::retire`] can take it too.
pub struct SmrBox<'z, T, H: HeapRef, const CPUS: usize = 32> {
    /// Invariant: the valid value of a live item of `zone`. This box owns both, and no reader has
    /// the value.
    value: NonNull<T>,
    /// Its type is invariant in `T` and has a `Drop`, so the borrow checker keeps whatever `T` borrows
    /// alive for as long as the zone.
    zone: &'z SmrZone<T, H, CPUS>,
}

impl<'z, T, H: HeapRef, const CPUS: usize> SmrBox<'z, T, H, CPUS> {
    /// Takes back what [`SmrBox::into_raw`] gave up.
    ///
    /// # Safety
    ///
    /// `value` came from a box of `zone` and is valid. Nothing else uses it again, not even a reader.
    pub unsafe fn from_raw(value: *mut T, zone: &'z SmrZone<T, H, CPUS>) -> Self {
        // SAFETY: the caller promises that `value` came from a box, so it is not null.
        let value = unsafe { NonNull::new_unchecked(value) };
        Self { value, zone }
    }
}

impl<T, H: HeapRef, const CPUS: usize> Drop for SmrBox<'_, T, H, CPUS> {
    fn drop(&mut self) {
        // SAFETY: the box owns the value and its item, and this is the last use of both.
        unsafe { drop_item(&self.zone.zone, item_of(self.value.as_ptr())) }
    }
}

owning_pointer!([T, H: HeapRef, const CPUS: usize] SmrBox<'_, T, H, CPUS>);

/// A place for a value of an [`SmrZone`], which readers load while writers replace it. It is two
/// words, and starts empty.
///
/// Writers need no lock either. Dropping the cell drops its value at once, since a loaded
/// reference borrows the cell.
pub struct SmrCell<'z, T, H: HeapRef, const CPUS: usize = 32> {
    /// Invariant: null, or what [`SmrBox::into_raw`] gave for a box of `zone`, which this cell
    /// owns.
    value: AtomicPtr<T>,
    zone: &'z SmrZone<T, H, CPUS>,
}

// SAFETY: through a shared cell other CPUs read the value, which needs `T: Sync`, and replace and
// drop it, which needs `T: Send`. The automatic impl would ask only for `Send`.
unsafe impl<T: Send + Sync, H: HeapRef, const CPUS: usize> Sync for SmrCell<'_, T, H, CPUS> {}

impl<'z, T, H: HeapRef, const CPUS: usize> SmrCell<'z, T, H, CPUS> {
    /// An empty cell for values of `zone`.
    #[must_use]
    pub const fn new(zone: &'z SmrZone<T, H, CPUS>) -> Self {
        Self {
            value: AtomicPtr::new(ptr::null_mut()),
            zone,
        }
    }

    /// The value, which stays valid while `guard` lives even if it is replaced. It panics if `guard` is
    /// of another zone.
    #[inline]
    // Loom's models pick an ordering to weaken by its line, and `track_caller` would report the
    // caller's line instead.
    #[cfg_attr(not(loom), track_caller)]
    pub fn load<'g>(&'g self, guard: &'g SmrGuard<'_, H>) -> Option<&'g T> {
        if guard.clock != (&raw const self.zone.clock).addr() {
            mismatch("guard", self.zone.zone.config.name);
        }
        // SAFETY: by the invariant of `value` it is null or valid. The guard is of this zone and
        // was entered before the load, so if the value is retired it outlives the guard. Only the
        // cell's drop frees it sooner, and the result borrows the cell. Acquire: pairs with the
        // release in `exchange`.
        unsafe { self.value.load(Ordering::Acquire).as_ref() }
    }

    /// Publishes `new`, a box or `None`, and retires the old value as [`SmrZone::retire`] does. It
    /// panics if `new` is of another zone.
    #[track_caller]
    pub fn replace(&self, new: impl Into<Option<SmrBox<'z, T, H, CPUS>>>) {
        let new = self.adopt(new.into());
        // Relaxed: only a guess, which the exchange checks.
        let mut old = self.value.load(Ordering::Relaxed);
        // SAFETY: `new` is from `adopt`. A failed exchange does not take it, so it is given up only
        // once.
        while let Err(newer) = unsafe { self.exchange(old, new) } {
            old = newer;
        }
    }

    /// [`SmrCell::replace`], if the cell still holds the very value `current` that was loaded from
    /// it. With this, writers that copy and change a value lose none of each other's changes.
    /// Otherwise it hands `new` back.
    #[track_caller]
    pub fn replace_if(
        &self,
        current: Option<&T>,
        new: impl Into<Option<SmrBox<'z, T, H, CPUS>>>,
    ) -> Result<(), Option<SmrBox<'z, T, H, CPUS>>> {
        let current = current.map_or(ptr::null(), ptr::from_ref).cast_mut();
        let new = self.adopt(new.into());
        // SAFETY: `new` is from `adopt`. A failed exchange did not publish it, so `boxed` may take
        // it back.
        unsafe { self.exchange(current, new).map_err(|_| self.boxed(new)) }
    }

    /// Turns `new` into a pointer that the cell may hold, or panics if it is of another zone.
    #[track_caller]
    fn adopt(&self, new: Option<SmrBox<'z, T, H, CPUS>>) -> *mut T {
        match new {
            Some(new) if ptr::eq(new.zone, self.zone) => SmrBox::into_raw(new),
            Some(_) => mismatch("box", self.zone.zone.config.name),
            None => ptr::null_mut(),
        }
    }

    /// Undoes [`SmrCell::adopt`].
    ///
    /// # Safety
    ///
    /// `value` came from `adopt` on this cell, and nothing else uses it again.
    unsafe fn boxed(&self, value: *mut T) -> Option<SmrBox<'z, T, H, CPUS>> {
        // SAFETY: the caller promises that `value` is from `adopt`, which checked that its box is
        // of this zone, and that nothing else uses it.
        (!value.is_null()).then(|| unsafe { SmrBox::from_raw(value, self.zone) })
    }

    /// If the cell holds `old`, stores `new` and retires `old`. Otherwise it returns the pointer
    /// that the cell holds.
    ///
    /// # Safety
    ///
    /// `new` is from [`SmrCell::adopt`], and the caller gives it up if this succeeds.
    unsafe fn exchange(&self, old: *mut T, new: *mut T) -> Result<(), *mut T> {
        // Release: a reader that loads `new` sees its value. Acquire: the old value's writes happen
        // before its drop.
        let old = rmw::exchange_pointer::<H::Platform, T>(&self.value, old, new, Ordering::AcqRel)?;
        if !old.is_null() {
            // SAFETY: by the invariant of `value` the cell owned `old`, a box of this zone, and the
            // exchange took it out exactly once. New readers cannot find it, and `load` ties
            // earlier references to their guards.
            unsafe { self.zone.retire(old) };
        }
        Ok(())
    }
}

/// Refuses a guard or a box that does not belong to the zone called `zone`.
#[cold]
#[track_caller]
fn mismatch(what: &str, zone: &str) -> ! {
    panic!("the {what} is of another zone than the cell's ({zone})")
}

impl<'z, T, H: HeapRef, const CPUS: usize> From<SmrBox<'z, T, H, CPUS>>
    for SmrCell<'z, T, H, CPUS>
{
    fn from(value: SmrBox<'z, T, H, CPUS>) -> Self {
        let cell = Self::new(value.zone);
        cell.replace(value);
        cell
    }
}

impl<T, H: HeapRef, const CPUS: usize> Drop for SmrCell<'_, T, H, CPUS> {
    fn drop(&mut self) {
        // SAFETY: by the invariant of `value` it is from `adopt` and the cell owns it. Every
        // reference to it borrowed the cell, so none is left. Relaxed: whatever ended those borrows
        // ordered them before this.
        drop(unsafe { self.boxed(self.value.load(Ordering::Relaxed)) });
    }
}

impl<T: fmt::Debug, H: HeapRef, const CPUS: usize> fmt::Debug for SmrCell<'_, T, H, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let guard = self.zone.enter();
        f.debug_tuple("SmrCell").field(&self.load(&guard)).finish()
    }
}
