//! [`SmrCell`]: a pointer that readers load and writers replace.

use core::fmt;
use core::ptr;

use super::{SmrBox, SmrGuard, SmrZone};
use crate::core::HeapRef;
use crate::platform::rmw;
use crate::platform::sync::{AtomicPtr, Ordering};

/// A place for a value of an [`SmrZone`], which readers load while writers replace it. It is two
/// words, and starts empty.
///
/// Writers need no lock either. Dropping the cell drops its value at once, since a loaded
/// reference borrows the cell.
pub struct SmrCell<'z, T, H: HeapRef, const CPUS: usize = 32> {
    /// Invariant: null, or what [`SmrBox::into_raw`] gave for a box of `zone`, which this cell
    /// owns.
    value: AtomicPtr<T>,
    /// The zone.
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

    /// The value, which stays valid while `guard` lives even if it is replaced.
    ///
    /// # Panics
    ///
    /// If `guard` is of another zone.
    #[inline]
    // Loom's models pick an ordering to weaken by its line, and `track_caller` would report the
    // caller's line instead.
    #[cfg_attr(not(loom), track_caller)]
    pub fn load<'g>(&'g self, guard: &'g SmrGuard<'_, H>) -> Option<&'g T> {
        if guard.clock != (&raw const self.zone.clock).addr() {
            mismatch("guard", self.zone.name());
        }
        // SAFETY: by the invariant of `value` it is null or valid. The guard is of this zone and
        // was entered before the load, so if the value is retired it outlives the guard. Only the
        // cell's drop frees it sooner, and the result borrows the cell. Acquire: pairs with the
        // release in `exchange`.
        unsafe { self.value.load(Ordering::Acquire).as_ref() }
    }

    /// Publishes `new`, a box or `None`, and retires the old value as [`SmrZone::retire`] does.
    ///
    /// # Panics
    ///
    /// If `new` is of another zone.
    #[inline]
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
    ///
    /// # Errors
    ///
    /// Otherwise hands `new` back.
    ///
    /// # Panics
    ///
    /// If `new` is of another zone.
    #[inline]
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
    #[inline]
    #[track_caller]
    fn adopt(&self, new: Option<SmrBox<'z, T, H, CPUS>>) -> *mut T {
        match new {
            Some(new) if ptr::eq(new.zone, self.zone) => SmrBox::into_raw(new),
            Some(_) => mismatch("box", self.zone.name()),
            None => ptr::null_mut(),
        }
    }

    /// Undoes [`SmrCell::adopt`].
    ///
    /// # Safety
    ///
    /// `value` came from `adopt` on this cell, and nothing else uses it again.
    #[inline]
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
    #[inline]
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
