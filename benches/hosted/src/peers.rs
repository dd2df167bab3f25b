//! The allocators that manage a fixed region, behind one interface. Those without a lock of their
//! own get a `spin` lock.

#![allow(
    clippy::declare_interior_mutable_const,
    reason = "each use of `EMPTY` is a new heap"
)]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::{iter, mem};

use spin::mutex::SpinMutex;
use umalloc::platform::Platform;
use umalloc::{HeapOn, Memory};

use crate::region::{PAGE, Region};

/// An allocator that is given its memory.
pub trait RegionHeap: GlobalAlloc + Sized {
    /// A heap without memory.
    const EMPTY: Self;

    /// Gives the heap its memory. Returns `false` if the region is too small for it.
    ///
    /// # Safety
    /// The region is the heap's alone, and outlives it. The heap does not move afterwards.
    unsafe fn try_give(&self, region: &Region) -> bool;

    /// Gives the heap a region that is known to be large enough.
    ///
    /// # Safety
    /// As for [`Self::try_give`].
    unsafe fn give(&self, region: &Region) {
        // SAFETY: the caller makes the same promise.
        let taken = unsafe { self.try_give(region) };
        assert!(taken, "a region of {} bytes was refused", region.size());
    }
}

/// Gives `heap` a region of `size` bytes that is never freed.
pub fn give_for_ever(heap: &'static impl RegionHeap, size: usize) {
    let region = Region::new(size);
    // SAFETY: the region is fresh and is never freed, and the heap is borrowed for ever.
    unsafe { heap.give(&region) };
    mem::forget(region);
}

/// A heap together with its region.
pub struct OnRegion<H> {
    /// Declared first, so that it is dropped before its memory.
    heap: Rc<H>,
    /// The heap's memory.
    region: Region,
}

impl<H: RegionHeap> OnRegion<H> {
    /// A fresh heap on `size` bytes.
    pub fn new(size: usize) -> Self {
        let (heap, region) = (Rc::new(H::EMPTY), Region::new(size));
        // SAFETY: both are fresh, the heap stays in its `Rc`, and the region is dropped after it.
        unsafe { heap.give(&region) };
        Self { heap, region }
    }

    /// The heap.
    pub fn heap(&self) -> &H {
        &self.heap
    }

    /// Its memory.
    pub fn region(&self) -> &Region {
        &self.region
    }
}

impl<P: Platform, const CPUS: usize> RegionHeap for HeapOn<P, umalloc::source::NoSource, CPUS> {
    const EMPTY: Self = Self::new();

    unsafe fn try_give(&self, region: &Region) -> bool {
        // SAFETY: the region is the heap's alone, and outlives it.
        unsafe { self.add_region(region.start(), region.size()) }.is_ok()
    }
}

/// The offset of the direct map of a [`Memory`] on `region`, whose first page is frame 1. So physical
/// and virtual addresses agree on where huge pages start.
pub fn direct_map(region: &Region) -> usize {
    region.start().expose_provenance() - PAGE
}

impl<P: Platform, const CPUS: usize> RegionHeap for Memory<P, CPUS> {
    const EMPTY: Self = Self::new();

    unsafe fn try_give(&self, region: &Region) -> bool {
        let ram = || iter::once(PAGE as u64..(PAGE + region.size()) as u64);
        // SAFETY: those frames are the region, whose provenance is exposed. The caller promises that
        // nothing else uses it, that it outlives the heap, and that the heap does not move.
        unsafe { self.init(direct_map(region), ram, &[]) }.is_ok()
    }
}

/// talc, with its own `GlobalAlloc` over a `spin` lock.
pub type Talc = talc::TalcLock<SpinMutex<()>, talc::source::Manual>;

impl RegionHeap for Talc {
    const EMPTY: Self = Self::new(talc::source::Manual);

    unsafe fn try_give(&self, region: &Region) -> bool {
        // SAFETY: the region is the heap's alone, and outlives it.
        unsafe { self.lock().claim(region.start(), region.size()) }.is_some()
    }
}

/// A lockless allocator behind a `spin` lock.
pub struct Locked<H>(SpinMutex<H>);

/// rlsf, with a word of second-level lists as in its own global allocator.
pub type Rlsf = Locked<rlsf::Tlsf<'static, usize, usize, 27, { usize::BITS as usize }>>;

/// buddy_system_allocator.
pub type Buddy = Locked<buddy_system_allocator::Heap<32>>;

/// linked_list_allocator.
pub type LinkedList = Locked<linked_list_allocator::Heap>;

impl RegionHeap for Rlsf {
    const EMPTY: Self = Self(SpinMutex::new(rlsf::Tlsf::new()));

    unsafe fn try_give(&self, region: &Region) -> bool {
        let memory = ptr::slice_from_raw_parts_mut(region.start(), region.size());
        let memory = NonNull::new(memory).expect("a region is not null");
        // SAFETY: the region is the heap's alone, and outlives it.
        unsafe { self.0.lock().insert_free_block_ptr(memory) }.is_some()
    }
}

// SAFETY: each method is rlsf's method of the same contract, under the lock.
unsafe impl GlobalAlloc for Rlsf {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_null(self.0.lock().allocate(layout))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and has this alignment.
        unsafe { (self.0.lock()).deallocate(NonNull::new_unchecked(block), layout.align()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is live, and the caller vouches for the new size.
        or_null(unsafe {
            let layout = Layout::from_size_align_unchecked(size, layout.align());
            (self.0.lock()).reallocate(NonNull::new_unchecked(block), layout)
        })
    }
}

impl RegionHeap for Buddy {
    const EMPTY: Self = Self(SpinMutex::new(buddy_system_allocator::Heap::new()));

    unsafe fn try_give(&self, region: &Region) -> bool {
        // SAFETY: the region is the heap's alone, and outlives it.
        unsafe { (self.0.lock()).init(region.start().expose_provenance(), region.size()) };
        true
    }
}

impl RegionHeap for LinkedList {
    const EMPTY: Self = Self(SpinMutex::new(linked_list_allocator::Heap::empty()));

    unsafe fn try_give(&self, region: &Region) -> bool {
        // It panics on a region that cannot hold its first hole.
        if region.size() < 2 * size_of::<usize>() {
            return false;
        }
        // SAFETY: the region is the heap's alone, and outlives it.
        unsafe { self.0.lock().init(region.start(), region.size()) };
        true
    }
}

/// Implements `GlobalAlloc` for a peer that has no `realloc`, from the names of its two methods.
macro_rules! without_realloc {
    ($peer:ty, $alloc:ident, $dealloc:ident) => {
        // SAFETY: each method is the peer's method of the same contract, under the lock.
        unsafe impl GlobalAlloc for $peer {
            #[inline]
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                or_null(self.0.lock().$alloc(layout).ok())
            }

            #[inline]
            unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
                // SAFETY: the block is live, and has this layout.
                unsafe { (self.0.lock()).$dealloc(NonNull::new_unchecked(block), layout) }
            }
        }
    };
}

without_realloc!(Buddy, alloc, dealloc);
without_realloc!(LinkedList, allocate_first_fit, deallocate);

/// `GlobalAlloc`'s form of an answer.
#[inline(always)]
fn or_null(block: Option<NonNull<u8>>) -> *mut u8 {
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}
