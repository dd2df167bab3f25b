//! A source over a `linked_list_allocator` heap.

use core::alloc::Layout;
use core::fmt;
use core::marker::PhantomData;
use core::ptr::NonNull;

use linked_list_allocator::Heap;

use super::PAGE;
use super::mask::{Adopted, Mask};
use super::{Policy, Source};
use crate::platform::fault::no_unwind;
use crate::platform::lock::Lock;
use crate::platform::{Invariant, Platform, Portable};

/// Lends chunks of a [`linked_list_allocator::Heap`], which others may go on using.
///
/// `P` masks interrupts around the lock. With the default, which masks nothing, the source masks as
/// its heap does, from when that heap first grows or shows it through
/// [`source`](crate::HeapOn::source). The heap is refused while a call that began earlier is still
/// at work, so no handler ever waits for the code that it interrupted.
///
/// ```
/// use core::mem::MaybeUninit;
/// use umalloc::{HeapOn, platform::Portable, source::LinkedListSource};
///
/// static HEAP: HeapOn<Portable, LinkedListSource> = HeapOn::with_source(LinkedListSource::new());
///
/// let memory = vec![MaybeUninit::uninit(); 100 << 10].leak();
/// // SAFETY: the lender is set up, not replaced.
/// unsafe { HEAP.source().with(|list| list.init_from_slice(memory)) };
/// HEAP.add_chunk(1000)?;
/// assert!(HEAP.source().free_bytes() < 99 << 10);
/// # Ok::<(), umalloc::source::SourceError>(())
/// ```
pub struct LinkedListSource<P = Portable> {
    /// The lender.
    heap: Lock<Heap>,
    /// The heap's mask, if `P` has none.
    mask: Adopted<P>,
    /// The platform of the lock.
    _platform: Invariant<P>,
}

impl<P: Platform> LinkedListSource<P> {
    /// A source over an empty heap, to be set up through [`with`](Self::with).
    #[must_use]
    pub const fn new() -> Self {
        Self::over(Heap::empty())
    }

    /// A source over `heap`.
    const fn over(heap: Heap) -> Self {
        Self {
            heap: Lock::new(heap),
            mask: Adopted::new(),
            _platform: PhantomData,
        }
    }

    /// Runs `work` on the lender, under its lock and with interrupts masked.
    fn locked<R>(&self, work: impl FnOnce(&mut Heap) -> R) -> R {
        self.mask.run(|| work(&mut self.heap.lock::<P>()))
    }

    /// Runs `work` on the lender, under its lock and with interrupts masked: to set it up, extend
    /// it, allocate from it or read its figures. `work` must not allocate from the heap that this
    /// source serves, which could deadlock.
    ///
    /// # Safety
    ///
    /// `work` does not replace the lender while any of its memory is on loan.
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut Heap) -> R) -> R {
        self.locked(work)
    }

    /// The lender's free bytes.
    pub fn free_bytes(&self) -> usize {
        self.locked(|heap| heap.free())
    }
}

impl<P: Platform> Default for LinkedListSource<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform> From<Heap> for LinkedListSource<P> {
    fn from(heap: Heap) -> Self {
        Self::over(heap)
    }
}

impl<P> fmt::Debug for LinkedListSource<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LinkedListSource").finish_non_exhaustive()
    }
}

// SAFETY: a chunk is an allocation of the lender, whose memory is `'static`.
unsafe impl<P: Platform> Source for LinkedListSource<P> {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let start = no_unwind(|| self.locked(|heap| heap.allocate_first_fit(layout))).ok()?;
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        // SAFETY: the caller returns what `acquire` allocated with this layout.
        self.locked(|heap| unsafe { heap.deallocate(chunk.cast(), layout) });
    }

    fn policy(&self) -> Policy {
        Policy::new()
            .chunk_sizes(2 * PAGE, 64 << 20)
            .never_uses_heap()
    }

    fn adopt_mask(&self, mask: Mask) -> bool {
        self.mask.adopt(mask)
    }
}
