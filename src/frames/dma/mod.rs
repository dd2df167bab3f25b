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
use chunks::{Block, Chunk, Chunks};
use config::Geometry;

/// Equal blocks for a device, such as descriptors, each with a virtual and a bus address.
///
/// The blocks are cut from frames that hold nothing else, and are reached through the
/// [direct map](Frames::set_direct_map). The pool never reads or writes them: its records are in
/// the heap. Keeping caches coherent, where the hardware does not, is the driver's business.
///
/// A frame and its record go back as soon as none of its blocks is in use, so a pool never adds to a
/// shortage. If interrupt handlers take or drop blocks, they must be able to use the heap.
///
/// Dropping the pool leaks the frames of any blocks in raw form, since the device may still write
/// them.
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
        let take = || self.chunks.lock::<P>().take();
        let block = match take() {
            Some(block) => block,
            // Even without a new chunk, the shortage hook or another CPU may have freed a block.
            None => self.grow().or_else(|error| take().ok_or(error))?,
        };
        // INVARIANT: the block has just been marked as in use, for this call.
        Ok(DmaBlock { pool: self, block })
    }

    /// How many blocks are in use.
    pub fn used(&self) -> usize {
        self.chunks.lock::<P>().used
    }

    /// How many frames with no block in use it gives back. That is always 0, as a frame goes back with
    /// its last block.
    pub const fn reclaim(&self) -> u64 {
        0
    }

    /// Takes frames and a record for a new chunk, and returns its first block.
    fn grow(&self) -> Result<Block, FrameError> {
        let run = (self.frames).alloc_run(self.geometry.request, LastResort::Hook)?;
        let address = self.frames.address(run.start);
        let Some(chunk) = Chunk::make(self.heap, self.geometry.blocks, address) else {
            // SAFETY: the frames were allocated above, and no block of them was handed out.
            unsafe { self.free_frames(address) };
            return Err(FrameError::OutOfHeap);
        };
        // SAFETY: the record is new, so it is this pool's and all its blocks are free.
        Ok(unsafe { self.chunks.lock::<P>().take_from(chunk) })
    }

    /// Frees the frames of the chunk at `address`.
    ///
    /// # Safety
    ///
    /// They are this pool's, and no block of them is in use or can be handed out.
    unsafe fn free_frames(&self, address: u64) {
        let first = address >> self.frames.config.size.shift();
        // SAFETY: the caller promises that these are the frames of one of this pool's chunks, and
        // that nothing uses them.
        unsafe { self.frames.free_owned(first, self.geometry.frames) };
    }
}

impl<P: Platform> Drop for DmaPool<'_, P> {
    fn drop(&mut self) {
        while let Some(chunk) = { self.chunks.lock::<P>().pop() } {
            // SAFETY: this pool made the record, and it has been unlisted. Every `DmaBlock` borrows
            // the pool, so none is left to use it.
            unsafe { chunk.unmake(self.heap, self.geometry.blocks) };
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
    /// Its place. Invariant: the block is in use and this handle owns it, so its record stays.
    block: Block,
}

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
        let index_in = |chunk| {
            let (offset, stride) = (physical.checked_sub(chunk)?, pool.geometry.stride);
            usize::try_from(offset / stride)
                .ok()
                .filter(|_| offset % stride == 0)
        };
        match pool.chunks.lock::<P>().find(index_in) {
            // INVARIANT: the block is in use, so the caller promises to own it.
            Some((block, true)) => Ok(Self { pool, block }),
            Some((_, false)) => Err(FrameError::NotAllocated(bus_address)),
            None => Err(FrameError::Unmanaged(bus_address)),
        }
    }

    /// Its physical address.
    fn address(&self) -> u64 {
        self.block.chunk.address() + self.block.index as u64 * self.pool.geometry.stride
    }

    /// Gives up the block without freeing it, and returns its bus address.
    #[must_use = "the block is lost without its address"]
    pub fn into_raw(self) -> u64 {
        ManuallyDrop::new(self).bus_address()
    }

    /// Its address for the device.
    #[must_use]
    pub fn bus_address(&self) -> u64 {
        self.address()
            .wrapping_add_signed(self.pool.config.bus_offset)
    }

    /// Its bytes, for the CPU. The device may write them too, so they are not lent as a slice.
    #[must_use]
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        let start = self.pool.direct.pointer(self.address());
        // SAFETY: the pool takes only frames within `DirectMap::addresses`, and the caller of
        // `set_direct_map` promised that none of those is at the null pointer.
        unsafe {
            NonNull::new_unchecked(ptr::slice_from_raw_parts_mut(start, self.pool.config.size))
        }
    }
}

impl<P: Platform> Drop for DmaBlock<'_, P> {
    fn drop(&mut self) {
        // SAFETY: by the invariant of `block` this handle owns it. If it was its chunk's last, the
        // record is now in no list, and nothing else leads to it or to the frames.
        unsafe {
            let was_last = self.pool.chunks.lock::<P>().put(self.block);
            if was_last {
                self.pool.free_frames(self.block.chunk.address());
                (self.block.chunk).unmake(self.pool.heap, self.pool.geometry.blocks);
            }
        }
    }
}

impl<P: Platform> fmt::Debug for DmaBlock<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmaBlock({:#x})", self.bus_address())
    }
}
