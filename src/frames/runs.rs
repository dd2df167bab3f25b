//! Runs of contiguous frames: finding, taking and freeing them. Runs bypass the buckets.
//!
//! The lock is held for one block at a time, so a long search or a long run delays no interrupt.

use core::ops::Range;

use super::block::Block;
use super::index::{BLOCK, BLOCK_ORDER, Kinds};
use super::pressure::LastResort;
use super::request::Shape;
use super::span::{WORD, overlap};
use super::state::Allocator;
use super::{FrameError, Request};
use crate::platform::{Fault, FaultKind, Platform};

impl<P: Platform> Allocator<P> {
    /// Allocates a run, and returns its frames.
    pub(super) fn alloc_run(
        &self,
        request: Request,
        last_resort: LastResort,
    ) -> Result<Range<u64>, FrameError> {
        let (shape, at) = request.shape(self.config.size)?;
        let start = match at {
            Some(start) => self.take_at(start..start + shape.count)?,
            None => match self.search(&shape) {
                Some(start) => start,
                None if !self.could_serve(&shape) => return Err(FrameError::Impossible),
                None => (self.persist(request, last_resort, || self.search(&shape)))
                    .ok_or_else(|| self.cause_of_shortage(shape.count))?,
            },
        };
        Ok(start..start + shape.count)
    }

    /// Takes exactly `frames`, and returns the first.
    fn take_at(&self, frames: Range<u64>) -> Result<u64, FrameError> {
        if let Some(frame) = self.spans.parts(frames.clone()).find_map(Result::err) {
            return Err(FrameError::Unmanaged(self.address(frame)));
        }
        loop {
            if let Some(frame) = self.spans.lowest_taken(frames.clone()) {
                return Err(FrameError::InUse(self.address(frame)));
            }
            if self.take(frames.clone()) {
                return Ok(frames.start);
            }
        }
    }

    /// Whether a run of this `shape` would be found if every frame were free.
    fn could_serve(&self, shape: &Shape) -> bool {
        // Spans that touch are one stretch.
        let mut stretch = 0..0;
        self.spans.within(shape.window.clone()).any(|span| {
            if span.frames.end != stretch.start {
                stretch.end = span.frames.end;
            }
            stretch.start = span.frames.start;
            (shape.highest_start(stretch.end)).is_some_and(|start| start >= stretch.start)
        })
    }

    /// Takes a run of this `shape`, if the index leads to one, and returns its first frame.
    ///
    /// In each tier it first tries the blocks whose listing guarantees such a run, partly used ones
    /// before wholly free ones. That takes constant time. Only if there is none does it scan every
    /// block that may hold a part of the run.
    fn search(&self, shape: &Shape) -> Option<u64> {
        let (sufficient, necessary) = (shape.sufficient_order(), shape.necessary_order());
        let reach = shape.count - 1;
        self.tiers().find_map(|tier| {
            let mut shape = shape.clone();
            // The run must start in the tier, and may end above it.
            shape.window = overlap(&shape.window, &(tier.start..tier.end.saturating_add(reach)));
            let among = |order, reach| self.search_among(&shape, Kinds::with_run(order), reach);
            let and_whole = |order, reach| match among(order, reach) {
                None if order < BLOCK_ORDER => among(BLOCK_ORDER, reach),
                found => found,
            };
            let mut found = and_whole(sufficient, 0);
            if found.is_none() && necessary != sufficient {
                found = and_whole(necessary, reach);
            }
            found.or_else(|| self.search_seams(&shape))
        })
    }

    /// Takes the highest run that has part of a block of `kind`, and ends at most `reach` frames
    /// above that block.
    fn search_among(&self, shape: &Shape, kind: Kinds, reach: u64) -> Option<u64> {
        // Every run that ends above `end` has been ruled out.
        let (mut end, order) = (shape.window.end, shape.necessary_order().min(WORD.ilog2()));
        for span in self.spans.within(shape.window.clone()) {
            let (mut window, mut tried) = (shape.window.clone(), None);
            loop {
                let mut books = self.slow.books.lock::<P>();
                // The last block tried had no such run. Hits may have made its listing stale, so
                // correct that.
                if let Some(block) = tried {
                    self.relist(&mut books, block);
                }
                tried = Block::highest(span, kind, &window);
                drop(books);
                let Some(block) = tried else { break };
                end = end.min(block.start + BLOCK + reach);
                if let Some(start) = self.scan(shape, order, block.frames().start, &mut end) {
                    return Some(start);
                }
                window.end = block.start.min(end);
            }
        }
        None
    }

    /// Takes a run that lies across the place where two spans touch. Each has its own index, so
    /// neither lists such a run.
    fn search_seams(&self, shape: &Shape) -> Option<u64> {
        let mut above = None;
        self.spans.within(shape.window.clone()).find_map(|span| {
            let seam = span.frames.end;
            if above.replace(span.frames.start) != Some(seam) {
                return None;
            }
            self.scan(shape, 0, seam, &mut (seam + shape.count - 1))
        })
    }

    /// Takes the highest run that ends above `floor` and at or below `end`, by reading the bits and
    /// not the index. It lowers `end` as it rules places out, so that the next call can go on from
    /// there.
    ///
    /// It skips places where no single span has an aligned free run of `order`. A run of that order
    /// must fit in one word of bits.
    fn scan(&self, shape: &Shape, order: u32, floor: u64, end: &mut u64) -> Option<u64> {
        while *end > floor {
            *end = self.skip_taken(order, *end);
            let Some(start) = shape.highest_start(*end) else {
                *end = 0;
                return None;
            };
            let frames = start..start + shape.count;
            if frames.end <= floor {
                return None;
            }
            match self.spans.lowest_taken(frames.clone()) {
                Some(taken) => *end = taken,
                None if self.take(frames) => return Some(start),
                // Another CPU took one of the frames first. The next round finds which.
                None => {}
            }
        }
        None
    }

    /// Lowers `end` to the highest point at which a stretch of free frames could end, if that
    /// stretch is to contain an aligned run of `order`. It reads one block, so the result is only
    /// an upper bound.
    fn skip_taken(&self, order: u32, end: u64) -> u64 {
        let Some(span) = self.spans.within(0..end).next() else {
            return 0;
        };
        let end = end.min(span.frames.end);
        let block = Block::of(span, end - 1);
        let run = block.highest_run(order, end);
        // The stretch may extend above its highest aligned run, but by less than that run's length.
        let run_end = run.map_or(block.frames().start, |start| start + (1 << order));
        end.min(run_end + (1 << order) - 1)
    }

    /// Takes all of `frames`, which are managed, or else none.
    fn take(&self, frames: Range<u64>) -> bool {
        let refused = (self.spans.parts(frames.clone()).flatten()).find_map(|(span, part)| {
            let end = span.take::<P>(part.clone());
            (end < part.end).then_some(end)
        });
        let Some(end) = refused else {
            self.record(frames.clone(), -((frames.end - frames.start) as i64));
            return true;
        };
        // Give back the part that was taken. While its bits were clear, another CPU may have
        // dropped those frames from its bucket as stale, so their blocks must be relisted.
        self.set_free(frames.start..end);
        self.record(frames.start..end, 0);
        false
    }

    /// Sets the bits of `frames`, which are managed, and returns how many were clear.
    fn set_free(&self, frames: Range<u64>) -> u64 {
        let parts = self.spans.parts(frames).flatten();
        parts.map(|(span, part)| span.free::<P>(part)).sum()
    }

    /// Relists the blocks of `frames`, which are managed, and adds `change` to the spare frames.
    fn record(&self, mut frames: Range<u64>, change: i64) {
        while !frames.is_empty()
            && let Some(span) = self.spans.find(frames.start)
        {
            let block = Block::of(span, frames.start);
            frames.start = block.frames().end;
            let mut books = self.slow.books.lock::<P>();
            // After an allocation, a block that is already listed as loose is not relisted. Its
            // entry may then overstate its longest run, which a later search corrects.
            if change >= 0 || !block.is(Kinds::LOOSE) {
                self.relist(&mut books, block);
            }
            if frames.is_empty() {
                let due = self.account(&mut books, change);
                drop(books);
                due.run();
            }
        }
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
        for part in self.spans.parts(frames.clone()) {
            let (span, mut part) = part.map_err(|at| FrameError::Unmanaged(self.address(at)))?;
            if let Some(frame) = span.lowest_free(part.clone()) {
                return Err(FrameError::NotAllocated(self.address(frame)));
            }
            if let Some(counts) = &span.counts
                && let Some(frame) = part.find(|&frame| counts.others(frame) > 0)
            {
                return Err(FrameError::Shared(self.address(frame)));
            }
        }
        let freed = self.set_free(frames.clone());
        self.record(frames, freed as i64);
        if freed != count {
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
