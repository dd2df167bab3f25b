//! Counting events on all CPUs.

use core::sync::atomic::{AtomicUsize, Ordering};

/// A shared count. Relaxed throughout: it guards no data, and totals are read after a meeting.
pub struct Counter(AtomicUsize);

impl Counter {
    /// Zero.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Adds `amount`, and returns the count before.
    pub fn add(&self, amount: usize) -> usize {
        self.0.fetch_add(amount, Ordering::Relaxed)
    }

    /// The count so far.
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}
