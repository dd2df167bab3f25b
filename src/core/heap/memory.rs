//! Giving a heap memory, and taking it back. These calls are the same for [`HeapOn`] and [`BareHeap`].

use core::alloc::Layout;
use core::mem::MaybeUninit;

use super::{BareHeap, HeapOn, Reclaim, TooManyHooks};
use crate::core::arena::Arena;
use crate::core::region::{RegionError, ShrinkError};
use crate::core::source::{Mask, Source, SourceError};
use crate::core::zone::AllocFlags;
use crate::platform::Platform;

/// The methods, for a heap that has `supply`, `arena`, `settle_deferred`, `clear_the_way` and `resized`.
macro_rules! memory_methods {
    () => {
        /// Gives the heap the `len` bytes at `start`, with any alignment.
        ///
        /// Any number of regions may be added, in any order, at any time, from any CPU. The first
        /// 1.6% of each is set aside to describe the rest, and is written only as it is needed.
        /// Regions that touch stay separate; see [`extend`](Self::extend).
        ///
        /// # Errors
        ///
        /// Names what is wrong with the region. Nothing has been written to it.
        ///
        /// # Safety
        ///
        /// Unless it is refused, the memory is valid for reads and writes, and nothing else uses it,
        /// for as long as the heap or any of its blocks is in use. For a heap that has borrowed from
        /// a source, that includes dropping it.
        pub unsafe fn add_region(&self, start: *mut u8, len: usize) -> Result<(), RegionError> {
            // SAFETY: the caller promises that the memory is valid, and that nothing else uses it.
            unsafe { self.claimed().add::<P>(start, len) }.inspect(|()| self.resized())
        }

        /// [`add_region`](Self::add_region) for memory that the caller owns for ever: bytes, or
        /// `MaybeUninit` bytes.
        ///
        /// # Errors
        ///
        /// If the memory is too small to hold a block, or is a leaked block of this heap.
        pub fn add_memory<B: Byte>(&self, memory: &'static mut [B]) -> Result<(), RegionError> {
            // SAFETY: the reference is unique and for ever, so nothing else uses the memory, or can
            // see the bytes that the heap leaves uninitialised.
            unsafe { self.add_region(memory.as_mut_ptr().cast(), memory.len()) }
        }

        /// Adds the `len` bytes at `end` to the region that ends there, so that one block may span
        /// the old end. Steps may be of any size and number, and each writes little of its memory.
        ///
        /// # Errors
        ///
        /// Names what is wrong with the extension. Nothing has been written to it.
        ///
        /// # Safety
        ///
        /// As for [`add_region`](Self::add_region), and the pointer that the region was added with
        /// is valid for the new bytes too.
        pub unsafe fn extend(&self, end: *mut u8, len: usize) -> Result<(), RegionError> {
            // SAFETY: the caller gives the heap this memory, which the region's pointer is valid for.
            unsafe { self.arena().extend::<P>(end, len) }.inspect(|()| self.resized())
        }

        /// Takes back the last `len` bytes of the added region that ends at `end`, as ballooning
        /// needs. The heap never touches them again.
        ///
        /// If cached items are in the way, it first [reclaims](Self::reclaim) them, which may wait
        /// for other CPUs.
        ///
        /// # Errors
        ///
        /// Says how many bytes are in use there, or what else is wrong. The region is as it was.
        pub fn shrink_region(&self, end: *mut u8, len: usize) -> Result<(), ShrinkError> {
            self.take_back(|arena| arena.shrink::<P>(end.addr(), len))
        }

        /// Takes back the whole added region that starts at `start`, as hot-unplug needs, and returns
        /// its length. It reclaims first if need be, as [`shrink_region`](Self::shrink_region) does.
        ///
        /// # Errors
        ///
        /// Says how many of its bytes are in use, or what else is wrong. The region is as it was.
        pub fn remove_region(&self, start: *mut u8) -> Result<usize, ShrinkError> {
            self.take_back(|arena| arena.remove::<P>(start.addr()))
        }

        /// Runs `attempt`, and again with the caches empty if it meets bytes in use.
        fn take_back<T>(
            &self,
            attempt: impl Fn(&Arena) -> Result<T, ShrinkError>,
        ) -> Result<T, ShrinkError> {
            let mut result = attempt(self.claimed());
            if let Err(ShrinkError::InUse { .. }) = result {
                self.clear_the_way();
                result = attempt(self.arena());
            }
            self.resized();
            result
        }

        /// Whether `pointer` is in the memory that this heap hands out, in use or not.
        pub fn contains<T: ?Sized>(&self, pointer: *const T) -> bool {
            self.claimed().contains::<P>(pointer.addr())
        }

        /// The heap's source.
        pub fn source(&self) -> &S {
            self.supply().source.adopt_mask(Mask::of::<P>());
            &self.supply().source
        }

        /// Borrows a chunk with room for a block of `bytes` now, as a request would when it must.
        ///
        /// # Errors
        ///
        /// Says how the source refused or misbehaved, which a failed request cannot.
        pub fn add_chunk(&self, bytes: usize) -> Result<(), SourceError> {
            let need = Layout::from_size_align(bytes, 1).map_err(|_| SourceError::TooLarge)?;
            (self.arena().borrow::<P, S>(self.source(), &need.into())).inspect(|()| self.resized())
        }

        /// The periodic call, for a timer every few seconds, on any one CPU: gives up what has been
        /// cached or borrowed, but not needed, since the last call. It waits for nobody.
        pub fn tick(&self) {
            self.reclaim(Reclaim::Trim);
        }

        /// Has `hook` called with what a request needs, when caches and source have not been enough.
        ///
        /// Hooks run in the order given, until the request is served, in its context and with no lock
        /// held. They may free, allocate and add memory; a request that they make does not run them
        /// again. A panic in one aborts.
        ///
        /// # Errors
        ///
        /// If the heap already has eight.
        pub fn on_low_memory(&self, hook: fn(Layout)) -> Result<(), TooManyHooks> {
            self.supply().hooks.add::<P>(hook)
        }

        /// The arena, once it has any static memory that the heap was made with, and deferred frees.
        pub(crate) fn claimed(&self) -> &Arena {
            self.supply().claim::<P>(self.arena(), None);
            self.settle_deferred();
            self.arena()
        }
    };
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    memory_methods!();

    /// Where more memory comes from.
    pub(crate) const fn supply(&self) -> &super::Supply<S> {
        &self.core.supply
    }

    /// Does any deferred frees.
    fn settle_deferred(&self) {
        self.core().settle_deferred();
    }

    /// Frees what is in the way of taking memory back.
    fn clear_the_way(&self) {
        self.core().clear_the_way();
    }

    /// Hears that the heap has more or less memory.
    fn resized(&self) {
        self.core().zones.caches.refresh_share();
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    memory_methods!();

    /// Does any deferred frees.
    fn settle_deferred(&self) {
        self.may_lock(AllocFlags::empty());
    }

    /// Nothing is cached.
    fn clear_the_way(&self) {}

    /// Nothing follows the heap's size.
    fn resized(&self) {}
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
