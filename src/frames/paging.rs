//! The frame traits of the `x86_64` crate, for every page size.

use x86_64::PhysAddr;
use x86_64::structures::paging::{FrameAllocator, FrameDeallocator, PageSize, PhysFrame};

use super::{FrameError, Frames, Request};
use crate::platform::Platform;

/// The end of the physical addresses of x86_64.
const LIMIT: u64 = 1 << 52;

// SAFETY: the trait requires unique, unused frames. Each is allocated here and kept by `into_raw`,
// and the caller of `Frames::add` promised that nothing else uses it.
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

/// A frame that is not this allocator's, such as a page table that the boot loader made, is left
/// alone. One that is free already goes to [`Platform::fatal`].
impl<S: PageSize, P: Platform, const CPUS: usize> FrameDeallocator<S> for &Frames<P, CPUS> {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame<S>) {
        let count = S::SIZE.div_ceil(self.frame_size());
        let address = frame.start_address().as_u64();
        // SAFETY: `deallocate_frame` requires that the frame is unused, so the caller owns it, no
        // handle does, and it is given up.
        match unsafe { self.free(address, count) } {
            Ok(()) | Err(FrameError::Unmanaged(_)) => {}
            Err(error) => self.inner().die(error, address / self.frame_size()),
        }
    }
}

// SAFETY: it forwards to the implementation for `&Frames`, which returns only unique, unused
// frames.
unsafe impl<S: PageSize, P: Platform, const CPUS: usize> FrameAllocator<S> for Frames<P, CPUS> {
    fn allocate_frame(&mut self) -> Option<PhysFrame<S>> {
        (&*self).allocate_frame()
    }
}

impl<S: PageSize, P: Platform, const CPUS: usize> FrameDeallocator<S> for Frames<P, CPUS> {
    unsafe fn deallocate_frame(&mut self, frame: PhysFrame<S>) {
        // SAFETY: the caller promises that the frame is unused, which is all that the
        // implementation for `&Frames` requires.
        unsafe { (&*self).deallocate_frame(frame) }
    }
}
