//! The owners of frames: a run that one holder has, and a frame that several share.

use core::fmt;
use core::mem::ManuallyDrop;

use super::FrameError;
#[cfg(doc)]
use super::Frames;
use super::counts::Counts;
use super::state::Allocator;
use crate::platform::Platform;

/// One frame, or several in a row, which are freed when this is dropped.
///
/// If a wrong call of [`Frames::free`] has freed them already, the drop reports their address to
/// [`Platform::fatal`].
#[must_use = "dropping it frees the frames"]
pub struct Run<'a, P: Platform> {
    /// Their allocator.
    allocator: &'a Allocator<P>,
    /// The first frame's number.
    first: u64,
    /// How many frames there are. Invariant: they are in use, and this handle is their only owner.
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

    /// Gives up the frames without freeing them, and returns their address, for [`Frames::free`].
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
        // SAFETY: by the invariant of `count` this handle was the only owner of the rest, and it
        // has just been shortened to leave them out.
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
        // SAFETY: by the invariant of `count` this handle owns the frames, and it is not used
        // again.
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
    /// The frame's number. Invariant: it is in use, and this handle is one of its owners.
    frame: u64,
}

impl<'a, P: Platform> SharedFrame<'a, P> {
    /// The frame's address.
    #[must_use]
    pub fn address(&self) -> u64 {
        self.allocator.address(self.frame)
    }

    /// Turns this into a [`Run`], if the frame has no other owner. A copy-on-write fault can use it
    /// to learn whether the frame must be copied.
    ///
    /// # Errors
    ///
    /// Hands `self` back if there are other owners.
    pub fn into_unique(self) -> Result<Run<'a, P>, Self> {
        if self.allocator.owners(self.frame) != Ok(1) {
            return Err(self);
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: `owners` found this handle to be the only owner, and only an owner can add
        // another. The handle is never dropped.
        Ok(unsafe { Run::new(this.allocator, this.frame, 1) })
    }
}

impl<P: Platform> Clone for SharedFrame<'_, P> {
    fn clone(&self) -> Self {
        // SAFETY: by the invariant of `frame` this handle is an owner, and it is borrowed for the
        // whole call. A shared frame has no `Run`.
        if let Err(error) = unsafe { self.allocator.add_owner(self.frame) } {
            panic!("{error}");
        }
        Self { ..*self }
    }
}

impl<P: Platform> Drop for SharedFrame<'_, P> {
    fn drop(&mut self) {
        // SAFETY: by the invariant of `frame` this handle is an owner, and it is not used again.
        unsafe { self.allocator.free_owned(self.frame, 1) };
    }
}

impl<P: Platform> fmt::Debug for SharedFrame<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedFrame({:#x})", self.address())
    }
}

impl<P: Platform> Allocator<P> {
    /// The counts of the span that has `frame`, or an error unless the frame is counted and in use.
    fn counts_in_use(&self, frame: u64) -> Result<&'static Counts, FrameError> {
        let address = self.address(frame);
        let span = self.span_of(frame)?;
        let counts = span.counts.as_ref().ok_or(FrameError::NotCounted)?;
        if span.is_free(frame) {
            return Err(FrameError::NotAllocated(address));
        }
        Ok(counts)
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
