//! Pools of small, equal blocks that a device reads and writes.

mod chunks;
mod config;

use core::alloc::GlobalAlloc;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};

pub use config::DmaConfig;

use super::direct::DirectMap;
use super::pressure::LastResort;
use super::state::Allocator;
use super::{FrameError, Frames};
use crate::platform::Platform;
use crate::platform::lock::Lock;
use chunks::{Chunk, Chunks};
use config::Geometry;

/// Equal blocks for a device, such as descriptors, each with a virtual and a bus address.
///
/// The blocks are cut from frames that hold nothing else, and are reached through the
/// [direct map](Frames::set_direct_map). The pool never reads or writes them: its records are in
/// the heap. Keeping caches coherent, where the hardware does not, is the driver's business.
///
/// Dropping it gives back the frames with no block in use. The rest are leaked, since the device
/// may still write them.
pub struct DmaPool<'a, P: Platform> {
    /// Where the frames come from.
    frames: &'a Allocator<P>,
    /// Where they are mapped.
    direct: DirectMap,
    /// Where the records are.
    heap: &'a (dyn GlobalAlloc + Sync),
    /// The blocks, as the caller described them.
    config: DmaConfig,
    /// Where the blocks lie in a chunk.
    geometry: Geometry,
    /// The records. No other lock is taken under this one.
    chunks: Lock<Chunks>,
}

impl<'a, P: Platform> DmaPool<'a, P> {
    /// An empty pool, which takes blocks from `frames` and keeps its records in `heap`.
    ///
    /// # Errors
    ///
    /// If `config` is malformed, `frames` has no direct map, or that map's offset lacks the
    /// alignment.
    pub fn new<const CPUS: usize>(
        frames: &'a Frames<P, CPUS>,
        heap: &'a (dyn GlobalAlloc + Sync),
        config: DmaConfig,
    ) -> Result<Self, FrameError> {
        let frames = frames.inner();
        let mut geometry = Geometry::new(&config, frames.config.size)?;
        let direct = frames.direct_map()?;
        if config.align as u64 > direct.alignment() {
            return Err(FrameError::Misaligned(direct.pointer(0).addr() as u64));
        }
        geometry.request = geometry.request.within(direct.addresses());
        Ok(Self {
            frames,
            direct,
            heap,
            config,
            geometry,
            chunks: Lock::new(Chunks::new(geometry.blocks)),
        })
    }

    /// Allocates a block, with any contents. If none is free, it takes frames and a record first.
    ///
    /// # Errors
    ///
    /// If no frames meet the constraints, or the heap is out of memory.
    pub fn alloc(&self) -> Result<DmaBlock<'_, P>, FrameError> {
        let mut taken = self.chunks.lock::<P>().take();
        if taken.is_none() {
            let grown = self.new_chunk();
            let mut chunks = self.chunks.lock::<P>();
            if let Ok(chunk) = grown {
                // SAFETY: `new_chunk` has just made the record, with this pool's heap and number of
                // blocks, and it is in no list.
                unsafe { chunks.add(chunk) };
            }
            // Even without a new chunk, the shortage hook or another CPU may have freed a block.
            taken = chunks.take();
            if taken.is_none() {
                grown?;
            }
        }
        let (chunk, address, index) = taken.ok_or(FrameError::OutOfFrames)?;
        // SAFETY: `take` has just marked the block as in use for this call, which keeps its chunk
        // in the list.
        Ok(unsafe { self.block(chunk, address, index) })
    }

    /// How many blocks are in use.
    pub fn used(&self) -> usize {
        self.chunks.lock::<P>().used
    }

    /// Gives back the frames that have no block in use, and returns how many. It holds the pool's
    /// lock for a time in proportion to all of its frames.
    pub fn reclaim(&self) -> u64 {
        let mut idle = self.chunks.lock::<P>().split_off_idle();
        let mut freed = 0;
        while let Some(chunk) = idle.pop() {
            // SAFETY: this pool made the record, and `pop` has unlisted it. `split_off_idle` found
            // none of its blocks in use, so its frames can go too.
            unsafe { self.free_frames(Chunks::unmake(self.heap, chunk, self.geometry.blocks)) };
            freed += self.geometry.frames;
        }
        freed
    }

    /// Takes frames for a chunk, and makes its record.
    fn new_chunk(&self) -> Result<Chunk, FrameError> {
        let run = (self.frames).alloc_run(self.geometry.request, LastResort::Hook)?;
        let address = self.frames.address(run.start);
        Chunks::make(self.heap, address, self.geometry.blocks).ok_or_else(|| {
            // SAFETY: the frames were allocated above. They got no record, so no block of them was
            // handed out.
            unsafe { self.free_frames(address) };
            FrameError::OutOfHeap
        })
    }

    /// Frees the frames of the chunk at `address`.
    ///
    /// # Safety
    ///
    /// They are this pool's, have no record, and no block of them is in use.
    unsafe fn free_frames(&self, address: u64) {
        let first = address >> self.frames.config.size.shift();
        // SAFETY: the caller promises that these are the frames of one of this pool's chunks, and
        // that nothing uses them.
        unsafe { self.frames.free_owned(first, self.geometry.frames) };
    }

    /// The handle of the block with this `index` in `chunk`, whose frames are at `address`.
    ///
    /// # Safety
    ///
    /// `chunk` is in this pool's list. The caller owns the block, and gives it up.
    unsafe fn block(&self, chunk: Chunk, address: u64, index: usize) -> DmaBlock<'_, P> {
        DmaBlock {
            pool: self,
            chunk,
            index,
            address: address + self.geometry.offset(index),
        }
    }
}

impl<P: Platform> Drop for DmaPool<'_, P> {
    fn drop(&mut self) {
        self.reclaim();
        let mut in_use = core::mem::replace(&mut *self.chunks.lock::<P>(), Chunks::new(0));
        while let Some(chunk) = in_use.pop() {
            // SAFETY: this pool made the record, and `pop` has unlisted it. Every `DmaBlock`
            // borrows the pool, so none is left to use it.
            unsafe { Chunks::unmake(self.heap, chunk, self.geometry.blocks) };
        }
    }
}

impl<P: Platform> fmt::Debug for DmaPool<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("DmaPool").field("config", &self.config))
            .field("used", &self.used())
            .finish_non_exhaustive()
    }
}

/// A block of a [`DmaPool`], which is freed when this is dropped. The device must have done with it
/// by then.
#[must_use = "dropping it frees the block"]
pub struct DmaBlock<'a, P: Platform> {
    /// Its pool.
    pool: &'a DmaPool<'a, P>,
    /// Its chunk. Invariant: the block is in use and this handle owns it, so the chunk stays in the
    /// pool's list.
    chunk: Chunk,
    /// Its place in the chunk.
    index: usize,
    /// Its physical address.
    address: u64,
}

// SAFETY: the record is reached only under the pool's lock, and the pool is `Sync`.
unsafe impl<P: Platform> Send for DmaBlock<'_, P> {}
// SAFETY: a shared handle gives only addresses.
unsafe impl<P: Platform> Sync for DmaBlock<'_, P> {}

impl<'a, P: Platform> DmaBlock<'a, P> {
    /// Takes charge of the block at `bus_address`, such as one that the device reports as done. It
    /// holds the pool's lock for a time in proportion to its frames.
    ///
    /// # Errors
    ///
    /// With that address, if no block of `pool` starts there, or the block is free.
    ///
    /// # Safety
    ///
    /// If the block is in use, the caller owns it without a handle, and gives it up.
    pub unsafe fn from_raw(pool: &'a DmaPool<'a, P>, bus_address: u64) -> Result<Self, FrameError> {
        let physical = bus_address.wrapping_sub(pool.config.bus_offset as u64);
        let mut chunks = pool.chunks.lock::<P>();
        let found = chunks.iter().find_map(|(chunk, address)| {
            let index = pool.geometry.index(physical.checked_sub(address)?)?;
            Some((chunk, address, index))
        });
        let (chunk, address, index) = found.ok_or(FrameError::Unmanaged(bus_address))?;
        // SAFETY: the chunk was found in this list, and the lock has been held since.
        if !unsafe { chunks.is_used(chunk, index) } {
            return Err(FrameError::NotAllocated(bus_address));
        }
        // SAFETY: the chunk is listed and the block is in use, so the caller promises to own it and
        // gives it up.
        Ok(unsafe { pool.block(chunk, address, index) })
    }

    /// Gives up the block without freeing it, and returns its bus address.
    #[must_use = "the block is lost without its address"]
    pub fn into_raw(self) -> u64 {
        ManuallyDrop::new(self).bus_address()
    }

    /// Its address for the device.
    #[must_use]
    pub fn bus_address(&self) -> u64 {
        (self.address).wrapping_add_signed(self.pool.config.bus_offset)
    }

    /// Its bytes, for the CPU. The device may write them too, so they are not lent as a slice.
    #[must_use]
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        let start = self.pool.direct.pointer(self.address);
        // SAFETY: the pool takes only frames within `DirectMap::addresses`, and the caller of
        // `set_direct_map` promised that none of those is at the null pointer.
        unsafe {
            NonNull::new_unchecked(ptr::slice_from_raw_parts_mut(start, self.pool.config.size))
        }
    }
}

impl<P: Platform> Drop for DmaBlock<'_, P> {
    fn drop(&mut self) {
        // SAFETY: by the invariant of `chunk` it is in the pool's list, and this handle owns the
        // block.
        unsafe { self.pool.chunks.lock::<P>().put(self.chunk, self.index) };
    }
}

impl<P: Platform> fmt::Debug for DmaBlock<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmaBlock({:#x})", self.bus_address())
    }
}
