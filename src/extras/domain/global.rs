//! Requests to a set of domains, and `GlobalAlloc`.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{self, NonNull};

use super::{DomainError, Domains, Placement};
use crate::HeapOn;
use crate::core::debug::Site;
use crate::core::source::NoSource;
use crate::core::{AllocError, AllocFlags};
use crate::platform::{Fault, FaultKind, Platform};

impl<P: Platform, const N: usize, const CPUS: usize> Domains<P, N, CPUS> {
    /// [`HeapOn::try_alloc`], in the domains of `placement`. With [`WAIT`](AllocFlags::WAIT) it
    /// waits only once all of them are short, and only if one could ever hold the block. The
    /// set's `dealloc` frees the block.
    ///
    /// # Errors
    ///
    /// Names the cause: there is no such domain, or else why the first domain that was tried had no
    /// block.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_alloc(
        &self,
        layout: Layout,
        placement: Placement,
        flags: AllocFlags,
    ) -> Result<NonNull<u8>, AllocError> {
        let site = Site::here();
        let attempt = |domain: usize, flags| self.heaps[domain].try_alloc_at(layout, flags, site);
        self.serve((layout, Fault::HEAP), placement, flags, attempt)
    }

    /// An allocator that serves every request as `placement` says, for `Vec::new_in` and its like.
    ///
    /// # Errors
    ///
    /// If it names a domain that the set does not have.
    pub const fn placed(
        &self,
        placement: Placement,
    ) -> Result<Placed<'_, P, N, CPUS>, DomainError> {
        match placement {
            Placement::Prefer(domain) | Placement::Only(domain) if domain >= N => {
                Err(DomainError::NoSuchDomain(domain))
            }
            _ => Ok(Placed {
                set: self,
                placement,
            }),
        }
    }

    /// The set with [`Placement::Local`], which is how its own `GlobalAlloc` serves requests.
    #[inline]
    fn local(&self) -> Placed<'_, P, N, CPUS> {
        Placed {
            set: self,
            placement: Placement::Local,
        }
    }

    /// The heap that the live `block` is in.
    #[inline]
    fn owner(&self, block: *mut u8) -> &HeapOn<P, NoSource, CPUS> {
        let address = block.addr();
        if let Some(heap) = self.sole_owner(address) {
            return heap;
        }
        let is_seen = |heap: &&HeapOn<P, NoSource, CPUS>| {
            (heap.core().arena()).is_offered(&heap.core().lookup, address)
        };
        match (self.heaps.iter().find(is_seen))
            .or_else(|| Some(&self.heaps[self.domain_of(block)?]))
        {
            Some(heap) => heap,
            None => P::fatal(&Fault::new(FaultKind::ForeignPointer, address)),
        }
    }

    /// Allocates after a miss. The C ABI, which cannot unwind, lets this be a tail call.
    #[cold]
    #[inline(never)]
    extern "C" fn alloc_slowly(align: usize, size: usize, set: &Self) -> *mut u8 {
        match Layout::from_size_align(size, align) {
            Ok(layout) => set.local().block(layout, AllocFlags::empty()),
            Err(_) => ptr::null_mut(),
        }
    }

    /// Frees a block after a miss, or one whose entry in the table of owners is mixed.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::dealloc`], with the layout in its two parts.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn dealloc_slowly(block: *mut u8, align: usize, size: usize, set: &Self) {
        // SAFETY: the caller gives up a live block of this set, and `size` and `align` are the
        // parts of its valid layout. `owner` finds the heap that it came from.
        unsafe { (set.owner(block)).dealloc(block, Layout::from_size_align_unchecked(size, align)) }
    }
}

// SAFETY: each block comes from one of the heaps, which meet this contract. By the invariant of
// `Owners` their regions do not overlap, so a block goes back to the heap that it came from.
unsafe impl<P: Platform, const N: usize, const CPUS: usize> GlobalAlloc for Domains<P, N, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a home is below `N`, by the invariant of `Orders`.
        let home = unsafe { self.heaps.get_unchecked(self.orders.home::<P>()) };
        match home.hit(layout) {
            Some(block) => block.as_ptr(),
            None => Self::alloc_slowly(layout.align(), layout.size(), self),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `GlobalAlloc::dealloc` requires a live block of this set with this layout. If
        // `sole_owner` names a heap, that is the one that the block came from.
        unsafe {
            let hit = |heap: &HeapOn<P, NoSource, CPUS>| {
                heap.free_hit(NonNull::new_unchecked(block), layout)
            };
            if !self.sole_owner(block.addr()).is_some_and(hit) {
                Self::dealloc_slowly(block, layout.align(), layout.size(), self);
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.local().block(layout, AllocFlags::ZERO)
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of this set with this layout, and a valid new
        // size. A `Placed` takes any block of its set.
        unsafe { self.local().realloc(block, layout, new_size) }
    }
}

/// A set of domains with a [`Placement`], from [`Domains::placed`].
///
/// It is a `GlobalAlloc`, and with one of the `Allocator` features an `Allocator`. A block that is
/// resized stays in its domain while that has room, and is otherwise placed anew.
pub struct Placed<'d, P: Platform, const N: usize, const CPUS: usize = 32> {
    /// The set.
    set: &'d Domains<P, N, CPUS>,
    /// Where its requests go.
    placement: Placement,
}

impl<P: Platform, const N: usize, const CPUS: usize> Placed<'_, P, N, CPUS> {
    /// A block of `layout`, or null.
    #[inline]
    fn block(&self, layout: Layout, flags: AllocFlags) -> *mut u8 {
        let block = self.set.try_alloc(layout, self.placement, flags);
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: every block comes from one of the set's heaps, which meet this contract, and is resized
// or freed by the heap that it came from.
unsafe impl<P: Platform, const N: usize, const CPUS: usize> GlobalAlloc for Placed<'_, P, N, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.block(layout, AllocFlags::empty())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this allocator with this layout, and those
        // are all blocks of the set.
        unsafe { self.set.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.block(layout, AllocFlags::ZERO)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let owner = self.set.owner(block);
        // SAFETY: the caller promises a live block with this layout, and a new size that makes a
        // valid layout and is not 0. The block came from `owner`, and stays live if that cannot
        // resize it. `moved` is then a separate block, and both have at least the smaller size.
        unsafe {
            let live = NonNull::new_unchecked(block);
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            for flags in [AllocFlags::NO_RECLAIM, AllocFlags::empty()] {
                if let Some(resized) = owner.realloc_now(live, layout, new, flags) {
                    return resized.as_ptr();
                }
                let moved = self.block(new, flags);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                    owner.dealloc(block, layout);
                    return moved;
                }
            }
        }
        ptr::null_mut()
    }
}

impl<P: Platform, const N: usize, const CPUS: usize> Clone for Placed<'_, P, N, CPUS> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Platform, const N: usize, const CPUS: usize> Copy for Placed<'_, P, N, CPUS> {}

impl<P: Platform, const N: usize, const CPUS: usize> fmt::Debug for Placed<'_, P, N, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Placed").field(&self.placement).finish()
    }
}
