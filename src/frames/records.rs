//! The two records that [`Memory::stats`](crate::MemoryOn::stats) keeps since boot.

use super::state::Allocator;
use crate::platform::Platform;
use crate::platform::sync::Gauge;

/// The least that has been available, and the most that has been refused, in bytes. They are written
/// without a lock, so of two records that are set at the same moment the lesser may stay.
pub(super) struct Records {
    /// The complement of the least, so that it starts as 0.
    not_least: Gauge,
    /// The most.
    pub(super) largest_refused: Gauge,
}

impl Records {
    /// None yet, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            not_least: Gauge::new(0),
            largest_refused: Gauge::new(0),
        }
    }

    /// The least that has been available.
    #[inline]
    pub(super) fn least_available(&self) -> usize {
        !self.not_least.get()
    }

    /// Sets that.
    #[inline]
    pub(super) fn set_least_available(&self, bytes: usize) {
        self.not_least.set(!bytes);
    }

    /// Hears that a request for `bytes` has been refused.
    pub(super) fn note_refusal(&self, bytes: usize) {
        self.largest_refused
            .set(self.largest_refused.get().max(bytes));
    }
}

impl<P: Platform> Allocator<P> {
    /// Hears that `bytes` are free in the heap.
    #[inline]
    pub(super) fn note_available(&self, bytes: usize) {
        let available = (self.bytes(self.slow.spare.get() as u64)).saturating_add(bytes);
        if available < self.slow.records.least_available() && self.slow.total.get() > 0 {
            self.slow.records.set_least_available(available);
        }
    }
}
