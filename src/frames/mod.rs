//! Page frames, virtual ranges, guarded stacks and DMA pools.
//!
//! [`Frames`] takes a firmware's memory map before there is a heap, and can then be the heap's
//! [source](crate::source::Source). It never touches the frames that it manages, so a second
//! `Frames` can hand out virtual addresses. [`Stacks`] builds on such a pair, and a [`DmaPool`]
//! cuts frames into small blocks.
//!
//! ```
//! use umalloc::frames::{FrameConfig, Frames, Request};
//! use umalloc::platform::Portable;
//!
//! const CONFIG: FrameConfig = FrameConfig::new();
//! static FRAMES: Frames<Portable, 4> = Frames::new(CONFIG);
//!
//! let tables = vec![0_u8; CONFIG.table_size(2 << 30, 3, 4)].leak();
//! let (usable, image) = ([0x10_0000..0x4000_0000, 1 << 40..1025 << 30], 0x20_0000..0x28_1234);
//! // SAFETY: nothing uses these frames; here they are only numbers.
//! unsafe { FRAMES.add(usable, [image], tables) }?;
//!
//! let frame = FRAMES.alloc()?;
//! let low = FRAMES.alloc_run(Request::HUGE_2M.below(1 << 32))?;
//! assert!(frame.address() >= 1 << 40 && low.address() < 1 << 30);
//! drop((frame, low));
//! assert_eq!(FRAMES.totals().used, 0);
//! # Ok::<(), umalloc::frames::FrameError>(())
//! ```

// Three groups, from the bottom up: the tables, the allocator that works on them, and the types
// that callers hold.
mod atomic;
mod counts;
mod search;
mod span;
mod spans;
mod summary;
mod tree;

mod add;
mod buckets;
mod check;
mod config;
mod error;
mod map;
mod pressure;
mod records;
mod request;
mod runs;
mod singles;
mod state;
mod tables;

mod direct;
mod dma;
mod handle;
mod lend;
#[cfg(doctest)]
mod misuse;
#[cfg(feature = "x86_64")]
mod paging;
mod picture;
mod stacks;

use core::fmt;

pub use check::FrameTotals;
pub use config::{FrameConfig, FrameSize};
pub use dma::{DmaBlock, DmaConfig, DmaPool};
pub use error::FrameError;
pub use handle::{Run, SharedFrame};
pub use pressure::Watermark;
pub use request::Request;
pub use stacks::{Mapper, Stack, StackConfig, Stacks};

use crate::platform::Platform;
use crate::platform::guard::Cache;
use buckets::Kind;
use pressure::LastResort;
use state::Allocator;

/// An allocator of page frames, or of virtual pages, on platform `P`, with buckets for CPUs
/// numbered below `CPUS`. Addresses are `u64` on every target.
///
/// Interrupt handlers may use it wherever they may use a heap on `P`. It waits for other CPUs only
/// at its one spin lock. It may be moved while frames are held by address, without a handle.
/// Dropping it does nothing.
pub struct Frames<P: Platform, const CPUS: usize = 32>(Allocator<P, [Cache; CPUS]>);

impl<P: Platform, const CPUS: usize> Frames<P, CPUS> {
    /// An allocator with no frames yet.
    #[must_use]
    pub const fn new(config: FrameConfig) -> Self {
        Self(Allocator::new(config))
    }

    /// Changes the options in place, where a whole new allocator would not fit the stack.
    ///
    /// # Safety
    ///
    /// No frames have been added, and no direct map is set.
    #[doc(hidden)]
    pub const unsafe fn set_config(&mut self, config: FrameConfig) {
        self.0.config = config;
    }

    /// The allocator, as a type that does not depend on `CPUS`.
    #[inline(always)]
    const fn inner(&self) -> &Allocator<P> {
        &self.0
    }

    /// Bytes in a frame.
    pub const fn frame_size(&self) -> u64 {
        self.0.config.size.bytes()
    }

    /// Allocates one frame, through this CPU's bucket.
    ///
    /// # Errors
    ///
    /// [`OutOfFrames`](FrameError::OutOfFrames), if no frame is free, in any CPU's bucket either.
    #[inline]
    pub fn alloc(&self) -> Result<Run<'_, P>, FrameError> {
        let frame = (self.inner().alloc_one(Kind::Ordinary, LastResort::Hook))
            .map_err(|error| self.inner().refuse(Request::single(Kind::Ordinary), error))?;
        // SAFETY: `alloc_one` has just taken the frame, and nothing else has its number.
        Ok(unsafe { Run::new(self.inner(), frame, 1) })
    }

    /// Allocates contiguous frames, as `request` describes them. One frame with no constraint comes
    /// through this CPU's bucket, as cheaply as from [`alloc`](Self::alloc).
    ///
    /// # Errors
    ///
    /// If the request is malformed or impossible, or no such run is free.
    #[inline(always)]
    pub fn alloc_run(&self, request: Request) -> Result<Run<'_, P>, FrameError> {
        // The error's path takes a copy, so that a hit need not write the request to the stack.
        let frames = (self.inner().alloc_run(request, LastResort::Hook))
            .map_err(|error| self.inner().refuse(&{ request }, error))?;
        // SAFETY: `alloc_run` has just taken the frames, and nothing else has their numbers.
        Ok(unsafe { Run::new(self.inner(), frames.start, frames.end - frames.start) })
    }

    /// Allocates a single frame for each element of `addresses`, and writes its address there. The
    /// caller frees them with [`free`](Self::free) or [`free_many`](Self::free_many).
    ///
    /// # Errors
    ///
    /// [`OutOfFrames`](FrameError::OutOfFrames), if too few are free. No frame is then taken, and
    /// the contents of `addresses` are unspecified.
    pub fn alloc_many(&self, addresses: &mut [u64]) -> Result<(), FrameError> {
        self.inner().alloc_many(addresses)?;
        for frame in addresses {
            *frame = self.inner().address(*frame);
        }
        Ok(())
    }

    /// Frees the `count` frames at `address`: a run, any part of one, or several that touch. A
    /// single frame with several owners loses one, and stays in use.
    ///
    /// # Errors
    ///
    /// Names the first frame that is free already, is not this allocator's, or is shared when
    /// `count` is above 1. Nothing has been freed. A double free is caught whichever CPU made the
    /// first free.
    ///
    /// # Safety
    ///
    /// If all the frames are in use, the caller owns them without a handle, and gives them up. The
    /// allocator cannot tell who has a frame that was handed out again after a first free.
    #[inline(always)]
    pub unsafe fn free(&self, address: u64, count: u64) -> Result<(), FrameError> {
        // SAFETY: the caller promises to own the frames if they are all in use, and gives them up.
        unsafe { self.inner().free(address, count) }
    }

    /// Frees the single frame at each of `addresses`.
    ///
    /// # Errors
    ///
    /// The error for the first address that [`free`](Self::free) refuses. Every address that it
    /// accepts is still freed.
    ///
    /// # Safety
    ///
    /// As for `free`, for each address.
    pub unsafe fn free_many(&self, addresses: &[u64]) -> Result<(), FrameError> {
        // SAFETY: the caller promises to own each of these frames that is in use, and gives it up.
        let results = addresses.iter().map(|&at| unsafe { self.free(at, 1) });
        results.fold(Ok(()), Result::and)
    }

    /// Gives the frame at `address` one more owner, so that it takes one more
    /// [`free`](Self::free) to free it. This is the raw form of cloning a [`SharedFrame`].
    ///
    /// # Errors
    ///
    /// If the allocator is not [`counted`](FrameConfig::counted), the frame is not in use, or it has
    /// `u32::MAX` owners.
    ///
    /// # Safety
    ///
    /// If the frame is in use, the caller is one of its owners until this returns, and not through
    /// a [`Run`].
    pub unsafe fn add_owner(&self, address: u64) -> Result<(), FrameError> {
        // SAFETY: the caller promises that, if the frame is in use, it stays an owner during the
        // call and holds no `Run` of it.
        unsafe { self.inner().add_owner(self.inner().frame(address)?) }
    }

    /// How many owners the frame at `address` has. An owner that gets 1 is the only one, and sees
    /// everything that earlier owners wrote to the frame.
    ///
    /// # Errors
    ///
    /// If the allocator is not [`counted`](FrameConfig::counted), or the frame is not in use.
    pub fn owners(&self, address: u64) -> Result<u32, FrameError> {
        self.inner().owners(self.inner().frame(address)?)
    }
}

impl<P: Platform, const CPUS: usize> fmt::Debug for Frames<P, CPUS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Frames").field(&self.totals()).finish()
    }
}
