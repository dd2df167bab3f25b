//! Totals, and the consistency check.

use core::ops::Range;

use super::Frames;
use super::span::{Span, State};
use super::spans::Among;
use super::state::Allocator;
use super::tree::BLOCK;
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
        let books = self.inner().lock();
        let (total, free) = (books.total, books.free());
        let used = total - free;
        FrameTotals { total, used, free }
    }

    /// How many huge pages of 2 MiB are wholly free. It reads a bit for each frame.
    pub fn free_huge_pages(&self) -> u64 {
        let (huge, mut pages) = ((2 << 20) / self.frame_size(), 0);
        let count =
            |run: Range<u64>| pages += (run.end / huge).saturating_sub(run.start.div_ceil(huge));
        self.inner().for_each_free_run(count);
        pages
    }

    /// Checks the bits against the totals, the buckets, the tree and the reference counts, while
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
    /// Visits each longest run of free frames, which may lie in several spans that touch.
    pub(super) fn for_each_free_run(&self, mut visit: impl FnMut(Range<u64>)) {
        let mut last = 0..0;
        for span in self.spans_from(0) {
            span.for_each_run(span.frames.clone(), |run| {
                if run.start != last.end {
                    if !last.is_empty() {
                        visit(last.clone());
                    }
                    last.start = run.start;
                }
                last.end = run.end;
            });
        }
        if !last.is_empty() {
            visit(last);
        }
    }

    /// See [`Frames::check`].
    fn check(&self) -> Result<(), Inconsistency> {
        // After this, the tree must show every free frame.
        self.reveal_cached();
        Self::release_blocks(&self.lock());
        let (mut total, mut free) = (0, 0);
        for span in self.spans_from(0) {
            for block in (span.origin..span.frames.end).step_by(BLOCK as usize) {
                free += self.check_block(span, block)?;
            }
            let _books = self.lock();
            let agrees = span.links.below[Among::Free as usize].get() == span.subtree(Among::Free);
            self.ensure(agrees, "the tree's levels disagree", span.frames.start)?;
            total += span.frames.end - span.frames.start;
        }
        let books = self.lock();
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

    /// Checks the block of `span` that starts at the frame `start`, and one node of the tree.
    /// Returns how many of the block's frames are free.
    fn check_block(&self, span: &Span, start: u64) -> Result<u64, Inconsistency> {
        let _books = self.lock();
        let (leaf, frames) = (span.nodes[span.leaf(start)].get(), span.block(start));
        for outside in [start..frames.start, frames.end..start + BLOCK] {
            if let Some(frame) = span.lowest(State::Free, outside) {
                self.ensure(false, "a frame outside the ranges is free", frame)?;
            }
        }
        let node = ((start - span.origin) / BLOCK) as usize;
        let agrees = node == 0 || span.nodes[node].get() == span.joined(node);
        self.ensure(agrees, "the tree's levels disagree", frames.start)?;
        let (mut free, mut result) = (0, Ok(()));
        span.for_each_run(frames, |run| {
            free += run.end - run.start;
            let is_at_an_end = run.end <= leaf.head_end || run.start >= leaf.tail_start;
            let is_shown = is_at_an_end || leaf.with(run.clone()) == leaf;
            let is_owned = span.first_shared(run.clone()).is_some();
            result = result.and(self.ensure(is_shown, "free frames are not listed", run.start));
            result = result.and(self.ensure(!is_owned, "a free frame has owners", run.start));
        });
        result.map(|()| free)
    }

    /// Returns an error that says `what` is wrong at `frame`, unless `holds` is true.
    fn ensure(&self, holds: bool, what: &'static str, frame: u64) -> Result<(), Inconsistency> {
        let address = self.address(frame).try_into().unwrap_or(usize::MAX);
        ensure(holds, what, address)
    }
}
