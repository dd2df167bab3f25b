//! Runs of contiguous frames: taking and freeing them. Runs bypass the buckets.
//!
//! A short run takes one hold of the lock. A long one takes a few blocks in each hold, so that it
//! delays no interrupt.

use core::ops::Range;

use super::pressure::LastResort;
use super::request::Shape;
use super::span::{Span, State};
use super::spans::Among;
use super::state::{Allocator, Books};
use super::tree::BLOCK;
use super::{FrameError, Request};
use crate::platform::lock::Locked;
use crate::platform::{Fault, FaultKind, Platform};

/// The most frames that change hands in one hold of the lock.
const BATCH: u64 = 8 * BLOCK;

impl<P: Platform> Allocator<P> {
    /// Allocates a run, and returns its frames.
    #[inline(always)]
    pub(super) fn alloc_run(
        &self,
        request: Request,
        last_resort: LastResort,
    ) -> Result<Range<u64>, FrameError> {
        match request.bucket(self.config.size) {
            Some(kind) => (self.alloc_one(kind, last_resort)).map(|frame| frame..frame + 1),
            None => self.alloc_from_tree(&request, last_resort),
        }
    }

    /// Allocates a run that no bucket can serve.
    #[inline(never)]
    pub(super) fn alloc_from_tree(
        &self,
        request: &Request,
        last_resort: LastResort,
    ) -> Result<Range<u64>, FrameError> {
        let (shape, at) = request.shape(self.config.size)?;
        let start = match at {
            Some(start) => {
                let take = || self.take_at(start..start + shape.count);
                match take() {
                    Err(error @ FrameError::InUse(_)) => self
                        .persist(request, last_resort, || take().ok())
                        .ok_or(error)?,
                    result => result?,
                }
            }
            None => match self.take_first(&shape) {
                Some(start) => start,
                None if !self.could_place(&shape) => return Err(FrameError::Impossible),
                None => match self.persist(request, last_resort, || self.take_first(&shape)) {
                    Some(start) => start,
                    None => return Err(self.cause_of_shortage(shape.count)),
                },
            },
        };
        Ok(start..start + shape.count)
    }

    /// Whether a run of this `shape` would be found if every frame were free.
    pub(super) fn could_place(&self, shape: &Shape) -> bool {
        self.place(self.lock(), shape, Among::Managed).1.is_some()
    }

    /// Takes the first run of this `shape` that the tree shows, and returns its first frame.
    #[inline(always)] // A frame of its own would lie on the stack under the search.
    pub(super) fn take_first(&self, shape: &Shape) -> Option<u64> {
        loop {
            let (books, start) = self.place(self.lock(), shape, Among::Free);
            if self.take(books, start?..start? + shape.count) {
                return start;
            }
        }
    }

    /// Takes exactly `frames`, and returns the first.
    #[inline(never)]
    fn take_at(&self, frames: Range<u64>) -> Result<u64, FrameError> {
        self.check_parts(frames.clone(), |_, _| Ok(()))?;
        loop {
            self.check_parts(frames.clone(), |span, part| {
                let taken = span.lowest(State::Taken, part);
                taken.map_or(Ok(()), |frame| Err(FrameError::InUse(self.address(frame))))
            })?;
            if self.take(self.lock(), frames.clone()) {
                return Ok(frames.start);
            }
        }
    }

    /// Takes all of `frames`, which are managed, or else none, and opens the lock.
    #[inline(never)] // Its stack and that of the search then do not add up.
    pub(super) fn take<'a>(&'a self, books: Locked<'a, Books, P>, frames: Range<u64>) -> bool {
        let (books, end) = self.in_batches(books, frames.clone(), |span, batch| {
            let end = span.take::<P>(batch.clone());
            span.reread(batch);
            end
        });
        if end == frames.end {
            self.account(books, -((end - frames.start) as i64));
            return true;
        }
        // A hit, or a request that came between two batches, has taken a frame first.
        drop(self.give(books, frames.start..end));
        false
    }

    /// Frees `frames`, which are managed, and returns how many were free already.
    fn give<'a>(
        &'a self,
        books: Locked<'a, Books, P>,
        frames: Range<u64>,
    ) -> (Locked<'a, Books, P>, u64) {
        let mut already = 0;
        let (books, _) = self.in_batches(books, frames, |span, batch| {
            already += span.free::<P>(batch.clone());
            span.show_free(batch.clone());
            batch.end
        });
        (books, already)
    }

    /// Has `work` do each batch of `frames`, which are managed, and opens the lock in between. `work`
    /// returns how far it came, and ends it all by stopping short. So does this function.
    #[inline]
    fn in_batches<'a>(
        &'a self,
        mut books: Locked<'a, Books, P>,
        mut frames: Range<u64>,
        mut work: impl FnMut(&Span, Range<u64>) -> u64,
    ) -> (Locked<'a, Books, P>, u64) {
        while let Some(span) = frames
            .clone()
            .next()
            .and_then(|first| self.spans.find(first))
        {
            let end = frames.end.min(span.frames.end).min(frames.start + BATCH);
            frames.start = work(span, frames.start..end);
            if frames.start < end || frames.is_empty() {
                break;
            }
            drop(books);
            books = self.lock();
        }
        (books, frames.start)
    }

    /// Frees the `count` frames at `address`, or else none of them.
    ///
    /// # Safety
    ///
    /// If they are all in use, the caller owns them, and gives them up.
    #[inline(always)]
    pub(super) unsafe fn free(&self, address: u64, count: u64) -> Result<(), FrameError> {
        // SAFETY: the caller promises to own the frames if they are all in use, and gives them up.
        // Both functions require just that.
        unsafe {
            if count == 1 {
                self.free_one(address)
            } else {
                self.free_run(address, count)
            }
        }
    }

    /// [`free`](Self::free), for any number of frames but 1.
    ///
    /// # Safety
    ///
    /// As for `free`.
    #[inline(never)]
    unsafe fn free_run(&self, address: u64, count: u64) -> Result<(), FrameError> {
        let first = self.frame(address)?;
        if count == 0 {
            return Err(FrameError::ZeroSize);
        }
        if count > (u64::MAX >> self.config.size.shift()) - first {
            return Err(FrameError::BadRange(address));
        }
        let frames = first..first + count;
        self.check_parts(frames.clone(), |span, part| {
            if let Some(frame) = span.lowest(State::Free, part.clone()) {
                return Err(FrameError::NotAllocated(self.address(frame)));
            }
            let shared = span.first_shared(part);
            shared.map_or(Ok(()), |frame| Err(FrameError::Shared(self.address(frame))))
        })?;
        let (books, already) = self.give(self.lock(), frames);
        self.account(books, (count - already) as i64);
        if already > 0 {
            // Another CPU freed some of them at the same moment.
            return Err(FrameError::NotAllocated(address));
        }
        Ok(())
    }

    /// Frees the `count` frames from `first`, for a caller that cannot return an error, such as a
    /// destructor. An error means that a wrong call of [`Frames::free`](super::Frames::free) freed
    /// them before, and is fatal.
    ///
    /// # Safety
    ///
    /// The caller owns the frames, and gives them up.
    #[inline(always)]
    pub(super) unsafe fn free_owned(&self, first: u64, count: u64) {
        // SAFETY: the caller promises to own the frames, and gives them up.
        if let Err(error) = unsafe { self.free(self.address(first), count) } {
            self.die(error, first);
        }
    }

    /// Reports `error`, from a free of the run at `first`, to the fatal hook.
    #[cold]
    #[inline(never)]
    pub(super) fn die(&self, error: FrameError, first: u64) -> ! {
        let (kind, address) = match error {
            FrameError::NotAllocated(address) => (FaultKind::DoubleFree, address),
            FrameError::Unmanaged(address) => (FaultKind::ForeignPointer, address),
            FrameError::Misaligned(address) => (FaultKind::InteriorPointer, address),
            _ => (FaultKind::WrongSize, self.address(first)),
        };
        P::fatal(&match usize::try_from(address) {
            Ok(address) => Fault::new(kind, address).in_zone("frames"),
            // A fault's address is a `usize`, so a wider one is reported divided by 4,096.
            Err(_) => Fault::new(kind, (address >> 12) as usize).in_zone("frames, address / 4096"),
        })
    }
}
