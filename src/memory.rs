//! [`Memory`]: a heap on frames, set up in one call.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ops::{Deref, Range};

use crate::core::source::Source;
use crate::core::{Backing, Bytes, Core};
use crate::frames::{FrameConfig, FrameError, Frames};
use crate::platform::guard::Cpus;
use crate::platform::{Kernel, Platform};
use crate::{HeapOn, HeapRef};

/// All of a kernel's RAM: a heap and page frames, between which pages move as either needs them.
///
/// ```no_run
/// #[global_allocator]
/// static MEMORY: umalloc::Memory = umalloc::Memory::new();
///
/// # let (offset, kernel_image) = (0, 0..0);
/// # fn usable_ranges() -> core::iter::Empty<core::ops::Range<u64>> { core::iter::empty() }
/// # mod page_cache { pub fn evict(_: usize) {} }
/// // SAFETY: all RAM is mapped at `offset`, and nothing else of it is in use.
/// unsafe { MEMORY.init(offset, || usable_ranges(), &[kernel_image]) }?;
///
/// let frame = MEMORY.frames().alloc()?;
/// MEMORY.on_low_memory(|need| page_cache::evict(need.size()))?;
/// println!("{}", MEMORY.stats());
/// # Ok::<(), umalloc::frames::FrameError>(())
/// ```
///
/// `P` is the [platform](crate::platform), and CPUs have caches as for [`HeapOn`]. [`MemoryOn`] has
/// the methods.
pub type Memory<P = Kernel, const CPUS: usize = 32> = MemoryOn<P, CPUS>;

/// [`Memory`] on platform `P`.
///
/// It dereferences to its heap, and goes wherever a heap does. The hooks of that heap's
/// [`on_low_memory`](HeapOn::on_low_memory) hear of requests for frames too.
pub struct MemoryOn<P: Platform, const CPUS: usize = 32>(HeapOn<P, Frames<P, CPUS>, CPUS>);

impl<P: Platform, const CPUS: usize> MemoryOn<P, CPUS> {
    /// No memory yet. Its frames will have 4 KiB.
    #[must_use]
    pub const fn new() -> Self {
        // A constant is written straight to its place, even unoptimised, and spares a small stack.
        const { Self::with_config(FrameConfig::new()) }
    }

    /// No memory yet. Its frames will be as `config` says.
    #[must_use]
    pub const fn with_config(config: FrameConfig) -> Self {
        Self(HeapOn::with_source(Frames::new(config.awaiting_init())))
    }

    /// Takes over the whole frames that lie in a `usable` range of physical addresses, and in no
    /// `reserved` one. Ranges may be in any order, unaligned, empty or overlapping.
    ///
    /// There is no heap yet to copy the map to, so `usable` is called many times.
    ///
    /// # Errors
    ///
    /// If it has succeeded before, `offset` is not a multiple of the frame size, a range is reversed,
    /// or no range has room for the tables and a frame. Those take about 70 KiB with 32 caches.
    /// Nothing has changed.
    ///
    /// # Safety
    ///
    /// - Each of the frames stays mapped for reads and writes at its address plus `offset`, wrapping,
    ///   as memory outside any Rust allocation or with exposed provenance. With an `offset` of 0, frame 0
    ///   may be among them; no other is at the null pointer.
    /// - Nothing else uses them. That includes what `usable` reads, which gives the same ranges each time.
    /// - No other call of `init` is in progress, and this value does not move afterwards, as a `static`
    ///   cannot.
    pub unsafe fn init<I: IntoIterator<Item = Range<u64>>>(
        &self,
        offset: usize,
        usable: impl Fn() -> I,
        reserved: &[Range<u64>],
    ) -> Result<(), FrameError> {
        let usable = |visit: &mut dyn FnMut(_)| usable().into_iter().for_each(visit);
        let reserved = |visit: &mut dyn FnMut(_)| reserved.iter().cloned().for_each(visit);
        // SAFETY: the caller promises the mapping and the frames. The heap lies in this value, as the
        // frame allocator does, and that does not move.
        unsafe {
            self.frames().init(offset, &usable, &reserved)?;
            self.frames().set_borrower(&self.0);
        }
        Ok(())
    }

    /// Takes over the whole frames in `range` too: a boot loader's data that is no longer needed, or
    /// memory that has been plugged in.
    ///
    /// # Errors
    ///
    /// Before [`init`](Self::init), or if the range has no whole frame, or one that was added before.
    /// Or if no frames in a row, old or new, hold its tables.
    ///
    /// # Safety
    ///
    /// The frames are mapped as those of `init` are, nothing else uses them, and no other call is adding
    /// them.
    pub unsafe fn add(&self, range: Range<u64>) -> Result<(), FrameError> {
        if self.stats().total == 0 {
            return Err(FrameError::NotInitialized);
        }
        // SAFETY: the caller promises that the frames are mapped and unused.
        unsafe { self.frames().add_mapped([range], []) }.map(drop)
    }

    /// The frame allocator.
    #[inline(always)]
    pub const fn frames(&self) -> &Frames<P, CPUS> {
        &self.0.supply().source
    }

    /// How much memory there is. It takes one lock and walks nothing.
    pub fn stats(&self) -> MemoryStats {
        MemoryStats::of(&self.0, self.frames())
    }
}

/// The figures of [`Memory`], in bytes. While other CPUs are at work they are from slightly different
/// moments. A figure that does not fit a `usize` is `usize::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MemoryStats {
    /// All that is managed.
    pub total: usize,
    /// What is free, in the frames and in the heap. Items in the heap's caches count as used, and so
    /// does all that a zone with a source of its own has borrowed.
    pub available: usize,
    /// What the heap uses: blocks and items, live or cached, and its own records.
    pub heap_used: usize,
    /// The least that has been available, to within what the caches hold.
    pub least_available: usize,
    /// The largest request that has been refused for lack of memory, or 0.
    pub largest_refused: usize,
}

impl MemoryStats {
    /// The figures of `heap`, and of the `frames` that it borrows from.
    #[doc(hidden)]
    pub fn of<P: Platform, S: Source, const M: usize, const N: usize>(
        heap: &HeapOn<P, S, M>,
        frames: &Frames<P, N>,
    ) -> Self {
        let arena = heap.arena();
        let (in_heap, heap_total) = (arena.available(), arena.total.get());
        let [total, in_frames, least_available, largest_refused] = frames.figures(in_heap);
        // Regions that were added to the heap itself count too.
        let total = total.saturating_add(heap_total.saturating_sub(arena.on_loan.get()));
        Self {
            total,
            available: in_frames.saturating_add(in_heap).min(total),
            heap_used: heap_total.saturating_sub(in_heap),
            least_available,
            largest_refused,
        }
    }
}

impl fmt::Display for MemoryStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = |figure: usize| Bytes(figure as u64);
        let (available, total) = (bytes(self.available), bytes(self.total));
        let (least, heap) = (bytes(self.least_available), bytes(self.heap_used));
        write!(f, "{available} of {total} available (least {least}), ")?;
        match self.largest_refused {
            0 => write!(f, "heap {heap}, nothing refused"),
            most => write!(f, "heap {heap}, largest refusal {}", bytes(most)),
        }
    }
}

impl<P: Platform, const CPUS: usize> Deref for MemoryOn<P, CPUS> {
    type Target = HeapOn<P, Frames<P, CPUS>, CPUS>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<P: Platform, const CPUS: usize> Default for MemoryOn<P, CPUS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform, const CPUS: usize> fmt::Debug for MemoryOn<P, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Memory").field(&self.stats()).finish()
    }
}

// SAFETY: every call goes to the heap, which makes the same promises.
unsafe impl<P: Platform, const CPUS: usize> GlobalAlloc for MemoryOn<P, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller makes the same promise.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller makes the same promise.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller makes the same promise.
        unsafe { self.0.realloc(block, layout, new_size) }
    }
}

impl<P: Platform, const CPUS: usize> HeapRef for &MemoryOn<P, CPUS> {}

// SAFETY: every copy of a reference is to the same heap.
unsafe impl<P: Platform, const CPUS: usize> Backing for &MemoryOn<P, CPUS> {
    type Platform = P;
    type Source = Frames<P, CPUS>;
    type Heap = HeapOn<P, Self::Source, CPUS>;

    #[inline(always)]
    fn heap(&self) -> &Self::Heap {
        &self.0
    }

    #[inline(always)]
    fn cpus(&self) -> &Cpus {
        self.0.cpus()
    }

    #[inline]
    fn core(&self) -> &Core<P, Self::Source> {
        self.0.core()
    }
}

#[cfg(any(
    feature = "allocator-api2",
    feature = "allocator-api2-v02",
    feature = "nightly"
))]
mod allocator {
    use core::alloc::Layout;
    use core::ptr::NonNull;

    use super::{MemoryOn, Platform};
    use crate::core::allocator::{Blocks, impl_allocator};

    // SAFETY: every call goes to the heap, which makes the same promises. The caller of `init` promised
    // that the value does not move.
    unsafe impl<P: Platform, const CPUS: usize> Blocks for MemoryOn<P, CPUS> {
        #[inline]
        fn allocate_block(&self, layout: Layout, zeroed: bool) -> Option<NonNull<[u8]>> {
            self.0.allocate_block(layout, zeroed)
        }

        #[inline]
        unsafe fn deallocate_block(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: the caller makes the same promise.
            unsafe { self.0.deallocate_block(block, layout) }
        }

        unsafe fn resize_block(
            &self,
            block: NonNull<u8>,
            old: Layout,
            new: Layout,
        ) -> Option<NonNull<[u8]>> {
            // SAFETY: the caller makes the same promise.
            unsafe { self.0.resize_block(block, old, new) }
        }
    }

    impl_allocator!([P: Platform, const CPUS: usize] MemoryOn<P, CPUS>);
}
