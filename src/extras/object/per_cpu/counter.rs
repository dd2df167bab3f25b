//! [`Counter`]: a count that CPUs change without sharing a cache line.

use core::fmt;

use super::{PerCpu, PerCpuZone};
use crate::core::{AllocError, HeapRef};
use crate::platform::sync::{self, AtomicUsize, Ordering};

/// One CPU's part of a [`Counter`].
pub struct Count(AtomicUsize);

impl Count {
    /// What this CPU has added, less what it has subtracted, wrapping.
    #[inline]
    pub fn get(&self) -> usize {
        // Relaxed: a counter guards no data.
        self.0.load(Ordering::Relaxed)
    }
}

impl Default for Count {
    fn default() -> Self {
        Self(AtomicUsize::new(0))
    }
}

impl fmt::Debug for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// A wrapping `usize` count that is cheap to change and costs a load for each CPU to read. No
/// change is lost to an interrupt or a move between CPUs. It orders no other memory.
///
/// ```
/// use umalloc::{Count, Counter, Heap, PerCpuZone, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
/// static COUNTERS: PerCpuZone<Count, &Heap> = PerCpuZone::new(&HEAP, "counter", 32);
///
/// let packets = Counter::new(&COUNTERS)?;
/// packets.add(3);
/// assert_eq!(packets.sum(), 3);
/// # Ok::<(), umalloc::AllocError>(())
/// ```
pub type Counter<'z, H> = PerCpu<'z, Count, H>;

impl<'z, H: HeapRef> Counter<'z, H> {
    /// A counter at zero.
    ///
    /// # Errors
    ///
    /// If there is no memory.
    pub fn new(zone: &'z PerCpuZone<Count, H>) -> Result<Self, AllocError> {
        zone.alloc(|_| Count::default())
    }

    /// Adds `amount` to this CPU's part.
    #[inline]
    pub fn add(&self, amount: usize) {
        sync::add::<H::Platform>(&self.local().0, amount);
    }

    /// Subtracts `amount`, which another CPU may have added, from this CPU's part.
    #[inline]
    pub fn sub(&self, amount: usize) {
        self.add(amount.wrapping_neg());
    }

    /// The sum of all parts. They are read one by one, so it is exact only while nobody changes
    /// them: it may see a subtraction and miss the addition before it.
    pub fn sum(&self) -> usize {
        self.iter().map(Count::get).fold(0, usize::wrapping_add)
    }
}
