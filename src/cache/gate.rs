//! Opening and closing a port to hits.
//!
//! A hit does not ask whether its port is open. A closed port leads it to slots that
//! have no buckets, so the test for an empty or a full bucket, which it makes anyway, fails.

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

/// Where every closed port leads.
static NO_BUCKETS: NoBuckets =
    NoBuckets(Header::new(), [const { Slot::without_bucket() }; CLASSES]);

/// The value of [`Port::gate`] while a port is closed.
const fn no_buckets() -> *mut u8 {
    let table = (&raw const NO_BUCKETS).cast::<Header>();
    table.wrapping_add(1).cast_mut().cast()
}

impl Port {
    /// A closed port whose guard is free, for a guard that enters without looking.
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
            // A new port is not ready, so its guard is as good as taken.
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

    /// Sends the owner's requests down the slow path. `_locked` is this port's state, and the port
    /// has had a miss.
    pub(crate) fn close(&self, _locked: &mut PortState) {
        // Relaxed: a hit that still sees the old value uses a table that is still there.
        self.gate.store(no_buckets(), Ordering::Relaxed);
    }
}
