//! The atomic types, and the few read-modify-write operations, for every target.

#[cfg(not(loom))]
pub(crate) use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
pub(crate) use core::sync::atomic::{Ordering, compiler_fence};

#[cfg(loom)]
pub(crate) use super::model::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};

pub(crate) use imp::{RawLock, add, replace};

/// A figure that is written under a lock, and may be read without it.
///
/// Relaxed: the lock orders writers, and a reader without it wants only a recent figure. It guards
/// no data, so loom does not model it: each load would multiply its schedules.
pub(crate) struct Gauge(core::sync::atomic::AtomicUsize);

impl Gauge {
    /// A gauge that shows `figure`.
    pub(crate) const fn new(figure: usize) -> Self {
        Self(core::sync::atomic::AtomicUsize::new(figure))
    }

    /// The figure.
    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Changes the figure. The lock is held.
    #[inline]
    pub(crate) fn set(&self, figure: usize) {
        self.0.store(figure, Ordering::Relaxed);
        #[cfg(loom)]
        super::model::stored_atomically(self.0.as_ptr().addr());
    }

    /// Adds `amount`. The lock is held.
    #[inline]
    pub(crate) fn add(&self, amount: usize) {
        self.set(self.get() + amount);
    }

    /// Takes away `amount`, which has been added. The lock is held.
    #[inline]
    pub(crate) fn sub(&self, amount: usize) {
        debug_assert!(amount <= self.get());
        self.set(self.get().wrapping_sub(amount));
    }
}

/// With compare-and-swap.
#[cfg(target_has_atomic = "8")]
#[allow(
    clippy::extra_unused_type_parameters,
    reason = "the other implementation needs the platform"
)]
mod imp {
    use super::{AtomicBool, AtomicUsize, Ordering};
    use crate::platform::Platform;
    #[cfg(loom)]
    pub(crate) use crate::platform::model::RawLock;

    /// Keeps other CPUs out, once interrupts are masked. It holds a number for its holder, or 0.
    #[cfg(not(loom))]
    pub(crate) struct RawLock(AtomicUsize);

    #[cfg(not(loom))]
    impl RawLock {
        /// An open lock, all zeroes.
        pub(crate) const fn new() -> Self {
            Self(AtomicUsize::new(0))
        }

        /// Takes the lock for `holder`, which is not 0, if it is open.
        #[inline]
        pub(crate) fn try_lock(&self, holder: usize) -> bool {
            // Acquire: pairs with `unlock`. A failure orders nothing.
            (self
                .0
                .compare_exchange(0, holder, Ordering::Acquire, Ordering::Relaxed))
            .is_ok()
        }

        /// Who seems to hold it, or 0. Reads only, so that waiters share the line.
        #[inline]
        pub(crate) fn holder(&self) -> usize {
            // Relaxed: a hint, but for the caller's own CPU, whose stores it sees in order.
            self.0.load(Ordering::Relaxed)
        }

        /// Opens the lock.
        ///
        /// # Safety
        ///
        /// The caller holds it.
        #[inline]
        pub(crate) unsafe fn unlock(&self) {
            // Release: publishes the holder's work to the next.
            self.0.store(0, Ordering::Release);
        }
    }

    /// Stores `value` in `flag` and returns what it was.
    #[inline]
    pub(crate) fn replace<P: Platform>(flag: &AtomicBool, value: bool) -> bool {
        // Acquire: whoever stored the opposite published its work with a release store.
        flag.swap(value, Ordering::Acquire)
    }

    /// Adds to `counter`, wrapping.
    #[inline]
    pub(crate) fn add<P: Platform>(counter: &AtomicUsize, amount: usize) {
        // Relaxed: a counter guards no data.
        counter.fetch_add(amount, Ordering::Relaxed);
    }
}

/// Without compare-and-swap, where [`Platform`](super::Platform) promises that masking keeps
/// everyone out and orders memory. That is why relaxed accesses are enough here.
#[cfg(not(target_has_atomic = "8"))]
mod imp {
    use super::{AtomicBool, AtomicUsize, Ordering};
    use crate::platform::Platform;
    use crate::platform::lock::Masked;

    /// Nothing: the mask is the lock.
    pub(crate) struct RawLock;

    impl RawLock {
        /// An open lock.
        pub(crate) const fn new() -> Self {
            Self
        }

        /// Always succeeds.
        pub(crate) fn try_lock(&self, _holder: usize) -> bool {
            true
        }

        /// Nobody else can hold it.
        pub(crate) fn holder(&self) -> usize {
            0
        }

        /// Does nothing.
        ///
        /// # Safety
        ///
        /// The caller holds the lock.
        pub(crate) unsafe fn unlock(&self) {}
    }

    /// Stores `value` in `flag` and returns what it was.
    pub(crate) fn replace<P: Platform>(flag: &AtomicBool, value: bool) -> bool {
        let _masked = Masked::<P>::new();
        // Acquire: the opposite is stored outside the mask, by a release store.
        let was = flag.load(Ordering::Acquire);
        if was != value {
            flag.store(value, Ordering::Relaxed);
        }
        was
    }

    /// Adds to `counter`, wrapping.
    pub(crate) fn add<P: Platform>(counter: &AtomicUsize, amount: usize) {
        let _masked = Masked::<P>::new();
        let sum = counter.load(Ordering::Relaxed).wrapping_add(amount);
        counter.store(sum, Ordering::Relaxed);
    }
}
