//! [`BareHeap`]: the arena alone, behind the heap's interface.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use super::global::raw;
use super::nested::is_nested;
use super::shortage::{Supply, keeping};
use super::wait::{Awaited, wait};
use super::{Reclaim, until_served};
use crate::core::arena::{Arena, Found, Item, Need};
use crate::core::region::{padded, pointer, widened};
use crate::core::source::{NoSource, Policy, Source, StaticMemory};
use crate::core::zone::{AllocError, AllocFlags};
use crate::platform::sync::Gauge;
use crate::platform::{Fault, Invariant, Platform, Portable};

/// A heap without caches, for firmware and boot loaders, where code and static memory count for
/// more than speed. It is on platform `P`, and grows from source `S`.
///
/// It has the methods of [`HeapOn`](crate::HeapOn), but for those that concern CPUs' caches and
/// zones. Every request takes one lock, so it is right on any number of CPUs, and quick on one.
/// Blocks are rounded up to 16 bytes, and a freed one is at once a free range.
///
/// Zones, pools and contexts cannot live in it, and the `debug` feature does not watch it. In every
/// build, each free is checked against the address map, and a bad one that this shows goes to the
/// [fatal hook](Platform::fatal).
///
/// ```
/// use umalloc::{BareHeap, StaticMemory};
///
/// static MEMORY: StaticMemory<{ 1 << 20 }> = StaticMemory::new();
///
/// #[global_allocator]
/// static HEAP: BareHeap = BareHeap::with_memory(&MEMORY);
///
/// let answer = Box::new(42_u8);
/// assert!(HEAP.contains(&*answer));
/// ```
pub struct BareHeap<P: Platform = Portable, S: Source = NoSource> {
    /// The regions and their free ranges.
    arena: Arena,
    /// The bytes in live blocks. The arena's lock guards it.
    pub(crate) used: Gauge,
    /// Where more memory comes from.
    supply: Supply<S>,
    /// The platform and the source stay what they are.
    invariant: Invariant<(P, S)>,
}

/// The length of the block that serves `size` bytes.
pub(crate) fn bare_len(size: usize) -> usize {
    padded(size.max(1))
}

impl<P: Platform> BareHeap<P> {
    /// A heap with no memory yet. It is all zeroes, so a `static` one lands in `.bss`.
    #[must_use]
    pub const fn new() -> Self {
        const { Self::with_source(NoSource) }
    }

    /// A heap over `memory`, which works without any set-up call.
    #[must_use]
    pub const fn with_memory<const N: usize>(memory: &'static StaticMemory<N>) -> Self {
        let mut heap = Self::new();
        heap.supply.initial = Some(&memory.0);
        heap
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// A heap that borrows from `source` as it needs to. Regions may be added too.
    #[must_use]
    pub const fn with_source(source: S) -> Self {
        Self {
            arena: Arena::new(),
            used: Gauge::new(0),
            supply: Supply::new(source, None),
            invariant: PhantomData,
        }
    }

    /// The raw memory.
    pub(crate) fn arena(&self) -> &Arena {
        &self.arena
    }

    /// Where more memory comes from.
    pub(crate) fn supply(&self) -> &Supply<S> {
        &self.supply
    }

    /// Gives wholly free chunks back to the source: all of them, or with [`Reclaim::Trim`] those
    /// that have been so since the last trim. Without a source there is nothing to do.
    pub fn reclaim(&self, level: Reclaim) {
        level.give_back::<P, S>(&self.arena, &self.supply.source);
    }

    /// Allocates a block of `layout` as `flags` say, as [`HeapOn::try_alloc`](super::HeapOn::try_alloc)
    /// does.
    ///
    /// # Errors
    ///
    /// If there is no memory. With [`WAIT`](AllocFlags::WAIT), only if the heap could never hold it.
    pub fn try_alloc(&self, layout: Layout, flags: AllocFlags) -> Result<NonNull<u8>, AllocError> {
        let attempt = |flags| self.alloc_now(layout, flags).ok_or(AllocError::OutOfMemory);
        let could_succeed = || {
            Layout::from_size_align(bare_len(layout.size()), layout.align())
                .is_ok_and(|it| self.arena.could_ever_hold::<P>(it, 0, &self.supply.source))
        };
        let pause = |is_first| wait([self], flags, Fault::HEAP, &could_succeed, is_first);
        until_served(flags, pause, attempt)
    }

    /// Frees `block` without its layout.
    ///
    /// # Safety
    ///
    /// It is a live block that this heap allocated, and is not used again.
    pub unsafe fn free(&self, block: NonNull<u8>) {
        // SAFETY: the caller gives up a live block, and that is its size.
        unsafe {
            if !self.defers(block) {
                self.free_sized(block, self.usable_size(block));
            }
        }
    }

    /// The bytes of `block` that may be used: what was asked for, rounded up to 16.
    ///
    /// # Safety
    ///
    /// It is a live block that this heap allocated.
    pub unsafe fn usable_size(&self, block: NonNull<u8>) -> usize {
        // SAFETY: the caller promises a live block.
        unsafe { self.arena.len_of::<P>(None, block.addr().get()) }
    }

    /// Whether a request with `flags` is not [nested](super::nested). If so, and it may reclaim,
    /// deferred frees have been done.
    #[inline]
    pub(super) fn may_lock(&self, flags: AllocFlags) -> bool {
        if is_nested::<P>(flags, |who| self.supply.is_held_by(&self.arena, who)) {
            return false;
        }
        if P::cpu().is_some() && flags.may_reclaim() {
            // SAFETY: each block was live, and was given up to the list.
            (self.supply.deferred.take::<P>())
                .for_each(|block| unsafe { self.free_sized(block, self.usable_size(block)) });
        }
        true
    }

    /// Defers the free of `block` if that is nested, and says whether it did.
    ///
    /// # Safety
    ///
    /// It is a live block, and if it is deferred, is not used again.
    #[inline]
    unsafe fn defers(&self, block: Item) -> bool {
        let is_nested = !self.may_lock(AllocFlags::NO_RECLAIM);
        if is_nested {
            // SAFETY: the caller gives the block up.
            unsafe { self.supply.deferred.push::<P>(block) };
        }
        is_nested
    }

    /// Allocates a block of `need` from the free ranges, looking as hard as `flags` allow.
    #[inline(never)]
    fn search(&self, need: Layout, flags: AllocFlags) -> Option<Found> {
        let counter = Some((&self.used, need.size()));
        self.arena.search::<P>(need, counter, flags.may_reclaim())
    }

    /// Makes room for a block of `need` as far as `flags` allow, until `attempt` says that it is done.
    #[cold]
    #[inline(never)]
    fn shortage(&self, need: &Need, flags: AllocFlags, attempt: &mut dyn FnMut() -> bool) {
        self.supply
            .shortage::<P>(&self.arena, &(), need, flags, attempt);
    }

    /// Allocates a block of `layout` as `flags` say, without waiting.
    #[inline(never)]
    fn alloc_now(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        let need = Layout::from_size_align(bare_len(layout.size()), layout.align()).ok()?;
        if !self.may_lock(flags) {
            return None;
        }
        let attempt = || self.search(need, flags);
        let mut found = attempt();
        if found.is_none() {
            self.shortage(&need.into(), flags, &mut keeping(&mut found, attempt));
        }
        let found = found?;
        Some(if flags.contains(AllocFlags::ZERO) {
            found.zeroed()
        } else {
            found.block
        })
    }

    /// Frees `block`, or reports that it is no live block of `size` bytes.
    ///
    /// # Safety
    ///
    /// If it is one, it is the caller's, and is not used again.
    #[inline(never)]
    unsafe fn free_sized(&self, block: Item, size: usize) {
        let (mut held, at, len) = (self.arena.lock::<P>(), block.addr().get(), bare_len(size));
        // SAFETY: the caller gives the block up.
        if !unsafe { held.try_release(at, len) } {
            held.report_bad_free(at);
        }
        self.used.sub(len);
        drop(held);
        let policy = Policy::of(&self.supply.source);
        if policy.lends && len >= policy.huge {
            self.arena.give_back::<P, S>(&self.supply.source, false);
        }
    }

    /// Resizes `block` from `old` to `new`: where it lies, by moving it, or by sliding it down.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`], where the block has the alignment of `new`.
    pub(super) unsafe fn resize(&self, block: Item, old: Layout, new: Layout) -> Option<Item> {
        let (block, flags) = (widened(block), AllocFlags::empty());
        let (at, from, to) = (
            block.addr().get(),
            bare_len(old.size()),
            bare_len(new.size()),
        );
        let need = Layout::from_size_align(to, new.align()).ok()?;
        if !self.may_lock(flags) {
            return None;
        }
        let recount = || self.used.set(self.used.get() - from + to);
        // SAFETY: the caller owns the block, and uses only the result. A new block is distinct from
        // it, and both have at least the smaller size.
        let attempt = || unsafe {
            let mut held = self.arena.lock::<P>();
            match held.resize(at, from, to) {
                Some(true) => {
                    recount();
                    return Some(block);
                }
                Some(false) => drop(held),
                None => held.report_bad_free(at),
            }
            if let Some(Found { block: moved, .. }) = self.search(need, flags) {
                moved.copy_from_nonoverlapping(block, from.min(to));
                self.free_sized(block, from);
                return Some(moved);
            }
            let lower = self.arena.slide::<P>(at, from, to, need.align())?;
            let _held = self.arena.lock::<P>();
            recount();
            Some(pointer(lower))
        };
        let mut resized = None;
        {
            // Through a pointer, so that the attempt is compiled once.
            let attempt: &mut dyn FnMut() -> bool = &mut keeping(&mut resized, attempt);
            if !core::hint::black_box(&mut *attempt)() {
                let need = Need {
                    block: need,
                    grows_from: from,
                };
                self.shortage(&need, flags, attempt);
            }
        }
        resized
    }
}

impl<P: Platform, S: Source> Awaited<P> for BareHeap<P, S> {
    fn is_interrupted(&self) -> bool {
        is_nested::<P>(AllocFlags::empty(), |who| {
            self.supply.is_held_by(&self.arena, who)
        })
    }
}

// SAFETY: a block has at least the layout's size and its alignment, each is handed out once, and
// nothing unwinds: every call to a user's code aborts if it panics.
unsafe impl<P: Platform, S: Source> GlobalAlloc for BareHeap<P, S> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::empty()))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this layout, which is not null.
        unsafe {
            let block = NonNull::new_unchecked(block);
            if !self.defers(block) {
                self.free_sized(block, layout.size());
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::ZERO))
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        // SAFETY: the caller promises a live block of `layout`, which is not null and has the
        // alignment of `new`.
        raw(unsafe { self.resize(NonNull::new_unchecked(block), layout, new) })
    }
}

impl<P: Platform> Default for BareHeap<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform, S: Source> Drop for BareHeap<P, S> {
    fn drop(&mut self) {
        // Without chunks there is nothing to give back, and the regions may be gone already.
        if self.arena.has_chunks() {
            self.may_lock(AllocFlags::empty());
            self.arena.give_back::<P, S>(&self.supply.source, false);
        }
    }
}

impl<P: Platform, S: Source> fmt::Debug for BareHeap<P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BareHeap").field(&self.totals()).finish()
    }
}
