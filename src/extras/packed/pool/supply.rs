//! A pool's pages, as they come from its zone and go back.

use super::PoolError;
use crate::{AllocFlags, HeapRef, Zone, ZoneConfig, ZoneFlags, uma_zalloc, uma_zfree};
use core::ptr::NonNull;

/// An item of a pool's zone. It is not freed when dropped.
///
/// # Invariants
/// The pointer leads to initialised bytes that only this value uses. It is not used after the
/// [`Supply`] that it came from has been dropped.
pub(super) struct Memory(NonNull<[u8]>);

// SAFETY: by the type's invariant it is the only user of its bytes, as a `Box<[u8]>` is.
unsafe impl Send for Memory {}
// SAFETY: a shared `Memory` gives only a shared slice.
unsafe impl Sync for Memory {}

impl AsRef<[u8]> for Memory {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: by the type's invariant the bytes are initialised and only this value uses them.
        // The result borrows it.
        unsafe { self.0.as_ref() }
    }
}

impl AsMut<[u8]> for Memory {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the type's invariant the bytes are initialised and only this value uses them.
        // The result borrows it mutably.
        unsafe { self.0.as_mut() }
    }
}

/// A zone of pages.
pub(super) struct Supply<H: HeapRef> {
    /// The zone.
    zone: Zone<H>,
    /// The size of its items.
    size: usize,
}

impl<H: HeapRef> Supply<H> {
    /// A zone of pages of `size` bytes.
    pub(super) const fn new(heap: H, size: usize) -> Self {
        // A page that the pool gives up should reach the heap, not wait in a bucket.
        let config = ZoneConfig::new("packed pages", size).flags(ZoneFlags::NO_BUCKETS);
        let zone = Zone::new(heap, config);
        Self { zone, size }
    }

    /// The size of a page.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// A page of zeros.
    pub(super) fn take(&self) -> Result<Memory, PoolError> {
        let start = uma_zalloc(&self.zone, AllocFlags::ZERO);
        let start = start.map_err(|_| PoolError::OutOfMemory)?;
        // INVARIANT: the item is new and zeroed. `Pages` owns both the supply and its pages, and
        // gives them all back before the supply is dropped.
        Ok(Memory(NonNull::slice_from_raw_parts(start, self.size)))
    }

    /// Gives a page back.
    ///
    /// # Safety
    /// It came from this supply.
    pub(super) unsafe fn give(&self, memory: Memory) {
        // SAFETY: the caller promises that the item is of this zone, which keeps no state. `memory`
        // was its only user, and is consumed.
        unsafe { uma_zfree(&self.zone, memory.0.cast()) }
    }
}
