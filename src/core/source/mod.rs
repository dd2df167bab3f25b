//! Sources: where a heap borrows memory when its regions run out.

mod error;
#[cfg(feature = "linked_list_allocator")]
mod linked_list;
mod mask;
mod pages;
pub(crate) mod static_memory;

use core::alloc::Layout;
use core::ptr::NonNull;

pub use error::SourceError;
#[cfg(feature = "linked_list_allocator")]
pub use linked_list::LinkedListSource;
pub(crate) use mask::Mask;
#[doc(hidden)]
pub use pages::Pages;
pub(crate) use static_memory::Claimable;
#[doc(hidden)]
pub use static_memory::Claimable as __Claimable;
pub(crate) use static_memory::StaticMemory;

use crate::platform::fault::no_unwind;

/// Chunks are asked for in multiples of this. It need not be the hardware's page size.
pub(crate) const PAGE: usize = 4096;

/// Lends a heap more memory, in chunks, and takes it back.
///
/// A source is called with none of the heap's locks held, from whatever context is allocating or
/// reclaiming: on several CPUs at once, and from an interrupt handler that may have interrupted
/// the source itself. A source with a lock therefore masks interrupts while it holds it.
///
/// It may allocate from the heap that it is growing. Such a request is served from free memory or
/// refused; it does not come back to the source. Where a task can move to another CPU meanwhile,
/// that takes [`Platform::task`](crate::platform::Platform::task). A source that does not should
/// [say so](Policy::never_uses_heap). A panic in a source aborts.
///
/// # Safety
///
/// A chunk that [`acquire`](Self::acquire) returns is valid for reads and writes, and is used by
/// nothing else until it is passed to [`release`](Self::release), even if the source is moved
/// meanwhile. If the source is dropped first, its chunks may die with it. [`policy`](Self::policy)
/// is truthful about zeroing, and if it says that chunks are [`contiguous`](Policy::contiguous),
/// those that touch are parts of one allocation.
pub unsafe trait Source: Sync {
    /// Lends at least `layout`, whose size is a multiple of 4,096. A longer chunk is used whole.
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>>;

    /// Takes back a chunk.
    ///
    /// # Safety
    ///
    /// `chunk` is exactly what `acquire` returned for `layout`, and is no longer in use.
    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout);

    /// How the heap should size and treat chunks. This is quick and, unlike the other methods,
    /// does not use the heap.
    fn policy(&self) -> Policy {
        Policy::new()
    }

    /// Hears that the contents of `unused`, part of a lent chunk, do not matter. A source that
    /// maps pages on demand can drop them. It is called only if the policy
    /// [`discards`](Policy::discards). Requests cannot have that memory during the call, so it
    /// comes in pieces of about an eighth of what is free.
    ///
    /// # Safety
    ///
    /// `unused` is part of a chunk on loan, and nobody uses it during the call.
    unsafe fn discard(&self, unused: NonNull<[u8]>) {
        let _ = unused;
    }

    /// Offers the heap's way to mask interrupts, for this crate's own sources. Returns whether
    /// [`acquire`](Self::acquire) may be called now.
    #[doc(hidden)]
    #[inline]
    fn adopt_mask(&self, _: Mask) -> bool {
        true
    }

    /// Memory that the heap takes as a region on first use, for
    /// [`static_memory!`](crate::static_memory). It does not unwind.
    #[doc(hidden)]
    #[inline(always)]
    fn static_memory(&self) -> Option<&'static Claimable> {
        None
    }

    /// The frame allocator, if the source is that. The heap then borrows pages instead of chunks.
    #[doc(hidden)]
    #[inline(always)]
    fn pages(&self) -> Option<&dyn Pages> {
        None
    }
}

// SAFETY: every method goes to `S`, which makes the promises of a `Source`.
unsafe impl<S: Source + ?Sized> Source for &S {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        S::acquire(self, layout)
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        // SAFETY: the caller returns a chunk as `acquire` lent it, which was `S` lending it.
        unsafe { S::release(self, chunk, layout) }
    }

    fn policy(&self) -> Policy {
        S::policy(self)
    }

    unsafe fn discard(&self, unused: NonNull<[u8]>) {
        // SAFETY: the caller promises an unused part of a chunk on loan, which `S` lent.
        unsafe { S::discard(self, unused) }
    }

    fn adopt_mask(&self, mask: Mask) -> bool {
        S::adopt_mask(self, mask)
    }

    fn static_memory(&self) -> Option<&'static Claimable> {
        S::static_memory(self)
    }

    #[inline(always)]
    fn pages(&self) -> Option<&dyn Pages> {
        S::pages(self)
    }
}

/// How a heap sizes and treats the chunks of a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Policy {
    /// The smallest chunk to ask for first.
    pub(crate) min_chunk: usize,
    /// The largest chunk to ask for, unless one request needs more.
    pub(crate) max_chunk: usize,
    /// Memory that the source is expected to have.
    pub(crate) plenty: usize,
    /// A freed block of this size sends free chunks back at once.
    pub(crate) huge: usize,
    /// Chunks are zero.
    pub(crate) zeroed: bool,
    /// `discard` is worth calling.
    pub(crate) discards: bool,
    /// The source may call back into the heap.
    pub(crate) reenters: bool,
    /// Chunks join, and never go back.
    pub(crate) contiguous: bool,
    /// The source may lend. Only the policy of [`NoSource`] says that it never does.
    pub(crate) lends: bool,
}

impl Policy {
    /// Chunks of 16 KiB to 64 MiB, with unknown contents, that go back on reclaim.
    pub const fn new() -> Self {
        Self {
            min_chunk: 4 * PAGE,
            max_chunk: 64 << 20,
            plenty: 0,
            huge: usize::MAX,
            zeroed: false,
            discards: false,
            reenters: true,
            contiguous: false,
            lends: true,
        }
    }

    /// That of `source`.
    #[inline(always)]
    pub(crate) fn of<S: Source + ?Sized>(source: &S) -> Self {
        no_unwind(|| source.policy())
    }

    /// The size of a chunk that is nearest to `size`.
    pub(crate) fn bounded(&self, size: usize) -> usize {
        size.max(self.min_chunk).min(self.max_chunk)
    }

    /// Keeps chunks between these sizes. Each is half of all that is on loan, or what the request
    /// needs if that is more. When the source refuses, smaller ones are tried.
    pub const fn chunk_sizes(self, min: usize, max: usize) -> Self {
        Self {
            min_chunk: min,
            max_chunk: max,
            lends: true,
            ..self
        }
    }

    /// Sizes slabs and caches as if `bytes` more were free than the heap has borrowed so far.
    pub const fn expects(self, bytes: usize) -> Self {
        Self {
            plenty: bytes,
            ..self
        }
    }

    /// Gives wholly free chunks back as soon as a block of `bytes` or more is freed, without
    /// waiting for a reclaim. Only blocks of over 32 KiB count, as smaller ones go to the caches.
    pub const fn releases_after(self, bytes: usize) -> Self {
        Self {
            huge: bytes,
            ..self
        }
    }

    /// Promises that chunks are zero, which spares large zeroed blocks their clearing.
    pub const fn zeroed(self) -> Self {
        Self {
            zeroed: true,
            ..self
        }
    }

    /// Asks for [`Source::discard`] on the large free ranges that a reclaim leaves.
    pub const fn discards(self) -> Self {
        Self {
            discards: true,
            ..self
        }
    }

    /// Says that the source never calls into the heap that it serves.
    ///
    /// The heap then refuses no call for being nested, which without task numbers it must guess
    /// from stack addresses. An interrupt handler may then enter the source that it interrupted.
    /// If the source does use the heap, it may be called again from inside itself, without end.
    pub const fn never_uses_heap(self) -> Self {
        Self {
            reenters: false,
            ..self
        }
    }

    /// Says that each chunk usually starts where the last one ended, and that none can go back, as
    /// with `sbrk` or WebAssembly's `memory.grow`.
    ///
    /// Such chunks join, so that a block may span them or grow into the next. The heap asks only
    /// for what it lacks, or an eighth of what it has, and releases only a chunk that it refuses.
    pub const fn contiguous(self) -> Self {
        Self {
            contiguous: true,
            ..self
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

/// The source of a heap that has only the regions added to it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NoSource;

// SAFETY: it lends nothing.
unsafe impl Source for NoSource {
    fn acquire(&self, _layout: Layout) -> Option<NonNull<[u8]>> {
        None
    }

    unsafe fn release(&self, _chunk: NonNull<[u8]>, _layout: Layout) {}

    #[inline]
    fn policy(&self) -> Policy {
        Policy {
            lends: false,
            ..Policy::new()
        }
    }
}
