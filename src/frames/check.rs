//! Totals, and the consistency check.

use super::Frames;
use super::block::{Block, Snapshot};
use super::index::BLOCK;
use super::span::{Span, WORD};
use super::state::{Allocator, Books};
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};

/// Where an allocator's frames are. The figures are exact while nobody is using it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FrameTotals {
    /// All managed frames, which leaves out any that hold the tables.
    pub total: u64,
    /// Those that are handed out.
    pub used: u64,
    /// The rest, whether in CPUs' buckets or not.
    pub free: u64,
}

impl<P: Platform, const CPUS: usize> Frames<P, CPUS> {
    /// How many frames there are, in use and free. It takes time in proportion to `CPUS`.
    pub fn totals(&self) -> FrameTotals {
        let books = self.inner().slow.books.lock::<P>();
        let (total, free) = (books.total, books.free());
        let used = total - free;
        FrameTotals { total, used, free }
    }

    /// How many huge pages of 2 MiB are wholly free. It reads a bit for each frame, without a lock.
    pub fn free_huge_pages(&self) -> u64 {
        let (spans, huge) = (&self.inner().spans, self.inner().huge());
        // A huge page belongs to the span that has its first frame.
        let pages = |span: &Span| span.frames.start.div_ceil(huge)..span.frames.end.div_ceil(huge);
        let is_free = |page: &u64| spans.lowest_taken(page * huge..(page + 1) * huge).is_none();
        spans.all().flat_map(pages).filter(is_free).count() as u64
    }

    /// Checks the bits against the totals, the buckets, the index and the reference counts, while
    /// nobody is using the allocator.
    ///
    /// # Errors
    ///
    /// The first broken rule. Its zone is `"frames"`, and its address that of a frame.
    pub fn check(&self) -> Result<(), Inconsistency> {
        self.inner().check().map_err(|it| it.in_zone("frames"))
    }
}

impl<P: Platform> Allocator<P> {
    /// See [`Frames::check`].
    fn check(&self) -> Result<(), Inconsistency> {
        let (mut total, mut free, mut above) = (0, 0, u64::MAX);
        for span in self.spans.all() {
            let Span { frames, .. } = span;
            let in_order = frames.start < frames.end && frames.end <= above;
            self.ensure(in_order, "two ranges overlap", frames.start)?;
            for block in Block::all(span, frames.clone()) {
                free += self.check_block(&self.slow.books.lock::<P>(), block)?;
            }
            (total, above) = (total + (frames.end - frames.start), frames.start);
        }
        let books = self.slow.books.lock::<P>();
        for frame in books.buckets.iter().flat_map(|cpu| cpu.frames()) {
            let is_managed = self.spans.find(frame).is_some();
            self.ensure(is_managed, "a bucket has a foreign frame", frame)?;
        }
        ensure(total == books.total, "the total of frames is wrong", 0)?;
        let counted = books.cached().checked_add_signed(books.spare);
        ensure(
            counted == Some(free),
            "the count of free frames is wrong",
            0,
        )
    }

    /// Checks `block`, and returns how many of its frames are free.
    fn check_block(&self, books: &Books, block: Block) -> Result<u64, Inconsistency> {
        let (span, frames, mut bits) = (block.span, block.frames(), block.read());
        let free = bits.count();
        for outside in [block.start..frames.start, frames.end..block.start + BLOCK] {
            if let Some(frame) = span.lowest_free(outside) {
                self.ensure(false, "a frame outside the ranges is free", frame)?;
            }
        }
        if let Some(counts) = &span.counts {
            for frame in frames.clone().filter(|&frame| counts.others(frame) > 0) {
                let is_taken = span.lowest_free(frame..frame + 1).is_none();
                self.ensure(is_taken, "a free frame has owners", frame)?;
            }
        }
        let agrees = span.index.agrees_on(block.number());
        self.ensure(agrees, "the index's levels disagree", frames.start)?;

        let listed = span.index.kinds(block.number());
        let is_covered = |bits: &Snapshot| listed.covers(bits.kinds(false, self.huge()));
        if !is_covered(&bits) {
            let cached = books.buckets.iter().flat_map(|cpu| cpu.frames());
            for frame in cached.filter(|frame| frames.contains(frame)) {
                bits.0[((frame - block.start) / WORD) as usize] &= !(1 << (frame % WORD));
            }
            self.ensure(
                is_covered(&bits),
                "free frames are not listed",
                frames.start,
            )?;
        }
        Ok(free)
    }

    /// Returns an error that says `what` is wrong at `frame`, unless `holds` is true.
    fn ensure(&self, holds: bool, what: &'static str, frame: u64) -> Result<(), Inconsistency> {
        let address = self.address(frame).try_into().unwrap_or(usize::MAX);
        ensure(holds, what, address)
    }
}
