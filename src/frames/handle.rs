//! The owners of frames: a run that one holder has, and a frame that several share.

use core::fmt;
use core::mem::ManuallyDrop;

use super::counts::Counts;
use super::state::Allocator;
use super::{FrameError, Frames};
use crate::platform::Platform;

/// One frame, or several in a row, which are freed when this is dropped.
///
/// If a wrong raw call has freed them before, the drop goes to
/// [`Platform::fatal`] with their address.
#[must_use = "dropping it frees the frames"]
pub struct Run<'a, P: Platform> {
    /// Their allocator.
    allocator: &'a Allocator<P>,
    /// The first frame's number.
    first: u64,
    /// How many there are. INVARIANT: this owns them, and they are not shared.
    count: u64,
}

impl<'a, P: Platform> Run<'a, P> {
    /// The owner of the `count` frames from `first`.
    ///
    /// # Safety
    ///
    /// The caller is their only owner, and gives them up.
    #[inline(always)]
    pub(super) unsafe fn new(allocator: &'a Allocator<P>, first: u64, count: u64) -> Self {
        Self {
            allocator,
            first,
            count,
        }
    }

    /// Takes charge of the `count` frames at `address`.
    ///
    /// # Safety
    ///
    /// They are one or more frames in use of `frames`. The caller is their only owner, and gives
    /// them up.
    pub unsafe fn from_raw<const CPUS: usize>(
        frames: &'a Frames<P, CPUS>,
        address: u64,
        count: u64,
    ) -> Self {
        let first = address >> frames.inner().config.size.shift();
        // SAFETY: the caller gives the frames up.
        unsafe { Self::new(frames.inner(), first, count) }
    }

    /// Gives up the frames without freeing them, and returns their address, for
    /// [`Frames::free`] or [`from_raw`](Self::from_raw).
    #[inline]
    #[must_use = "the frames are lost without their address"]
    pub fn into_raw(self) -> u64 {
        ManuallyDrop::new(self).address()
    }

    /// The address of the first frame.
    #[inline]
    #[must_use]
    pub fn address(&self) -> u64 {
        self.allocator.address(self.first)
    }

    /// How many frames there are.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Keeps the first `count` frames, and returns the rest. Dropping either part frees only that
    /// part. Returns `None`, and keeps all, if one part would be empty.
    pub fn split_off(&mut self, count: u64) -> Option<Self> {
        if !(1..self.count).contains(&count) {
            return None;
        }
        let rest = core::mem::replace(&mut self.count, count) - count;
        // SAFETY: they were ours, and are no longer.
        Some(unsafe { Self::new(self.allocator, self.first + count, rest) })
    }

    /// Makes a single frame one that can have several owners.
    ///
    /// # Errors
    ///
    /// If the allocator is not [`counted`](super::FrameConfig::counted), or this is more than one
    /// frame. The run comes back beside the cause.
    pub fn share(self) -> Result<SharedFrame<'a, P>, (FrameError, Self)> {
        if !self.allocator.config.counted {
            return Err((FrameError::NotCounted, self));
        }
        if self.count != 1 {
            return Err((FrameError::NotSingle, self));
        }
        let Self {
            allocator, first, ..
        } = *ManuallyDrop::new(self);
        Ok(SharedFrame {
            allocator,
            frame: first,
        })
    }
}

impl<P: Platform> Drop for Run<'_, P> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: by the invariant, the frames are ours.
        unsafe { self.allocator.free_owned(self.first, self.count) };
    }
}

impl<P: Platform> fmt::Debug for Run<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Run({} at {:#x})", self.count, self.address())
    }
}

/// One of the owners of a frame, which is freed when the last of them is dropped.
///
/// A clone is another owner. Cloning panics if there would be more than `u32::MAX`.
#[must_use = "dropping it may free the frame"]
pub struct SharedFrame<'a, P: Platform> {
    /// Its allocator, which is counted.
    allocator: &'a Allocator<P>,
    /// Its number. INVARIANT: this is one of its owners.
    frame: u64,
}

impl<'a, P: Platform> SharedFrame<'a, P> {
    /// Takes charge of one reference to the frame at `address`.
    ///
    /// # Safety
    ///
    /// `frames` is counted. The caller is one of the frame's owners, and gives that up.
    pub unsafe fn from_raw<const CPUS: usize>(frames: &'a Frames<P, CPUS>, address: u64) -> Self {
        Self {
            allocator: frames.inner(),
            frame: address >> frames.inner().config.size.shift(),
        }
    }

    /// Keeps the reference without a handle, as for a page table entry, and returns the frame's
    /// address, for [`Frames::free`] or [`from_raw`](Self::from_raw).
    #[must_use = "the reference is lost without its address"]
    pub fn into_raw(self) -> u64 {
        ManuallyDrop::new(self).address()
    }

    /// The frame's address.
    #[must_use]
    pub fn address(&self) -> u64 {
        self.allocator.address(self.frame)
    }

    /// The frame for this owner alone, if there is no other. This is the test of a write fault: with
    /// other owners, the frame must be copied.
    ///
    /// # Errors
    ///
    /// With other owners, this one comes back.
    pub fn into_unique(self) -> Result<Run<'a, P>, Self> {
        if self.allocator.owners(self.frame) != Ok(1) {
            return Err(self);
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: we were the only owner, and only an owner can add another.
        Ok(unsafe { Run::new(this.allocator, this.frame, 1) })
    }
}

impl<P: Platform> Clone for SharedFrame<'_, P> {
    fn clone(&self) -> Self {
        // SAFETY: by the invariant, we are an owner, of a frame that is meant to be shared.
        if let Err(error) = unsafe { self.allocator.add_owner(self.frame) } {
            panic!("{error}");
        }
        Self { ..*self }
    }
}

impl<P: Platform> Drop for SharedFrame<'_, P> {
    fn drop(&mut self) {
        // SAFETY: by the invariant, we are an owner.
        unsafe { self.allocator.free_owned(self.frame, 1) };
    }
}

impl<P: Platform> fmt::Debug for SharedFrame<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedFrame({:#x})", self.address())
    }
}

impl<P: Platform> Allocator<P> {
    /// The counts among which is that of `frame`, if it is in use.
    fn counts_in_use(&self, frame: u64) -> Result<&'static Counts, FrameError> {
        let address = self.address(frame);
        let span = (self.spans.find(frame)).ok_or(FrameError::Unmanaged(address))?;
        let counts = span.counts.as_ref().ok_or(FrameError::NotCounted)?;
        match span.lowest_free(frame..frame + 1) {
            Some(_) => Err(FrameError::NotAllocated(address)),
            None => Ok(counts),
        }
    }

    /// How many owners `frame` has.
    pub(super) fn owners(&self, frame: u64) -> Result<u32, FrameError> {
        Ok(self.counts_in_use(frame)?.others(frame) + 1)
    }

    /// Gives `frame` one more owner.
    ///
    /// # Safety
    ///
    /// As for [`Frames::add_owner`].
    pub(super) unsafe fn add_owner(&self, frame: u64) -> Result<(), FrameError> {
        if !self.counts_in_use(frame)?.join::<P>(frame) {
            return Err(FrameError::TooManyOwners(self.address(frame)));
        }
        Ok(())
    }
}
