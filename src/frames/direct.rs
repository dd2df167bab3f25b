//! The direct map: where frames can be read and written.

use core::ops::Range;
use core::ptr::{self, NonNull};

use super::map::Ranges;
use super::span::overlap;
use super::state::Allocator;
use super::{FrameError, FrameSize, Frames, Request, Run};
use crate::platform::Platform;
use crate::platform::sync::{AtomicUsize, Ordering};

/// Where frames are mapped.
#[derive(Clone, Copy)]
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

/// An allocator's direct map, which is read without a lock and written under it.
pub(super) struct Mapping {
    /// Its offset.
    offset: AtomicUsize,
    /// One more than the frames below its limit, saturating, or 0 while there is none. It is stored with
    /// release ordering after the offset, and loaded with acquire ordering before it.
    end: AtomicUsize,
}

impl Mapping {
    /// None yet.
    pub(super) const fn new() -> Self {
        Self {
            offset: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
        }
    }
}

impl<P: Platform> Allocator<P> {
    /// The direct map.
    #[inline]
    pub(super) fn direct_map(&self) -> Result<DirectMap, FrameError> {
        let limit = match self.mapping.end.load(Ordering::Acquire) {
            0 if self.config.awaits_init => return Err(FrameError::NotInitialized),
            0 => return Err(FrameError::NoDirectMap),
            usize::MAX => u64::MAX,
            end => self.address(end as u64 - 1),
        };
        let offset = self.mapping.offset.load(Ordering::Relaxed);
        Ok(DirectMap { offset, limit })
    }

    /// Undoes [`DirectMap::pointer`], for the address of a `pointer` into a managed frame.
    pub(super) fn address_of(&self, direct: DirectMap, pointer: usize) -> u64 {
        let low = pointer.wrapping_sub(direct.offset);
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
    /// [`Source`](crate::source::Source) need this, and take only such frames.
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
        let (frames, mapping) = (self.inner(), &self.inner().mapping);
        frames.frame(offset as u64)?;
        let end = match limit {
            u64::MAX => usize::MAX,
            _ => usize::try_from((limit >> frames.config.size.shift()) + 1).unwrap_or(usize::MAX),
        };
        // Relaxed: the lock orders writers.
        let _books = frames.lock();
        let old = [&mapping.offset, &mapping.end].map(|it| it.load(Ordering::Relaxed));
        if old[1] != 0 && old != [offset, end] {
            return Err(FrameError::DirectMapSet);
        }
        mapping.offset.store(offset, Ordering::Relaxed);
        mapping.end.store(end, Ordering::Release);
        Ok(())
    }

    /// Sets the direct map and adds the first frames, or does neither.
    ///
    /// # Safety
    ///
    /// As for [`Memory::init`](crate::MemoryOn::init).
    #[doc(hidden)]
    pub unsafe fn init(
        &self,
        offset: usize,
        usable: Ranges,
        reserved: Ranges,
    ) -> Result<(), FrameError> {
        let frames = self.inner();
        if frames.direct_map().is_ok() {
            return Err(FrameError::AlreadyInitialized);
        }
        // SAFETY: the caller promises that the frames are mapped there, and are unused.
        let added = unsafe {
            self.set_direct_map(offset, u64::MAX)?;
            frames.add(usable, reserved, None)
        };
        if added.is_err() {
            // Relaxed: there are no frames that the map could have been used for.
            frames.mapping.end.store(0, Ordering::Relaxed);
        }
        added.map(drop)
    }

    /// Where the byte at the physical `address` is mapped, unless the direct map does not cover it.
    /// The pointer is valid while the caller owns that frame.
    #[inline]
    pub fn pointer(&self, address: u64) -> Option<NonNull<u8>> {
        let direct = self.inner().direct_map().ok()?;
        NonNull::new(direct.pointer(address)).filter(|_| address < direct.limit)
    }

    /// The physical address of `pointer`, unless it is in none of the mapped frames. For a heap on
    /// these frames, that works for any of its blocks.
    pub fn address_of<T: ?Sized>(&self, pointer: *const T) -> Option<u64> {
        let (frames, direct) = (self.inner(), self.inner().direct_map().ok()?);
        let address = frames.address_of(direct, pointer.addr());
        let is_managed = frames
            .span_of(address >> frames.config.size.shift())
            .is_ok();
        (is_managed && address < direct.limit).then_some(address)
    }

    /// Allocates a frame that is filled with zeroes, as a page table needs.
    ///
    /// # Errors
    ///
    /// If there is no direct map, or no frame in it is free.
    pub fn alloc_zeroed(&self) -> Result<Run<'_, P>, FrameError> {
        let direct = self.inner().direct_map()?;
        let mut frame = self.alloc()?;
        if !direct.addresses().contains(&frame.address()) {
            frame = self.alloc_run(Request::frames(1).within(direct.addresses()))?;
        }
        // SAFETY: the frame is ours, and the caller of `set_direct_map` promised that it is mapped.
        unsafe { (direct.pointer(frame.address())).write_bytes(0, self.frame_size() as usize) };
        Ok(frame)
    }
}
