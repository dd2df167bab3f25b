//! The direct map, and the [`Source`] that lends a heap frames through it.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::pressure::LastResort;
use super::span::overlap;
use super::state::{Allocator, Slow};
use super::{FrameError, FrameSize, Frames, Request};
use crate::platform::Platform;
use crate::platform::sync::Gauge;
use crate::source::{Policy, Source};

/// Where frames are mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DirectMap {
    /// What is added to a physical address, wrapping.
    offset: usize,
    /// The frames below this address are mapped.
    limit: u64,
}

impl DirectMap {
    /// The physical addresses that can be reached through the map. An identity map leaves out
    /// address 0, which would be a null pointer.
    pub(super) fn addresses(self) -> Range<u64> {
        u64::from(self.offset == 0)..self.limit
    }

    /// The frames of `size` that can be reached through it.
    pub(super) fn frames(self, size: FrameSize) -> Range<u64> {
        self.addresses().start..self.limit >> size.shift()
    }

    /// Where `address` is mapped.
    pub(super) fn pointer(self, address: u64) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.offset.wrapping_add(address as usize))
    }

    /// The largest alignment that the map preserves from a physical address to its pointer.
    pub(super) fn alignment(self) -> u64 {
        1 << self.offset.trailing_zeros().min(u64::BITS - 1)
    }
}

impl<P: Platform> Allocator<P> {
    /// The direct map.
    pub(super) fn direct_map(&self) -> Result<DirectMap, FrameError> {
        (self.lock().direct_map).ok_or(FrameError::NoDirectMap)
    }

    /// Undoes [`DirectMap::pointer`], for a `pointer` into a managed frame.
    fn address_of(&self, direct: DirectMap, pointer: NonNull<u8>) -> u64 {
        let low = pointer.addr().get().wrapping_sub(direct.offset);
        if usize::BITS >= u64::BITS {
            return low as u64;
        }
        // A pointer narrower than 64 bits has lost the address's high bits. Two mapped frames
        // cannot share a pointer, so look for the span that has an address with these low bits.
        let mapped = direct.frames(self.config.size);
        let found = self.spans_from(mapped.start).find_map(|span| {
            let frames = Some(overlap(&span.frames, &mapped)).filter(|it| !it.is_empty())?;
            let (start, end) = (self.address(frames.start), self.address(frames.end));
            let distance = low.wrapping_sub(start as usize) as u64;
            (distance < end - start).then(|| start + distance)
        });
        found.unwrap_or(low as u64)
    }
}

impl<P: Platform, const CPUS: usize> Frames<P, CPUS> {
    /// Says that each frame below the address `limit` is mapped at its address plus `offset`,
    /// wrapping. `u64::MAX` is no limit. [`add_mapped`](Self::add_mapped), DMA pools and use as a
    /// [`Source`] need this, and take only such frames.
    ///
    /// # Errors
    ///
    /// If `offset` is not a multiple of the frame size, or a different direct map has been set.
    ///
    /// # Safety
    ///
    /// All frames below `limit` that are added, before or after, stay mapped there for reads and
    /// writes, as memory outside any Rust allocation or with exposed provenance. None is at the null
    /// pointer, but for frame 0 with an offset of 0, which is never used through the map.
    pub unsafe fn set_direct_map(&self, offset: usize, limit: u64) -> Result<(), FrameError> {
        self.inner().frame(offset as u64)?;
        let new = DirectMap { offset, limit };
        let mut books = self.inner().lock();
        if *books.direct_map.get_or_insert(new) != new {
            return Err(FrameError::DirectMapSet);
        }
        Ok(())
    }
}

// SAFETY: a chunk is a run that stays allocated until `release`, and the caller of `Frames::add`
// promised that nothing else uses it. The caller of `set_direct_map` promised that it stays mapped.
// Neither depends on where the allocator is. The policy claims neither zeroed nor contiguous
// chunks.
unsafe impl<P: Platform, const CPUS: usize> Source for Frames<P, CPUS> {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        let frames = self.inner();
        let (direct, align) = (frames.direct_map().ok()?, layout.align() as u64);
        if align > direct.alignment() {
            return None;
        }
        let len = (layout.size()).checked_next_multiple_of(self.frame_size() as usize)?;
        let request = (Request::bytes(len as u64).align(align)).within(direct.addresses());
        let run = frames.alloc_run(request.lasting(), LastResort::None).ok()?;
        let start = NonNull::new(direct.pointer(frames.address(run.start)))?;
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _layout: Layout) {
        let (frames, shift) = (self.inner(), self.inner().config.size.shift());
        if let Ok(direct) = frames.direct_map() {
            let address = frames.address_of(direct, chunk.cast());
            // SAFETY: the caller promises that the chunk is exactly a run from `acquire`, and is no
            // longer in use.
            unsafe { frames.free_owned(address >> shift, chunk.len() as u64 >> shift) };
        }
    }

    fn policy(&self) -> Policy {
        let Slow { total, spare, .. } = &self.inner().slow;
        let bytes = |frames: &Gauge| frames.get().saturating_mul(self.frame_size() as usize);
        // One live block keeps its whole chunk from coming back, so a chunk is limited to a 64th of
        // memory.
        let largest = (bytes(total) / 64).clamp(SMALLEST_CHUNK, 64 << 20);
        // `acquire` may run the watermark hook, which may use the heap. That cannot recurse without
        // end, since the hook runs once for each crossing, and `acquire` holds no lock then. So the
        // heap need not refuse nested calls, such as an interrupt handler's.
        Policy::new()
            .never_uses_heap()
            .chunk_sizes(SMALLEST_CHUNK, largest)
            .expects(bytes(spare))
    }
}

/// The smallest chunk that a heap asks for. It is one frame of the largest [`FrameSize`].
const SMALLEST_CHUNK: usize = 64 << 10;
