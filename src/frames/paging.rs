//! The frame traits of the `x86_64` crate, for every page size.

use x86_64::PhysAddr;
use x86_64::structures::paging::{FrameAllocator, FrameDeallocator, PageSize, PhysFrame};

use super::{Frames, Request};
use crate::platform::Platform;

/// The end of the physical addresses of x86_64.
const LIMIT: u64 = 1 << 52;

// SAFETY: each run is taken from frames that nothing else uses, by the promise of `Frames::add`.
unsafe impl<S: PageSize, P: Platform, const CPUS: usize> FrameAllocator<S> for &Frames<P, CPUS> {
    fn allocate_frame(&mut self) -> Option<PhysFrame<S>> {
        let mut run = None;
        if S::SIZE <= self.frame_size() {
            run = Some(self.alloc().ok()?).filter(|frame| frame.address() < LIMIT);
        }
        let request = Request::bytes(S::SIZE).align(S::SIZE).below(LIMIT);
        let address = run.or_else(|| self.alloc_run(request).ok())?.into_raw();
        Some(PhysFrame::containing_address(PhysAddr::new(address)))
    }
}

/// A frame that is free already, or is not this allocator's, goes to [`Platform::fatal`].
impl<S: PageSize, P: Platform, const CPUS: usize> FrameDeallocator<S> for &Frames<P, CPUS> {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame<S>) {
        let count = S::SIZE.div_ceil(self.frame_size());
        let address = frame.start_address().as_u64();
        // SAFETY: the caller promises that the frame is no longer used.
        if let Err(error) = unsafe { self.free(address, count) } {
            self.inner().die(error, address / self.frame_size());
        }
    }
}

// SAFETY: as for a reference.
unsafe impl<S: PageSize, P: Platform, const CPUS: usize> FrameAllocator<S> for Frames<P, CPUS> {
    fn allocate_frame(&mut self) -> Option<PhysFrame<S>> {
        (&*self).allocate_frame()
    }
}

impl<S: PageSize, P: Platform, const CPUS: usize> FrameDeallocator<S> for Frames<P, CPUS> {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame<S>) {
        // SAFETY: the contract is the same.
        unsafe { (&*self).deallocate_frame(frame) }
    }
}
