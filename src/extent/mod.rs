//! Extents: regions of raw memory, and blocks of any size carved from them.
//!
//! One segregated-fit range allocator serves slabs, large blocks, items that are in no slab, and
//! the upper layers' own metadata. Blocks have no headers; the address [`map`] gives their bounds.

mod add;
mod bins;
mod canvas;
mod check;
mod chunks;
mod directory;
mod discard;
mod error;
mod extend;
mod glance;
mod hints;
mod kept;
mod lender;
#[cfg(feature = "linked_list_allocator")]
mod linked_list;
mod map;
mod marks;
mod mask;
mod owner;
mod picture;
mod ranges;
mod region;
mod resize;
mod row;
mod search;
mod slabs;
mod source;
mod static_memory;
#[cfg(all(test, not(loom)))]
pub(crate) mod tests;

use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

pub use canvas::PictureCell;
pub(crate) use canvas::{Canvas, Part};
pub(crate) use chunks::{Purpose, Release};
pub use error::{RegionError, ShrinkError, SourceError};
#[cfg(feature = "std")]
pub(crate) use hints::GRANULE;
pub(crate) use kept::{Kept, KeptList};
pub use lender::Lender;
#[cfg(feature = "linked_list_allocator")]
pub use linked_list::LinkedListSource;
pub(crate) use mask::Mask;
pub(crate) use owner::Owner;
pub use source::{NoSource, Policy, Source};
pub use static_memory::{Claimable, StaticMemory};

use crate::platform::Platform;
use crate::platform::callout::Callout;
use crate::platform::lock::{Lock, Locked};
use crate::platform::sync::Gauge;
pub(crate) use crate::policy::PAGE;
use crate::policy::{self, BACKOFF};
use glance::LastAnswer;
pub(crate) use glance::Room;
use hints::Hints;
pub(crate) use ranges::Ranges;

/// Blocks start and end on multiples of this.
pub(crate) const QUANTUM: usize = 16;

/// The bytes that a block of `size` occupies. `size` is at most `isize::MAX` plus a quantum.
#[inline]
pub(crate) const fn padded(size: usize) -> usize {
    (size + QUANTUM - 1) & !(QUANTUM - 1)
}

/// A pointer to `address` in a region, which may be used for any part of that region.
///
/// A region's provenance is exposed when it is added. A caller's own pointer may cover only the
/// bytes that it asked for, so the heap keeps the address alone, and makes the pointer anew.
///
/// # Safety
///
/// `address` is not 0, as none in a region is.
#[inline(always)]
pub(crate) unsafe fn pointer(address: usize) -> NonNull<u8> {
    // SAFETY: the caller promises that it is not 0.
    unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) }
}

/// `block`, with its region's provenance in place of the caller's. It costs no instruction.
#[inline(always)]
pub(crate) fn widened(block: NonNull<u8>) -> NonNull<u8> {
    // SAFETY: the address is that of a pointer that is not null.
    unsafe { pointer(block.addr().get()) }
}

/// A block, just allocated.
pub(crate) struct Block {
    /// Its first byte.
    pub(crate) start: NonNull<u8>,
    /// It came zeroed from a source, and has held nothing but a free range's links and length.
    untouched: bool,
}

impl Block {
    /// The block at `start`, which may hold anything.
    #[inline]
    pub(crate) fn dirty(start: NonNull<u8>) -> Self {
        Self {
            start,
            untouched: false,
        }
    }

    /// Zeroes the block, without touching pages that are known to be zero.
    ///
    /// # Safety
    ///
    /// It has `size` bytes, a multiple of the quantum unless it is dirty, and is as it was allocated.
    pub(crate) unsafe fn zero(&self, size: usize) {
        // SAFETY: the caller promises a block of `size` bytes, and every write is within those. An
        // untouched one is at least a quantum long.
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

/// A count of blocks or bytes that an upper layer keeps under the extent lock, so that carving a
/// block and counting it take one lock.
pub(crate) struct Tally(Gauge);

impl Tally {
    /// Zero.
    pub(crate) const fn new() -> Self {
        Self(Gauge::new(0))
    }

    /// The count.
    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.get()
    }

    /// Adds `count`. `_locked` is the lock of the extents that the blocks are in.
    #[inline]
    pub(crate) fn add(&self, _locked: &Ranges, count: usize) {
        self.0.set(self.get().wrapping_add(count));
    }

    /// Undoes [`Tally::add`]. Only a free to the wrong zone can take more than was added. The count
    /// then wraps, and the consistency check reports it: no fault can be raised under a lock.
    #[inline]
    pub(crate) fn sub(&self, _locked: &Ranges, count: usize) {
        self.0.set(self.get().wrapping_sub(count));
    }
}

/// Whether [`Extents`] have [`Hints`], which take a KiB or two and let a block be looked up without
/// the lock.
pub(crate) trait Hinting {
    /// None yet, all zeroes.
    const NEW: Self;

    /// The hints, if there are any.
    fn get(&self) -> Option<&Hints>;
}

impl Hinting for Hints {
    const NEW: Self = Self::new();

    #[inline(always)]
    fn get(&self) -> Option<&Hints> {
        Some(self)
    }
}

/// In place of [`Hints`], for a heap that takes the lock for every request anyway.
pub(crate) struct NoHints;

impl Hinting for NoHints {
    const NEW: Self = Self;

    #[inline(always)]
    fn get(&self) -> Option<&Hints> {
        None
    }
}

/// The raw memory of a heap. Nothing points into this value, so it may move.
pub(crate) struct Extents<H = Hints> {
    /// The regions and their free ranges.
    ranges: Lock<Ranges>,
    /// A copy of the free bytes, for estimates without the lock.
    free: Gauge,
    /// A copy of the bytes in all regions, for the same use.
    total: Gauge,
    /// A copy of the bytes on loan, for the same use.
    lent: Gauge,
    /// Some free range may have been set aside, if this is not 0.
    aside: Gauge,
    /// What the source's policy [`expects`](Policy::expects).
    expected: Gauge,
    /// How many pieces a discard under way has finished with, and still holds.
    discarded: Gauge,
    /// The heap is strained while this is not 0. A large request that leaves no free range for
    /// another like it sets it, and each rest of a zone counts it down. It is written without the
    /// lock, since it only steers the caches.
    strain: Gauge,
    /// The free bytes at which the strain ends early. It is written in the same way.
    relief: Gauge,
    /// What came of the latest call to the source.
    last_answer: LastAnswer,
    /// Calls to the source in progress.
    pub(crate) source_calls: Callout,
    /// The way to a region without the lock.
    hints: H,
}

impl Extents {
    /// No memory, all zeroes.
    pub(crate) const fn new() -> Self {
        Self::empty()
    }
}

impl<H: Hinting> Extents<H> {
    /// [`Extents::new`], with or without hints.
    #[inline]
    pub(crate) const fn empty() -> Self {
        Self {
            ranges: Lock::new(Ranges::new()),
            free: Gauge::new(0),
            total: Gauge::new(0),
            lent: Gauge::new(0),
            aside: Gauge::new(0),
            expected: Gauge::new(0),
            discarded: Gauge::new(0),
            strain: Gauge::new(0),
            relief: Gauge::new(0),
            last_answer: LastAnswer::new(),
            source_calls: Callout::new(),
            hints: H::NEW,
        }
    }

    /// Takes the extent lock.
    #[inline]
    pub(crate) fn lock<P: Platform>(&self) -> LockedRanges<'_, P, H> {
        LockedRanges {
            extents: self,
            ranges: self.ranges.lock(),
        }
    }

    /// [`Extents::lock`] without a call, for requests that take no other.
    #[inline(always)]
    pub(crate) fn lock_inline<P: Platform>(&self) -> LockedRanges<'_, P, H> {
        LockedRanges {
            extents: self,
            ranges: self.ranges.lock_inline(),
        }
    }

    /// Updates the copies of the totals, after a region has come, gone or changed its size.
    fn publish(&self, ranges: &Ranges) {
        self.total.set(ranges.total);
        self.lent.set(ranges.lent);
        self.strain.set(0);
    }

    /// Roughly the memory that is still to be had. A source is expected to lend as much again as
    /// it has, or what its policy says.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        (self.free.get()).saturating_add(self.lent.get().max(self.expected.get()))
    }

    /// Roughly the bytes in all regions, and those of them that are free.
    #[inline]
    pub(crate) fn size(&self) -> (usize, usize) {
        let total = self.total.get();
        (total, self.free.get().min(total))
    }

    /// Whether a request has lately left no free range for another like it, or found none.
    #[inline]
    pub(crate) fn is_strained(&self) -> bool {
        self.strain.get() > 0 && self.free.get() < self.relief.get()
    }

    /// Strains the heap, since a request for `size` bytes has left no free range for another like
    /// it.
    #[cold]
    pub(crate) fn strain(&self, size: usize) {
        self.strain.set(BACKOFF.into());
        self.relief.set(policy::relief(size, self.total.get()));
    }

    /// Notes a close call if the `ranges` have no room for another request of `size` bytes, and
    /// that is large even for what a source could lend.
    #[cold]
    #[inline(never)]
    fn note_large_request(&self, ranges: &Ranges, size: usize) {
        if policy::is_large(size, self.room()) && !ranges.has_room_for(size) {
            self.strain(size);
        }
    }

    /// Counts the strain down by one.
    pub(crate) fn ease(&self) {
        if let Some(left) = self.strain.get().checked_sub(1) {
            self.strain.set(left);
        }
    }

    /// Decides whether the block of `size` bytes at `start` has its chunk to itself.
    pub(crate) fn keep_alone<P: Platform>(&self, start: usize, size: usize) {
        let mut ranges = self.lock::<P>();
        ranges.keep_alone(start, size);
        self.aside.set(ranges.lone);
    }

    /// Whether any memory is on loan.
    pub(crate) fn has_chunks(&self) -> bool {
        self.lent.get() != 0
    }

    /// Allocates `size` bytes for the allocator's own use, from free memory only.
    #[inline(never)]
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
        // SAFETY: the caller gives the block up.
        let freed = unsafe { self.lock::<P>().free(start.addr().get(), padded(size)) };
        debug_assert!(freed);
    }
}

/// The held extent lock.
pub(crate) struct LockedRanges<'a, P: Platform, H = Hints> {
    /// Whose lock it is.
    extents: &'a Extents<H>,
    /// What it guards.
    ranges: Locked<'a, Ranges, P>,
}

impl<P: Platform, H: Hinting> LockedRanges<'_, P, H> {
    /// Strains the heap if a caller's request for `size` bytes, served or not, was large and has
    /// left no range for another.
    #[inline(always)]
    pub(crate) fn note_request(&self, size: usize) {
        // The first test only saves working out the room, which is never less than the free bytes.
        if policy::is_large(size, self.ranges.free_bytes()) {
            self.extents.note_large_request(&self.ranges, size);
        }
    }
}

impl<P: Platform, H> Deref for LockedRanges<'_, P, H> {
    type Target = Ranges;

    #[inline]
    fn deref(&self) -> &Ranges {
        &self.ranges
    }
}

impl<P: Platform, H> DerefMut for LockedRanges<'_, P, H> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Ranges {
        &mut self.ranges
    }
}

impl<P: Platform, H> Drop for LockedRanges<'_, P, H> {
    #[inline]
    fn drop(&mut self) {
        self.extents.free.set(self.ranges.free_bytes());
    }
}
