//! [`SmrCell`]: a pointer that readers load and writers replace.

use core::fmt;
use core::ptr;

use super::{SmrBox, SmrGuard, SmrZone};
use crate::heap::HeapRef;
use crate::platform::rmw;
use crate::platform::sync::{AtomicPtr, Ordering};

/// A place for a value of an [`SmrZone`], which readers load while writers replace it. It is two
/// words, and starts empty.
///
/// Writers need no lock either. Dropping the cell drops its value at once, since a loaded
/// reference borrows the cell.
pub struct SmrCell<'z, T, H: HeapRef, const CPUS: usize = 32> {
    /// Null, or what [`SmrBox::into_raw`] gave for a box of `zone`, which this cell owns.
    value: AtomicPtr<T>,
    /// The zone.
    zone: &'z SmrZone<T, H, CPUS>,
}

// SAFETY: a shared cell shares its value, and lets it be dropped on another CPU. Without this impl
// the cell would be `Sync` for every `T` that is `Send`.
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
    // Loom weakens an ordering by its line, which must not be the caller's.
    #[cfg_attr(not(loom), track_caller)]
    pub fn load<'g>(&'g self, guard: &'g SmrGuard<'_, H>) -> Option<&'g T> {
        if guard.clock != (&raw const self.zone.clock).addr() {
            mismatch("guard", self.zone.name());
        }
        // SAFETY: the value was in the cell after the guard's entry. Only the cell's drop, which
        // the borrow rules out, frees it without waiting for the guard. Acquire: pairs with
        // `exchange`.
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
        // SAFETY: `new` is from `adopt`, and a failure leaves it ours.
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
        // SAFETY: `new` is from `adopt`, and after a failure nobody else has seen it.
        unsafe { self.exchange(current, new).map_err(|_| self.boxed(new)) }
    }

    /// `new` as a pointer that the cell may hold.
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
    /// `value` came from there, and nothing else uses it again.
    #[inline]
    unsafe fn boxed(&self, value: *mut T) -> Option<SmrBox<'z, T, H, CPUS>> {
        // SAFETY: by the caller's promise it came from a box of this zone, and is ours.
        (!value.is_null()).then(|| unsafe { SmrBox::from_raw(value, self.zone) })
    }

    /// Stores `new` and retires the value, if that is at `old`. Otherwise returns where it is.
    ///
    /// # Safety
    ///
    /// `new` is from [`SmrCell::adopt`], and the caller gives it up if this succeeds.
    #[inline]
    unsafe fn exchange(&self, old: *mut T, new: *mut T) -> Result<(), *mut T> {
        // Release publishes the new value. Acquire: the old one was written before it is dropped.
        let old = rmw::exchange_pointer::<H::Platform, T>(&self.value, old, new, Ordering::AcqRel)?;
        if !old.is_null() {
            // SAFETY: the cell owned the value and alone led to it, and `load` ties it to a guard.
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
        // SAFETY: the cell owns the value, and every reference to it borrowed the cell. Relaxed:
        // whatever ended those borrows ordered them before this.
        drop(unsafe { self.boxed(self.value.load(Ordering::Relaxed)) });
    }
}

impl<T: fmt::Debug, H: HeapRef, const CPUS: usize> fmt::Debug for SmrCell<'_, T, H, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let guard = self.zone.enter();
        f.debug_tuple("SmrCell").field(&self.load(&guard)).finish()
    }
}
