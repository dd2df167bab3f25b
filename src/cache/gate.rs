//! Opening and closing a port to hits.
//!
//! A hit has no test for a closed port. Closing points the port's gate at a static table whose
//! slots have no buckets. The hit then finds its slot both empty and full, and takes the slow path.

use super::Slot;
use super::table::Header;
use crate::platform::Platform;
use crate::platform::guard::{Access, Port, PortState};
use crate::platform::sync::Ordering;
use crate::size_class::CLASSES;

/// A table with a slot for each size class, and no buckets.
#[repr(C)]
struct NoBuckets(Header, [Slot; CLASSES]);

// SAFETY: only hits use this table, and a hit writes to a slot only if that has a bucket.
unsafe impl Sync for NoBuckets {}

/// The table that the gate of every closed port points to.
static NO_BUCKETS: NoBuckets =
    NoBuckets(Header::new(), [const { Slot::without_bucket() }; CLASSES]);

/// The value of [`Port::gate`] while a port is closed.
const fn no_buckets() -> *mut u8 {
    let table = (&raw const NO_BUCKETS).cast::<Header>();
    table.wrapping_add(1).cast_mut().cast()
}

impl Port {
    /// A closed port whose guard is free. The hosted guard needs this, since its `try_enter` does
    /// not test `ready`, and so must never meet a null gate.
    #[cfg(feature = "std")]
    pub(crate) const fn closed() -> Self {
        Self::with_gate(no_buckets(), true)
    }

    /// Takes the guard of the caller's port for a miss, unless it is held. The caller holds a lock
    /// that every miss at this port takes.
    #[inline]
    pub(crate) fn try_enter_locked<P: Platform>(&self) -> bool {
        // Relaxed: the lock orders misses, and leaving the guard publishes the store to hits.
        if self.gate.load(Ordering::Relaxed).is_null() {
            // This is the port's first miss. `ready` has been clear from the start, so no hit can
            // have entered, and the caller now counts as the guard's holder.
            self.gate.store(no_buckets(), Ordering::Relaxed);
            return true;
        }
        P::Guard::try_enter::<P>(self)
    }

    /// Lets hits use the table, if there is one. `locked` is this port's state, and the caller is
    /// its own CPU.
    #[inline]
    pub(super) fn open(&self, locked: &mut PortState) {
        locked.quiet = false;
        if locked.slots > 0 {
            // Relaxed: the next hit is on this CPU, or is ordered by the guard.
            (self.gate).store(self.table.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }

    /// Sends the owner's requests down the slow path. `_locked` is this port's state. The port must
    /// have had a miss, because `try_enter_locked` knows a new port by its null gate.
    pub(crate) fn close(&self, _locked: &mut PortState) {
        // Relaxed: a hit that still sees the old value uses a table that is still there.
        self.gate.store(no_buckets(), Ordering::Relaxed);
    }
}
