//! Giving a bare heap memory, and taking it back.

use core::alloc::Layout;

use super::BareHeap;
use crate::extent::{Mask, Purpose, RegionError, Release, ShrinkError, Source, SourceError};
use crate::heap::{Byte, TooManyHooks};
use crate::platform::Platform;
use crate::reclaim::Reclaim;

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// Gives the heap the `len` bytes at `start`, with any alignment.
    ///
    /// # Errors
    ///
    /// Names what is wrong with the region. Nothing has been written to it.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::add_region`](crate::HeapOn::add_region).
    pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller promises that the memory is valid, and that nothing else uses it.
        unsafe { self.claimed().add::<P>(start, len) }
    }

    /// [`add_region`](Self::add_region) for memory that the caller owns for ever.
    ///
    /// # Errors
    ///
    /// If the memory is too small to hold a block, or is a leaked block of this heap.
    pub fn add_memory<B: Byte>(&self, memory: &'static mut [B]) -> Result<(), RegionError> {
        // SAFETY: the reference is unique and static, so nothing else will use these bytes.
        unsafe { self.add_region(memory.as_mut_ptr().cast(), memory.len()) }
    }

    /// Adds the `len` bytes at `end` to the region that ends there.
    ///
    /// # Errors
    ///
    /// Names what is wrong with the extension. Nothing has been written to it.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::extend`](crate::HeapOn::extend).
    pub unsafe fn extend(&self, end: *mut u8, len: usize) -> Result<(), RegionError> {
        // SAFETY: the caller gives the heap this memory, which the region's pointer is valid for.
        unsafe { self.extents.extend::<P>(end, len) }
    }

    /// Takes back the last `len` bytes of the added region that ends at `end`, as
    /// [`HeapOn::shrink_region`](crate::HeapOn::shrink_region) does.
    ///
    /// # Errors
    ///
    /// Says how many bytes are in use there, or what else is wrong. The region is as it was.
    pub fn shrink_region(&self, end: *mut u8, len: usize) -> Result<(), ShrinkError> {
        self.claimed().shrink::<P>(end.addr(), len)
    }

    /// Takes back the whole added region that starts at `start`, and returns its length.
    ///
    /// # Errors
    ///
    /// Says how many of its bytes are in use, or what else is wrong. The region is as it was.
    pub fn remove_region(&self, start: *mut u8) -> Result<usize, ShrinkError> {
        self.claimed().remove::<P>(start.addr())
    }

    /// The heap's source.
    pub fn source(&self) -> &S {
        self.source.adopt_mask(Mask::of::<P>());
        &self.source
    }

    /// Borrows a chunk with room for a block of `bytes` now, as a request would when it must.
    ///
    /// # Errors
    ///
    /// Says how the source refused or misbehaved.
    pub fn add_chunk(&self, bytes: usize) -> Result<(), SourceError> {
        let need = Layout::from_size_align(bytes, 1).map_err(|_| SourceError::TooLarge)?;
        self.extents
            .grow::<P, S>(self.source(), need, &Purpose::New)
    }

    /// Gives wholly free chunks back to the source: all of them, or with [`Reclaim::Trim`] those
    /// that have been so since the last trim. Without a source there is nothing to do.
    pub fn reclaim(&self, level: Reclaim) {
        if level == Reclaim::Trim {
            self.extents.release::<P, S>(&self.source, Release::Idle);
        } else {
            self.extents.release::<P, S>(&self.source, Release::ALL);
            self.extents.discard::<P, S>(&self.source);
        }
    }

    /// The periodic call, which [trims](Reclaim::Trim).
    pub fn tick(&self) {
        self.reclaim(Reclaim::Trim);
    }

    /// Has `hook` called with what a request needs before that fails, as
    /// [`HeapOn::on_low_memory`](crate::HeapOn::on_low_memory) does.
    ///
    /// # Errors
    ///
    /// If the heap already has eight.
    pub fn on_low_memory(&self, hook: fn(Layout)) -> Result<(), TooManyHooks> {
        self.reclaimer.add_hook(hook).ok_or(TooManyHooks)
    }
}
