//! Giving a heap memory, and taking it back.

use core::alloc::Layout;
use core::mem::MaybeUninit;

use super::HeapOn;
use crate::extent::{Mask, Purpose, RegionError, ShrinkError, Source, SourceError};
use crate::platform::Platform;
use crate::reclaim::Reclaim;

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Gives the heap the `len` bytes at `start`, with any alignment.
    ///
    /// Any number of regions may be added, in any order, at any time, from any CPU. The first
    /// 1.8% of each is set aside to describe the rest, and is written only as it is needed.
    /// Regions that touch stay separate; see [`extend`](Self::extend).
    ///
    /// # Errors
    ///
    /// Names what is wrong with the region. Nothing has been written to it.
    ///
    /// # Safety
    ///
    /// Unless it is refused, the memory is valid for reads and writes, and nothing else uses it,
    /// for as long as the heap or any of its blocks is in use. For a heap that has borrowed from a
    /// source, that includes dropping it.
    pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        self.core().claim_initial();
        // SAFETY: the caller promises that the memory is valid, and that nothing else uses it.
        unsafe { self.core().extents().add::<P>(start, len) }?;
        self.core().zones.caches.wake();
        Ok(())
    }

    /// [`add_region`](Self::add_region) for memory that the caller owns for ever: bytes, or
    /// `MaybeUninit` bytes.
    ///
    /// # Errors
    ///
    /// If the memory is too small to hold a block, or is a leaked block of this heap.
    pub fn add_memory<B: Byte>(&self, memory: &'static mut [B]) -> Result<(), RegionError> {
        // SAFETY: the reference is unique and for ever, so nothing else uses the memory, or can see
        // the bytes that the heap leaves uninitialised.
        unsafe { self.add_region(memory.as_mut_ptr().cast(), memory.len()) }
    }

    /// Adds the `len` bytes at `end` to the region that ends there, so that one block may span
    /// the old end. Steps may be of any size and number.
    ///
    /// It writes only a few words of the new memory, and holds the lock briefly.
    ///
    /// # Errors
    ///
    /// Names what is wrong with the extension. Nothing has been written to it.
    ///
    /// # Safety
    ///
    /// As for [`add_region`](Self::add_region), and the pointer that the region was added with is
    /// valid for the new bytes too.
    pub unsafe fn extend(&self, end: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller gives the heap this memory, which the region's pointer is valid for.
        unsafe { self.core().extents().extend::<P>(end, len) }?;
        self.core().zones.caches.wake();
        Ok(())
    }

    /// Takes back the last `len` bytes of the added region that ends at `end`, as ballooning needs.
    /// The heap never touches them again.
    ///
    /// The tables that describe extended memory lie at a region's end, and move down with it, so up
    /// to 2% of the region just below the new end must be free too. If cached items are in the way,
    /// it first [reclaims](Self::reclaim) them, which may wait for other CPUs.
    ///
    /// # Errors
    ///
    /// Says how many bytes are in use there, or what else is wrong. The region is as it was.
    pub fn shrink_region(&self, end: *mut u8, len: usize) -> Result<(), ShrinkError> {
        self.take_back(|| self.core().extents().shrink::<P>(end.addr(), len))
    }

    /// Takes back the whole added region that starts at `start`, as hot-unplug needs, and returns
    /// its length. It reclaims first if need be, as [`shrink_region`](Self::shrink_region) does.
    ///
    /// # Errors
    ///
    /// Says how many of its bytes are in use, or what else is wrong. The region is as it was.
    pub fn remove_region(&self, start: *mut u8) -> Result<usize, ShrinkError> {
        self.take_back(|| self.core().extents().remove::<P>(start.addr()))
    }

    /// Runs `attempt`, and again with the caches empty if it meets bytes in use.
    fn take_back<T>(&self, attempt: impl Fn() -> Result<T, ShrinkError>) -> Result<T, ShrinkError> {
        self.core().claim_initial();
        attempt().or_else(|error| {
            if !matches!(error, ShrinkError::InUse { .. }) {
                return Err(error);
            }
            self.reclaim(Reclaim::DrainCpu);
            attempt()
        })
    }

    /// The heap's source.
    pub fn source(&self) -> &S {
        self.core.source.adopt_mask(Mask::of::<P>());
        &self.core.source
    }

    /// Borrows a chunk with room for a block of `bytes` now, as a request would when it must.
    ///
    /// # Errors
    ///
    /// Says how the source refused or misbehaved, which a failed request cannot.
    pub fn add_chunk(&self, bytes: usize) -> Result<(), SourceError> {
        let need = Layout::from_size_align(bytes, 1).map_err(|_| SourceError::TooLarge)?;
        self.core()
            .extents()
            .grow_from::<P, S>(self.source(), need, &Purpose::New)?;
        self.core().zones.caches.wake();
        Ok(())
    }
}

/// `u8` or `MaybeUninit<u8>`, for [`HeapOn::add_memory`]. This trait is sealed.
pub trait Byte: sealed::Sealed {}

impl Byte for u8 {}
impl Byte for MaybeUninit<u8> {}

/// Keeps [`Byte`] to types of one byte.
mod sealed {
    /// A type of one byte.
    pub trait Sealed {}

    impl Sealed for u8 {}
    impl Sealed for core::mem::MaybeUninit<u8> {}
}
