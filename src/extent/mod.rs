//! Extents: regions of raw memory, and blocks of any size carved from them.
//!
//! One segregated-fit range allocator serves slabs, large blocks, single items of zones that have
//! not earned a slab, and the upper layers' own metadata. Blocks have no headers; the address
//! [`map`] gives their bounds.

mod add;
mod bins;
mod check;
mod chunks;
mod directory;
mod discard;
mod error;
mod extend;
mod hints;
#[cfg(feature = "linked_list_allocator")]
mod linked_list;
mod map;
mod memory;
mod owner;
mod ranges;
mod region;
mod source;
mod static_memory;

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
// The estimates guard no data, so loom does not model them: each load would multiply its schedules.
use core::sync::atomic::AtomicUsize;

pub(crate) use chunks::Release;
pub use error::{RegionError, SourceError};
#[cfg(feature = "std")]
pub(crate) use hints::GRANULE;
#[cfg(feature = "linked_list_allocator")]
pub use linked_list::LinkedListSource;
pub(crate) use memory::{Feed, Memory};
pub(crate) use owner::{Owner, SlabFinder};
pub(crate) use region::Fresh;
pub use source::{NoSource, Policy, Source};
pub(crate) use static_memory::Claimable;
pub use static_memory::StaticMemory;

use crate::platform::Platform;
use crate::platform::callout::Callout;
use crate::platform::lock::{Lock, Locked};
use crate::platform::sync::Ordering;
use hints::Hints;
use ranges::Ranges;

/// Blocks start and end on multiples of this.
pub(crate) const QUANTUM: usize = 16;

/// Slabs start and end on multiples of this. It need not be the hardware's page size.
pub(crate) const PAGE: usize = 4096;

/// The bytes that a block of `size` occupies. `size` is at most `isize::MAX` plus a quantum.
#[inline]
pub(crate) const fn padded(size: usize) -> usize {
    size.next_multiple_of(QUANTUM)
}

/// A block, just allocated.
pub(crate) struct Block {
    /// Its first byte, with its region's provenance.
    pub(crate) start: NonNull<u8>,
    /// It came zeroed from a source, and has held nothing but a free range's links and length.
    untouched: bool,
}

impl Block {
    /// Zeroes the block, without touching pages that are known to be zero.
    ///
    /// # Safety
    ///
    /// It has `size` bytes, a multiple of the quantum, and nothing has been written to it.
    pub(crate) unsafe fn zero(&self, size: usize) {
        // SAFETY: all three stretches are within the block.
        unsafe {
            if self.untouched {
                self.start.write_bytes(0, size.min(bins::Range::HEAD));
                self.start.add(size - QUANTUM).write_bytes(0, QUANTUM);
            } else {
                self.start.write_bytes(0, size);
            }
        }
    }
}

/// The raw memory of a heap. Nothing points into this value, so it may move.
pub(crate) struct Extents {
    /// The regions and their free ranges.
    ranges: Lock<Ranges>,
    /// A copy of the free bytes, for estimates without the lock.
    free: AtomicUsize,
    /// A copy of the bytes in all regions, likewise.
    total: AtomicUsize,
    /// A copy of the bytes on loan, likewise.
    lent: AtomicUsize,
    /// Calls to the source in progress.
    pub(crate) source_calls: Callout,
    /// The way to a region without the lock.
    hints: Hints,
}

impl Extents {
    /// No memory, all zeroes.
    pub(crate) const fn new() -> Self {
        Self {
            ranges: Lock::new(Ranges::new()),
            free: AtomicUsize::new(0),
            total: AtomicUsize::new(0),
            lent: AtomicUsize::new(0),
            source_calls: Callout::new(),
            hints: Hints::new(),
        }
    }

    /// Takes the extent lock.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    pub(crate) fn lock<P: Platform>(&self) -> LockedRanges<'_, P> {
        LockedRanges {
            extents: self,
            ranges: self.ranges.lock(),
        }
    }

    /// Whether any memory is on loan.
    pub(crate) fn has_chunks(&self) -> bool {
        // Relaxed: a chunk that another CPU is adding just now is not free.
        self.lent.load(Ordering::Relaxed) != 0
    }

    /// Allocates `size` bytes for the allocator's own use, from free memory only.
    pub(crate) fn alloc_metadata<P: Platform>(
        &self,
        size: usize,
        align: usize,
    ) -> Option<NonNull<u8>> {
        Some(self.lock::<P>().alloc(padded(size), align)?.start)
    }

    /// Frees what [`Extents::alloc_metadata`] gave. Other locks may be held, so if a user's wild
    /// free has taken the block away, that is not reported from here.
    ///
    /// # Safety
    ///
    /// The block has `size` bytes, and is not used again.
    pub(crate) unsafe fn free_metadata<P: Platform>(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: by the caller's promise.
        let freed = unsafe { self.lock::<P>().free(start.addr().get(), padded(size)) };
        debug_assert!(freed.is_ok());
    }
}

/// The held extent lock.
pub(crate) struct LockedRanges<'a, P: Platform> {
    /// Whose lock it is.
    extents: &'a Extents,
    /// What it guards.
    ranges: Locked<'a, Ranges, P>,
}

impl<P: Platform> Deref for LockedRanges<'_, P> {
    type Target = Ranges;

    #[inline]
    fn deref(&self) -> &Ranges {
        &self.ranges
    }
}

impl<P: Platform> DerefMut for LockedRanges<'_, P> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Ranges {
        &mut self.ranges
    }
}

impl<P: Platform> Drop for LockedRanges<'_, P> {
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline)]
    fn drop(&mut self) {
        // Relaxed: readers want only estimates, and the lock is still held.
        self.extents
            .free
            .store(self.ranges.free_bytes(), Ordering::Relaxed);
        self.extents
            .total
            .store(self.ranges.total, Ordering::Relaxed);
        self.extents.lent.store(self.ranges.lent, Ordering::Relaxed);
    }
}
