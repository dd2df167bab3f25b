//! The heap's requests: the hit, and the calls into the slow path after a miss.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::blocks::Resized;
use super::{HeapOn, block_len, until_served};
use crate::core::arena::{Item, LARGEST_ITEM};
use crate::core::bucket::{self, Bucket, SlotAt, slot_offset};
use crate::core::debug::{self, Site};
use crate::core::region::widened;
use crate::core::size_class::{self, MAX_SIZE, QUANTUM, SizeClass, TABLE_SIZE};
use crate::core::source::{Policy, Source};
use crate::core::zone::{AllocError, AllocFlags};
use crate::platform::{Platform, asan};

/// The unit of [`SLOTS`].
const UNIT: usize = align_of::<Bucket>();

/// For each `(size - 1) / QUANTUM`, the offset of its class's bucket, which saves a hit the
/// multiplication.
const SLOTS: &[u8; TABLE_SIZE / QUANTUM] = &size_class::table(size_of::<Bucket>() / UNIT);

/// Whether `block` has the alignment of `layout`.
#[inline(always)]
fn is_aligned(block: Item, layout: Layout) -> bool {
    // SAFETY: every block starts on a quantum. Saying so lets the test fold away for most constant
    // layouts.
    unsafe { core::hint::assert_unchecked(block.addr().get().is_multiple_of(QUANTUM)) };
    block.addr().get() & (layout.align() - 1) == 0
}

/// The bucket of `class`.
#[inline(always)]
fn slot_of(class: SizeClass) -> SlotAt {
    SlotAt::Fixed(slot_offset(class.index()))
}

/// `block`, or null.
#[inline(always)]
pub(super) fn raw(block: Option<Item>) -> *mut u8 {
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// The bucket for blocks of `size` bytes, if the table has its class and that has buckets now.
    #[inline(always)]
    fn slot_by_table(&self, size: usize) -> Option<SlotAt> {
        let last = size.wrapping_sub(1);
        if debug::ON || last >= self.core.zones.caches.share.largest_by_table.get() {
            return None;
        }
        // SAFETY: that figure is never above the table's size.
        let units = *unsafe { SLOTS.get_unchecked(last / QUANTUM) };
        Some(SlotAt::Fixed(usize::from(units) * UNIT))
    }

    /// The bucket for blocks of `size` bytes, if those are beyond the table and have buckets now.
    #[inline(always)]
    fn slot_by_scan(&self, size: usize) -> Option<SlotAt> {
        let largest = self.core.zones.caches.share.largest.get();
        // SAFETY: the share never gives buckets to a size without a class.
        unsafe { core::hint::assert_unchecked(largest <= MAX_SIZE) };
        if debug::ON || size <= TABLE_SIZE || size > largest {
            return None;
        }
        SizeClass::of(size).map(slot_of)
    }

    /// A larger block of `layout` from this CPU's bucket.
    #[inline(always)]
    pub(crate) fn large_hit(&self, layout: Layout) -> Option<Item> {
        // SAFETY: the slot is that of the layout's class.
        unsafe { self.pop(self.slot_by_scan(layout.size())?, layout) }
    }

    /// A small block of `layout` from this CPU's bucket.
    #[inline(always)]
    pub(crate) fn hit(&self, layout: Layout) -> Option<Item> {
        // SAFETY: the slot is that of the layout's class.
        unsafe { self.pop(self.slot_by_table(layout.size())?, layout) }
    }

    /// A block of `layout` from this CPU's bucket at `slot`.
    ///
    /// # Safety
    ///
    /// That is the slot of the layout's class.
    #[inline(always)]
    unsafe fn pop(&self, slot: SlotAt, layout: Layout) -> Option<Item> {
        // SAFETY: the slot is a size class's, and the caches are this platform's.
        let block = unsafe { bucket::pop::<P>(self.cpus(), slot, |it| is_aligned(it, layout)) }?;
        if asan::ON {
            asan::unpoison(block.addr().get(), block_len(layout.size()));
        }
        Some(block)
    }

    /// Frees a small `block` to this CPU's bucket, and says whether that took it.
    ///
    /// # Safety
    ///
    /// It is a live block of this heap with this `layout`. If it is freed, it is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free_hit(&self, block: Item, layout: Layout) -> bool {
        // SAFETY: the caller gives up a block of this slot's class.
        (self.slot_by_table(layout.size()))
            .is_some_and(|slot| unsafe { self.push(slot, widened(block), layout.size()) })
    }

    /// Puts `block` in this CPU's bucket at `slot`, and says whether that took it.
    ///
    /// # Safety
    ///
    /// It is a live block of `size` bytes, whose class has that slot. It is not used again.
    #[inline(always)]
    unsafe fn push(&self, slot: SlotAt, block: Item, size: usize) -> bool {
        if asan::ON {
            asan::poison(block.addr().get(), block_len(size));
        }
        // SAFETY: the caller gives the block up, and the caches are this platform's.
        unsafe { bucket::push::<P>(self.cpus(), slot, block) }
    }

    /// Allocates a block of `layout` as `flags` say, for a caller that can cope with a refusal.
    ///
    /// The block is freed as one from [`GlobalAlloc`] is, and so is one of size 0.
    /// [`USE_RESERVE`](AllocFlags::USE_RESERVE) and [`NO_GROW`](AllocFlags::NO_GROW) concern only
    /// zones, and change nothing here.
    ///
    /// ```
    /// use core::alloc::Layout;
    /// use umalloc::{AllocError, AllocFlags, Heap};
    ///
    /// let heap = Heap::new();
    /// heap.add_memory(vec![0; 100 << 10].leak()).unwrap();
    /// let ask = |size| heap.try_alloc(Layout::array::<u8>(size).unwrap(), AllocFlags::NO_RECLAIM);
    /// assert_eq!(ask(1 << 20), Err(AllocError::OutOfMemory));
    /// let packet = ask(1500)?;
    /// // SAFETY: the block is this heap's, and is not used again.
    /// unsafe { heap.free(packet) };
    /// # Ok::<(), AllocError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no memory. With [`WAIT`](AllocFlags::WAIT), only if the heap could never hold it.
    #[inline]
    #[cfg_attr(feature = "debug", track_caller)]
    pub fn try_alloc(&self, layout: Layout, flags: AllocFlags) -> Result<NonNull<u8>, AllocError> {
        self.try_alloc_at(layout, flags, Site::here())
    }

    /// [`HeapOn::try_alloc`], for a request from `site`.
    #[inline(always)]
    pub(crate) fn try_alloc_at(
        &self,
        layout: Layout,
        flags: AllocFlags,
        site: Site,
    ) -> Result<Item, AllocError> {
        let pause = |is_first| self.core().wait_for(layout, flags, is_first);
        until_served(flags, pause, |_| {
            let block = if debug::ON {
                self.core().alloc_framed(layout, flags, site)
            } else {
                self.alloc_now(layout, flags)
            };
            block.ok_or(AllocError::OutOfMemory)
        })
    }

    /// Allocates a block of `layout` as `flags` say, without waiting.
    #[inline(always)]
    pub(crate) fn alloc_now(&self, layout: Layout, flags: AllocFlags) -> Option<Item> {
        if debug::ON {
            return self.core().alloc_framed(layout, flags, Site::UNKNOWN);
        }
        let is_zeroed = flags.contains(AllocFlags::ZERO);
        if is_zeroed && Policy::of(&self.core.supply.source).zeroed && layout.size() > MAX_SIZE {
            return self.core().alloc_untouched(layout, flags);
        }
        // SAFETY: the size and the alignment come from one layout, and the block has that size.
        unsafe {
            let slowly = || Self::alloc_slowly(layout.align(), layout.size(), flags.bits(), self);
            let block = self.hit(layout).or_else(slowly);
            if let Some(block) = block.filter(|_| is_zeroed) {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    /// Allocates a block that is not a small hit.
    ///
    /// This and the next four have the C ABI, which cannot unwind, so that each is a tail call and
    /// the quick ways out save no registers. The alignment comes before the size, as in the registers
    /// that pass a `Layout`.
    ///
    /// # Safety
    ///
    /// `size` and `align` are the parts of a layout.
    #[inline(never)]
    unsafe extern "C" fn alloc_slowly(
        align: usize,
        size: usize,
        flags: u32,
        heap: &Self,
    ) -> Option<Item> {
        // SAFETY: the caller promises a valid layout.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, align);
            if let Some(block) = heap.large_hit(layout) {
                return Some(block);
            }
            Self::alloc_missed(align, size, flags, heap)
        }
    }

    /// Allocates a block that is no hit at all.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::alloc_slowly`].
    #[inline(never)]
    unsafe extern "C" fn alloc_missed(
        align: usize,
        size: usize,
        flags: u32,
        heap: &Self,
    ) -> Option<Item> {
        // SAFETY: the caller promises a valid layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
        let flags = AllocFlags::from_bits_retain(flags);
        if !heap.core().may_miss(flags, None) {
            return None;
        }
        match heap.core().alloc_at_once(layout, flags) {
            Some(block) => Some(block),
            // SAFETY: the caller promises a valid layout.
            None => unsafe { Self::alloc_lacking(align, size, flags.bits(), heap) },
        }
    }

    /// Allocates a block for which nothing was cached or free at once.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::alloc_slowly`].
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_lacking(
        align: usize,
        size: usize,
        flags: u32,
        heap: &Self,
    ) -> Option<Item> {
        // SAFETY: the caller promises a valid layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
        heap.core()
            .persist(layout, AllocFlags::from_bits_retain(flags))
    }

    /// Frees a block that is not a small hit.
    ///
    /// # Safety
    ///
    /// It is a live block of `size` bytes, and is not used again.
    #[inline(never)]
    unsafe extern "C" fn free_slowly(block: Item, heap: &Self, size: usize) {
        // SAFETY: the caller gives up the block, and the slot is its class's.
        unsafe {
            if !(heap.slot_by_scan(size)).is_some_and(|slot| heap.push(slot, block, size)) {
                Self::free_missed(block, heap, size);
            }
        }
    }

    /// Frees a block that is no hit at all.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free_slowly`].
    #[inline(never)]
    unsafe extern "C" fn free_missed(block: Item, heap: &Self, size: usize) {
        // SAFETY: the caller gives the block up.
        unsafe {
            if !heap.core().defers(block, None) {
                heap.core().free(block, size);
            }
        }
    }

    /// Frees `block`, in a build without the `debug` feature.
    ///
    /// # Safety
    ///
    /// It is a live block of `size` bytes with its region's provenance, and is not used again.
    #[inline(always)]
    unsafe fn free_sized(&self, block: Item, size: usize) {
        // SAFETY: the caller gives up the block, and the slot is its class's.
        unsafe {
            if !(self.slot_by_table(size)).is_some_and(|slot| self.push(slot, block, size)) {
                Self::free_slowly(block, self, size);
            }
        }
    }

    /// Frees `block`, of `size` bytes if that is given, in a build with the `debug` feature.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free_sized`].
    unsafe fn free_checked(&self, block: Item, size: Option<usize>) {
        // SAFETY: the caller gives the block up.
        unsafe {
            if !self.core().defers(block, None) {
                self.core().free_framed(block, size);
            }
        }
    }

    /// Resizes `block` from `old` to `new` as `flags` allow, without waiting.
    ///
    /// # Safety
    ///
    /// As for [`GlobalAlloc::realloc`], where the block has the alignment of `new`.
    #[inline(never)]
    pub(crate) unsafe fn realloc_now(
        &self,
        block: Item,
        old: Layout,
        new: Layout,
        flags: AllocFlags,
    ) -> Option<Item> {
        let (core, block) = (self.core(), widened(block));
        let (from, to) = (block_len(old.size()), block_len(new.size()));
        // SAFETY: the caller has a live block of `old`, and uses only what this returns. A new block
        // is distinct from it, and both have at least the smaller size.
        unsafe {
            if (debug::ON || from != to) && !core.may_miss(flags, None) {
                return None;
            } else if debug::ON {
                return core.move_framed(block, old.size(), new, flags);
            }
            // For a small block, a cached one and a short copy beat the arena's lock.
            let is_cheap_to_move =
                from <= LARGEST_ITEM && to <= core.zones.caches.share.largest.get();
            if from == to || (!is_cheap_to_move && core.resize_in_place(block, from, to)) {
                return Some(block);
            }
            let at_once = (flags - AllocFlags::ZERO).union(AllocFlags::AT_ONCE);
            let moved = match self.alloc_now(new, at_once) {
                Some(moved) => moved,
                None => match core.resize_in_shortage(block, from, new, flags)? {
                    Resized::Done(resized) => return Some(resized),
                    Resized::Elsewhere(moved) => moved,
                },
            };
            moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
            self.free_sized(block, from);
            Some(moved)
        }
    }

    /// Frees `block` without its layout, as C's `free` does. The size comes from the address map.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated, not a zone's item, and is not used again.
    #[inline]
    pub unsafe fn free(&self, block: NonNull<u8>) {
        // SAFETY: the caller gives up a live block of this heap, and that is its size.
        unsafe {
            if debug::ON {
                return self.free_checked(widened(block), None);
            }
            let (block, lookup) = (widened(block), &self.core.lookup);
            let push = |class| self.push(slot_of(class), block, SizeClass::size(class));
            let class = self.arena().slab_class(lookup, block.addr().get());
            if !class.is_some_and(push) {
                Self::free_unsized(block, self);
            }
        }
    }

    /// Frees a block that is in no slab of the largest region, or whose bucket is full.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::free`].
    #[inline(never)]
    unsafe extern "C" fn free_unsized(block: Item, heap: &Self) {
        // SAFETY: the caller gives up a live block of this heap, and that is its size.
        unsafe {
            match heap.size_at_once(block) {
                Some(size) => heap.free_sized(block, size),
                None if heap.core().defers(block, None) => {}
                None => heap.free_sized(block, heap.usable_size(block)),
            }
        }
    }

    /// The bytes of `block` that may be used: at least what was asked for. The block may be freed
    /// or resized with any size from that to this.
    ///
    /// # Safety
    ///
    /// `block` is a live block that this heap allocated, not a zone's item.
    #[inline]
    pub unsafe fn usable_size(&self, block: NonNull<u8>) -> usize {
        if debug::ON {
            return self.core().checker().size_of(block, None);
        }
        let (lookup, at) = (&self.core.lookup, block.addr().get());
        // SAFETY: the caller promises a live block, and the look-up is this arena's.
        unsafe {
            (self.size_at_once(block)).unwrap_or_else(|| self.arena().len_of::<P>(Some(lookup), at))
        }
    }

    /// The length of `block`, if that can be found without the lock.
    ///
    /// # Safety
    ///
    /// As for [`HeapOn::usable_size`].
    #[inline(always)]
    unsafe fn size_at_once(&self, block: Item) -> Option<usize> {
        let (lookup, at) = (&self.core.lookup, block.addr().get());
        // SAFETY: the caller promises a live block, and the look-up is this arena's.
        unsafe { self.arena().len_at_once(lookup, at) }
    }
}

// SAFETY: a block has at least the layout's size and its alignment, each is handed out once, and
// nothing unwinds: every call to a user's code aborts if it panics.
unsafe impl<P: Platform, S: Source, const CPUS: usize> GlobalAlloc for HeapOn<P, S, CPUS> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::empty()))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of this layout, which is not null.
        unsafe {
            let block = widened(NonNull::new_unchecked(block));
            if debug::ON {
                return self.free_checked(block, Some(layout.size()));
            }
            self.free_sized(block, layout.size());
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        raw(self.alloc_now(layout, AllocFlags::ZERO))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else {
            return ptr::null_mut();
        };
        // SAFETY: the caller promises a live block of `layout`, which is not null and has the
        // alignment of `new`.
        raw(unsafe {
            self.realloc_now(
                NonNull::new_unchecked(block),
                layout,
                new,
                AllocFlags::empty(),
            )
        })
    }
}
