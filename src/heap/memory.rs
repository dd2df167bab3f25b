//! Giving a heap memory.

use core::alloc::Layout;
use core::mem::MaybeUninit;

use super::HeapOn;
use crate::extent::{Fresh, RegionError, Source, SourceError};
use crate::platform::Platform;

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
        self.view().claim_initial();
        // SAFETY: by the caller's promise.
        unsafe { self.shared.extents.add::<P>(start, len, None, Fresh::Dirty) }
    }

    /// [`add_region`](Self::add_region) for memory that the caller owns for ever: bytes, or
    /// `MaybeUninit` bytes.
    ///
    /// # Errors
    ///
    /// If the memory is too small to hold a block, or is a leaked block of this heap.
    pub fn add_memory<B: Byte>(&self, memory: &'static mut [B]) -> Result<(), RegionError> {
        // SAFETY: the reference is unique and for ever, so nobody will read what we leave there.
        unsafe { self.add_region(memory.as_mut_ptr().cast(), memory.len()) }
    }

    /// Adds the `len` bytes at `end` to the region that ends there, so that one block may span
    /// the old end. Steps may be of any size and number.
    ///
    /// It takes time in proportion to `len`, in short holds of the lock.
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
        // SAFETY: by the caller's promise.
        unsafe { self.shared.extents.extend::<P>(end.addr(), len) }
    }

    /// The heap's source.
    pub fn source(&self) -> &S {
        &self.source
    }

    /// Borrows a chunk with room for a block of `bytes` now, as a request would when it must.
    ///
    /// # Errors
    ///
    /// Says how the source refused or misbehaved, which a failed request cannot.
    pub fn add_chunk(&self, bytes: usize) -> Result<(), SourceError> {
        let need = Layout::from_size_align(bytes, 1).map_err(|_| SourceError::TooLarge)?;
        self.view().memory().grow(need)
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
