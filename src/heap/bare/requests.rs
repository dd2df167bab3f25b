//! A bare heap's requests: straight to the free ranges, and what is tried before one fails.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::BareHeap;
use crate::extent::{self, Block, Owner, Policy, Purpose, Release, Source, padded};
use crate::heap::global::raw;
use crate::platform::fault::BadFree;
use crate::platform::{Fault, FaultKind, Platform};
use crate::policy::HANDFUL;
use crate::zone::{AllocError, AllocFlags};

/// The bytes of a block for `layout`: whole quanta, and at least one.
pub(super) fn block_len(layout: Layout) -> usize {
    padded(layout.size().max(1))
}

/// Copies `len` bytes `from` one place `to` a lower one that may overlap it. On a small target,
/// `memmove` would be a sixth of the heap's code.
///
/// # Safety
///
/// Both places are in one block of the caller's, and `to` is below `from`.
unsafe fn slide_down(from: NonNull<u8>, to: NonNull<u8>, len: usize) {
    let (distance, mut done) = (from.addr().get() - to.addr().get(), 0);
    while done < len {
        let piece = distance.min(len - done);
        // SAFETY: both pieces are in the caller's block, and are too short to overlap.
        unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), piece) };
        done += piece;
    }
}

/// The address and the length of a live block that a request is to resize.
type Old = (usize, usize);

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// Allocates a block of `layout` as `flags` say, for a caller that can cope with a refusal. See
    /// [`HeapOn::try_alloc`](crate::HeapOn::try_alloc).
    ///
    /// # Errors
    ///
    /// If there is no memory. With [`WAIT`](AllocFlags::WAIT), only if the heap could never hold it.
    pub fn try_alloc(&self, layout: Layout, flags: AllocFlags) -> Result<NonNull<u8>, AllocError> {
        loop {
            if let Some(block) = self.alloc_now(layout, flags) {
                return Ok(block);
            }
            let waits = flags.contains(AllocFlags::WAIT);
            if !(waits
                && self
                    .extents
                    .could_ever_hold::<P>(layout, Policy::of(&self.source)))
            {
                return Err(AllocError::OutOfMemory);
            }
            if !P::wait() {
                P::fatal(&Fault::new(FaultKind::CannotWait, 0));
            }
        }
    }

    /// Frees `block` without its layout, as C's `free` does.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated, and is not used again.
    pub unsafe fn free(&self, block: NonNull<u8>) {
        // SAFETY: the caller promises a live block of this heap, and gives it up.
        unsafe { self.put(block.addr().get(), self.usable_size(block)) }
    }

    /// The bytes of `block` that may be used: at least what was asked for. The block may be freed
    /// or resized with any size from that to this.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated.
    pub unsafe fn usable_size(&self, block: NonNull<u8>) -> usize {
        match self.extents.owner_under_lock::<P>(block.addr().get()) {
            Ok(Owner::Block(len)) => len,
            _ => self.report_bad_free(block.addr().get()),
        }
    }

    /// Whether `pointer` is in the memory that this heap hands out, in use or not.
    pub fn contains<T: ?Sized>(&self, pointer: *const T) -> bool {
        self.claimed().contains::<P>(pointer.addr())
    }

    /// Allocates a block of `layout` as `flags` say, without waiting.
    #[inline]
    fn alloc_now(&self, layout: Layout, flags: AllocFlags) -> Option<NonNull<u8>> {
        // SAFETY: there is no old block to promise anything about.
        let block = unsafe { self.serve(layout, None, flags) }?;
        if flags.contains(AllocFlags::ZERO) {
            // SAFETY: the block has just been allocated with this length, which is whole quanta.
            unsafe { block.zero(block_len(layout)) };
        }
        Some(block.start)
    }

    /// Resizes `block` from `old` to `new`.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`], where the block has the alignment of `new`.
    #[inline]
    unsafe fn realloc_now(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let old = (block.addr().get(), block_len(old));
        // SAFETY: the caller owns the live block, and uses only the result if there is one.
        Some(unsafe { self.serve(new, Some(old), AllocFlags::empty()) }?.start)
    }

    /// A block of `layout`, by every means that `flags` allow. It takes the place of an `old` one,
    /// and has its contents.
    ///
    /// # Safety
    ///
    /// An `old` block is live, is the caller's, and has the layout's alignment. Unless the request
    /// fails, only the result is used afterwards.
    #[inline(never)]
    unsafe fn serve(&self, layout: Layout, old: Option<Old>, flags: AllocFlags) -> Option<Block> {
        let (extents, len, align) = (self.claimed(), block_len(layout), layout.align());
        // SAFETY: the old block is the caller's to resize, and the first success ends the request.
        let attempt = || unsafe {
            match old {
                Some(old) => self.resize(old, len, align).map(Block::dirty),
                None => self.take(len, align),
            }
        };
        let first = attempt();
        if first.is_some() || flags.contains(AllocFlags::NO_RECLAIM) {
            return first;
        }
        let purpose = old.map_or(Purpose::New, |(start, len)| {
            Purpose::Growing(start..start + len)
        });
        let mut hook = 0;
        loop {
            // Another CPU or a handler may take what was found or borrowed, so that is repeated.
            for _ in 0..HANDFUL {
                let found = extents.search::<P>(len, align);
                if let Some(block) = attempt() {
                    return Some(block);
                }
                if !found && !self.borrow(layout, &purpose) {
                    break;
                }
            }
            self.reclaimer.run_hook(hook, layout)?;
            hook += 1;
        }
    }

    /// Gets more free memory for a block of `layout` from the source, and says whether it did.
    #[inline(always)]
    fn borrow(&self, layout: Layout, purpose: &Purpose) -> bool {
        // For most sources the policy is a constant, so only what they need is linked.
        let terms = Policy::of(&self.source);
        (terms.discards && self.extents.take_back_discarded::<P>())
            || (terms.lends && (self.extents.grow::<P, S>(&self.source, layout, purpose)).is_ok())
    }

    /// A block of `len` bytes aligned to `align`, if the quick search finds room.
    #[inline(never)]
    fn take(&self, len: usize, align: usize) -> Option<Block> {
        let mut ranges = self.extents.lock::<P>();
        let block = ranges.place(len, align)?;
        self.used.add(&ranges, len);
        Some(block)
    }

    /// Gives the `old` block `len` bytes from free memory: in place, or else in a new block, or else
    /// by sliding it down into the free range before it. Shrinking always happens in place.
    ///
    /// # Safety
    ///
    /// As for [`BareHeap::serve`].
    #[inline(never)]
    unsafe fn resize(&self, old: Old, len: usize, align: usize) -> Option<NonNull<u8>> {
        let (start, old_len) = old;
        // SAFETY: the old block is the caller's, so it is in a region, and may be resized, moved and
        // freed. If it moves it is growing, so its new place holds all of its bytes.
        unsafe {
            let block = extent::pointer(start);
            if self.resize_in_place(old, len) {
                return Some(block);
            }
            if len <= old_len {
                self.report_bad_free(start);
            }
            if let Some(moved) = self.take(len, align) {
                moved.start.copy_from_nonoverlapping(block, old_len);
                self.put(start, old_len);
                return Some(moved.start);
            }
            let mut ranges = self.extents.lock::<P>();
            let wider = ranges.grow_downwards(old, len, align)?;
            self.used.add(&ranges, wider.1 - old_len);
            drop(ranges);
            let moved = extent::pointer(wider.0);
            slide_down(block, moved, old_len);
            self.resize_in_place(wider, len).then_some(moved)
        }
    }

    /// Gives the `old` block `len` bytes where it is, if there is such a block and it has room. Says
    /// whether it did.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and what is cut off is not used again.
    #[inline(never)]
    unsafe fn resize_in_place(&self, (start, old_len): Old, len: usize) -> bool {
        let mut ranges = self.extents.lock::<P>();
        // SAFETY: the caller owns the block, and gives up what is cut off.
        let resized = unsafe { ranges.resize(start, old_len, len) };
        if resized {
            self.used.add(&ranges, len.wrapping_sub(old_len));
        }
        resized
    }

    /// Frees the block of `len` bytes at `start`, or stops at the fatal hook if there is none.
    ///
    /// # Safety
    ///
    /// If there is such a block, it is the caller's, and is not used again.
    #[inline(never)]
    unsafe fn put(&self, start: usize, len: usize) {
        let mut ranges = self.extents.lock::<P>();
        // SAFETY: the caller gives the block up.
        if !unsafe { ranges.free_anywhere(start, len) } {
            drop(ranges);
            self.report_bad_free(start);
        }
        self.used.sub(&ranges, len);
        drop(ranges);
        if len >= Policy::of(&self.source).huge {
            self.extents.release::<P, S>(&self.source, Release::ALL);
        }
    }

    /// Stops at the fatal hook, since `address` starts no block of the size given. No lock is held.
    #[cold]
    fn report_bad_free(&self, address: usize) -> ! {
        let kind = self.extents.lock::<P>().fault_of_free(address);
        BadFree(kind, address).report::<P>(Fault::HEAP)
    }
}

// SAFETY: a block has at least its layout's size and alignment, each is handed out once, and nothing
// unwinds: every call to a user's code aborts if it panics.
unsafe impl<P: Platform, S: Source> GlobalAlloc for BareHeap<P, S> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::empty()))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this layout.
        unsafe { self.put(block.addr(), block_len(layout)) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::ZERO))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        match Layout::from_size_align(new_size, layout.align()) {
            // SAFETY: the caller promises a live block of `layout`, which is not null and has the
            // alignment of `new`.
            Ok(new) => raw(unsafe { self.realloc_now(NonNull::new_unchecked(block), layout, new) }),
            Err(_) => ptr::null_mut(),
        }
    }
}

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
// SAFETY: every size up to `block_len` gives the same block, and blocks are in regions.
unsafe impl<P: Platform, S: Source> crate::heap::allocator::LayoutHeap for BareHeap<P, S> {
    #[inline]
    fn usable_for(layout: Layout) -> usize {
        block_len(layout)
    }

    #[inline]
    unsafe fn resize_to(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller owns a live block of `old` that has the alignment of `new`.
        unsafe { self.realloc_now(block, old, new) }
    }
}
