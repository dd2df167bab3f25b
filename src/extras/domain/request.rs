//! A request's way through a set of domains.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::{fmt, iter};

use super::set::{DomainError, Domains};
use crate::HeapOn;
use crate::core::debug::Site;
use crate::core::source::NoSource;
use crate::core::{AllocError, AllocFlags, is_shortage, until_served, wait};
use crate::platform::{Fault, FaultKind, Platform};

/// Where a request looks for memory. It tries the first domain and then that one's
/// [fallbacks](Domains::set_fallbacks), in order. Only if none has room does it try them again,
/// with each reclaiming what it can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// This CPU's home, then its fallbacks.
    #[default]
    Local,
    /// This CPU's home alone.
    LocalOnly,
    /// This domain, then its fallbacks.
    Prefer(usize),
    /// This domain alone.
    Only(usize),
    /// The next in turn of the domains that have been given memory and are not kept, then its
    /// fallbacks. Each CPU keeps its own turn.
    RoundRobin,
}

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
        let could_serve = |domain: usize| self.heaps[domain].core().could_ever_serve(layout);
        self.serve(placement, flags, Fault::HEAP, could_serve, attempt)
    }

    /// An allocator that serves every request as `placement` says, for `Vec::new_in` and its like.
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

    /// Calls `attempt` with each domain of `placement` in turn, until one succeeds or fails for a
    /// reason other than a shortage. No domain reclaims until all have been tried without.
    ///
    /// It waits only if some domain `could_serve` the request with everything freed. `name` names the
    /// zone in a fault.
    #[inline]
    pub(super) fn serve<R>(
        &self,
        placement: Placement,
        flags: AllocFlags,
        name: &'static str,
        could_serve: impl Fn(usize) -> bool,
        mut attempt: impl FnMut(usize, AllocFlags) -> Result<R, AllocError>,
    ) -> Result<R, AllocError> {
        let first = match placement {
            Placement::Local | Placement::LocalOnly => self.home(),
            Placement::Prefer(domain) | Placement::Only(domain) if domain < N => domain,
            Placement::Prefer(_) | Placement::Only(_) => return Err(AllocError::NoSuchDomain),
            Placement::RoundRobin => self.take_turn(),
        };
        if matches!(placement, Placement::LocalOnly | Placement::Only(_)) {
            return attempt(first, flags);
        }
        let order = iter::once(first).chain(self.fallbacks(first));
        let heaps = order.clone().map(|domain| self.heaps[domain].core());
        let could_succeed = || order.clone().any(&could_serve);
        let pause = |is_first| wait(heaps.clone(), flags, name, &could_succeed, is_first);
        until_served(flags, pause, |flags| {
            let (quick, mut shortage) = (flags | AllocFlags::NO_RECLAIM, AllocError::OutOfMemory);
            for flags in iter::once(quick).chain((flags != quick).then_some(flags)) {
                for domain in order.clone() {
                    match attempt(domain, flags) {
                        Err(error) if !is_shortage(error) => return Err(error),
                        Err(error) if domain == first => shortage = error,
                        Err(_) => {}
                        Ok(served) => {
                            if domain != first {
                                self.count_spill(first);
                            }
                            return Ok(served);
                        }
                    }
                }
            }
            Err(shortage)
        })
    }

    /// The set with [`Placement::Local`], which is how its own `GlobalAlloc` serves requests.
    fn local(&self) -> Placed<'_, P, N, CPUS> {
        let (set, placement) = (self, Placement::Local);
        Placed { set, placement }
    }

    /// The heap of the live `block`, unless several domains have memory near it.
    #[inline]
    fn sole_owner(&self, block: *mut u8) -> Option<&HeapOn<P, NoSource, CPUS>> {
        self.heaps.get(self.owners.find(block.addr()))
    }

    /// The heap of the live `block`. It takes locks only as a last resort.
    fn owner(&self, block: *mut u8) -> &HeapOn<P, NoSource, CPUS> {
        let (heaps, address) = (|| self.heaps.iter(), block.addr());
        (self.sole_owner(block))
            .or_else(|| heaps().find(|heap| heap.arena().is_offered(&heap.core().lookup, address)))
            .or_else(|| heaps().find(|heap| heap.contains(block)))
            .unwrap_or_else(|| P::fatal(&Fault::new(FaultKind::ForeignPointer, address)))
    }

    /// Frees after a miss. Here and in the next, the C ABI makes the call a tail call, which saves a
    /// hit six instructions.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::dealloc`], with the layout in its two parts.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn dealloc_missed(block: *mut u8, align: usize, size: usize, set: &Self) {
        // SAFETY: the caller gives up a live block with this layout, and `owner` finds its heap.
        unsafe { (set.owner(block)).dealloc(block, Layout::from_size_align_unchecked(size, align)) }
    }

    /// Allocates after a miss.
    #[cold]
    #[inline(never)]
    extern "C" fn alloc_missed(align: usize, size: usize, set: &Self) -> *mut u8 {
        let block = |layout| match set.heaps[set.home()].large_hit(layout) {
            Some(block) => block.as_ptr(),
            None => set.local().block(layout, AllocFlags::empty()),
        };
        Layout::from_size_align(size, align).map_or(ptr::null_mut(), block)
    }
}

// SAFETY: each block comes from one of the heaps, which meet this contract. By the invariant of
// `Owners` their regions do not overlap, so a block goes back to the heap that it came from.
unsafe impl<P: Platform, const N: usize, const CPUS: usize> GlobalAlloc for Domains<P, N, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a home is below `N`, by the invariant of `homes`.
        let home = unsafe { self.heaps.get_unchecked(self.home()) };
        match home.hit(layout) {
            Some(block) => block.as_ptr(),
            None => Self::alloc_missed(layout.align(), layout.size(), self),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block with this layout, which is therefore not null. If
        // `sole_owner` names a heap, the block came from that one.
        unsafe {
            let (sole, live) = (self.sole_owner(block), NonNull::new_unchecked(block));
            if !sole.is_some_and(|heap| heap.free_hit(live, layout)) {
                Self::dealloc_missed(block, layout.align(), layout.size(), self);
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.local().block(layout, AllocFlags::ZERO)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of this set with this layout, and a valid new
        // size. A `Placed` takes any block of its set.
        unsafe { self.local().realloc(block, layout, new_size) }
    }
}

/// A set of domains with a [`Placement`], from [`Domains::placed`].
///
/// It is a `GlobalAlloc`, and with one of the `Allocator` features an `Allocator`. A block that is
/// resized stays in its domain while that has room, and is otherwise placed anew. Only a kept domain
/// reclaims before the others have been tried.
pub struct Placed<'d, P: Platform, const N: usize, const CPUS: usize = 32> {
    set: &'d Domains<P, N, CPUS>,
    placement: Placement,
}

impl<P: Platform, const N: usize, const CPUS: usize> Placed<'_, P, N, CPUS> {
    /// A block of `layout`, or null.
    fn block(&self, layout: Layout, flags: AllocFlags) -> *mut u8 {
        let block = self.set.try_alloc(layout, self.placement, flags);
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: every block comes from one of the set's heaps, which meet this contract, and is resized
// or freed by the heap that it came from.
unsafe impl<P: Platform, const N: usize, const CPUS: usize> GlobalAlloc for Placed<'_, P, N, CPUS> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.block(layout, AllocFlags::empty())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this allocator with this layout, and those
        // are all blocks of the set.
        unsafe { self.set.dealloc(block, layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.block(layout, AllocFlags::ZERO)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let owner = self.set.owner(block);
        let domain = self.set.heaps.iter().position(|heap| ptr::eq(heap, owner));
        let is_kept = domain.is_some_and(|domain| self.set.check_not_kept(domain).is_err());
        // SAFETY: the caller promises a live block with this layout, and a new size that makes a
        // valid layout and is not 0. The block came from `owner`, and stays live if that cannot
        // resize it. `moved` is then a separate block, and both have at least the smaller size.
        unsafe {
            let live = NonNull::new_unchecked(block);
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            // A kept domain has memory of a kind that the others lack, so it reclaims at once.
            let passes = [AllocFlags::NO_RECLAIM, AllocFlags::empty()];
            for flags in passes.into_iter().skip(is_kept.into()) {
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
