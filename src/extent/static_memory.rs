//! [`StaticMemory`]: a region that a heap claims on first use.

use core::cell::UnsafeCell;
use core::fmt;
use core::mem::MaybeUninit;

use super::region::{Fresh, Origin};
use super::{Extents, RegionError};
use crate::platform::Platform;
use crate::platform::sync::{self, AtomicBool, Ordering};
use crate::size_class;

/// `N` bytes in `.bss`, for a heap that needs no set-up call.
///
/// The first heap to use it gets it.
///
/// ```
/// use umalloc::{Heap, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
///
/// #[global_allocator]
/// static HEAP: Heap = Heap::with_memory(&MEMORY);
///
/// let answer = Box::new(42_u8);
/// assert!(HEAP.contains(&*answer));
/// ```
pub struct StaticMemory<const N: usize>(pub(crate) Claimable<[MaybeUninit<u8>; N]>);

impl<const N: usize> StaticMemory<N> {
    /// Memory that no heap has claimed. An `N` under 512 does not compile.
    #[must_use]
    pub const fn new() -> Self {
        const { assert!(N >= 512, "a heap needs at least 512 bytes") };
        Self(Claimable {
            claimed: AtomicBool::new(false),
            bytes: UnsafeCell::new([MaybeUninit::zeroed(); N]),
        })
    }
}

impl<const N: usize> Default for StaticMemory<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> fmt::Debug for StaticMemory<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StaticMemory<{N}>")
    }
}

/// Memory for whoever sets the flag first.
pub(crate) struct Claimable<A: ?Sized = [MaybeUninit<u8>]> {
    /// A heap has the memory.
    claimed: AtomicBool,
    /// The memory.
    bytes: UnsafeCell<A>,
}

// SAFETY: only the heap that set `claimed` touches the bytes.
unsafe impl<A: ?Sized> Sync for Claimable<A> {}

impl Extents {
    /// Adds `memory`, unless some heap has claimed it. Once this returns, on any CPU, the next holder
    /// of the lock finds the memory in use. Says whether it was unclaimed when this was called.
    pub(crate) fn claim<P: Platform>(&self, memory: &'static Claimable) -> bool {
        // Relaxed: the flag is set under the lock. Were our next hold the earlier one, this load
        // would happen before that write, and could not see it.
        if memory.claimed.load(Ordering::Relaxed) {
            return false;
        }
        size_class::check_cpu::<P>();
        let mut ranges = self.lock::<P>();
        if !sync::test_and_set::<P>(&memory.claimed) {
            let bytes = memory.bytes.get();
            // SAFETY: the flag makes the memory ours for ever.
            let added = unsafe {
                self.add_locked(
                    &mut ranges,
                    bytes.cast(),
                    bytes.len(),
                    Origin::Added,
                    Fresh::Dirty,
                )
            };
            // It is large enough, so it is refused only if a caller added it by unsafe means.
            debug_assert!(matches!(added, Ok(()) | Err(RegionError::Overlaps)));
        }
        true
    }
}
