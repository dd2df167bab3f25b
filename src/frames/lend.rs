//! Lending frames to a heap, through the direct map.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use super::direct::DirectMap;
use super::request::Shape;
use super::span::overlap;
use super::state::Allocator;
use super::{Frames, Request};
use crate::core::source::{Pages, Policy, Source, SourceError};
use crate::platform::Platform;
use crate::platform::lock::Suspects;

/// The fewest and the most bytes that a heap borrows at once, unless a request needs more or frames
/// are short. The most is a huge page's worth.
const STEPS: (usize, usize) = (64 << 10, 2 << 20);

impl<P: Platform> Allocator<P> {
    /// `frames` in bytes, as far as those can be counted.
    pub(super) fn bytes(&self, frames: u64) -> usize {
        self.address(frames).try_into().unwrap_or(usize::MAX)
    }

    /// The shape of mapped frames that are sure to hold a block of `layout`.
    #[inline(never)] // The request then does not lie on the stack under the search.
    fn shape_for(&self, layout: Layout) -> Result<Shape, SourceError> {
        let direct = self.direct_map().map_err(|_| SourceError::NoDirectMap)?;
        // An alignment that the map does not preserve is found within a longer run.
        let (size, align) = (layout.size() as u64, layout.align() as u64);
        let kept = align.min(direct.alignment());
        let request = Request::bytes(size.saturating_add(align - kept)).align(kept);
        let shape = (request.within(direct.addresses()).lasting()).shape(self.config.size);
        Ok(shape.map_err(|_| SourceError::OutOfFrames)?.0)
    }

    /// Takes frames of this `shape`, even from CPUs' buckets, or else up to `most` if so many are at hand.
    /// It returns the first, and leaves their number in the shape.
    #[inline(always)]
    fn take_to_lend(&self, shape: &mut Shape, most: u64) -> Result<u64, SourceError> {
        // They stay available, in the heap, so this is no new low.
        let (least, needed) = (self.slow.records.least_available(), shape.count);
        let mut has_revealed = false;
        shape.count = most.max(needed);
        loop {
            if let Some(first) = self.take_first(shape) {
                self.slow.records.set_least_available(least);
                return Ok(first);
            } else if shape.count > needed {
                shape.count = (shape.count / 8).max(needed);
            } else if !has_revealed {
                self.reveal_cached();
                has_revealed = true;
            } else if self.lock().free() >= needed && self.could_place(shape) {
                return Err(SourceError::Fragmented);
            } else {
                return Err(SourceError::OutOfFrames);
            }
        }
    }

    /// The first of the frames that are mapped at `run`, and their number.
    fn frames_at(&self, direct: DirectMap, run: &Range<usize>) -> (u64, u64) {
        let (shift, len) = (self.config.size.shift(), run.end.wrapping_sub(run.start));
        (
            self.address_of(direct, run.start) >> shift,
            len as u64 >> shift,
        )
    }
}

// SAFETY: lent frames stay allocated until they are taken back, and the caller of `Frames::add`
// promised that nothing else uses them. The caller of `set_direct_map` promised that they stay mapped,
// and not at address 0. `lend` avoids the top of the address space.
unsafe impl<P: Platform, const CPUS: usize> Pages for Frames<P, CPUS> {
    fn page_size(&self) -> usize {
        self.frame_size() as usize
    }

    fn lend(&self, layout: Layout, most: usize) -> Result<Range<usize>, SourceError> {
        let frames = self.inner();
        let (mut shape, most) = (frames.shape_for(layout)?, most.div_ceil(self.page_size()));
        let needed = shape.count;
        loop {
            shape.count = needed;
            let first = frames.take_to_lend(&mut shape, most as u64)?;
            let start = self
                .pointer(frames.address(first))
                .map_or(0, |it| it.as_ptr().expose_provenance());
            match start.checked_add(frames.bytes(shape.count)) {
                Some(end) if start != 0 => return Ok(start..end),
                _ => shape.window.end = first + shape.count - 1,
            }
            // SAFETY: the frames have just been taken.
            unsafe { frames.free_owned(first, shape.count) };
        }
    }

    fn lend_around(&self, at: usize, suits: &dyn Fn(Range<usize>) -> bool) -> Option<Range<usize>> {
        let (frames, direct) = (self.inner(), self.inner().direct_map().ok()?);
        let frame = frames.frames_at(direct, &(at..at)).0;
        let span = frames.spans.find(frame)?;
        let bounds = overlap(&span.frames, &direct.frames(frames.config.size));
        if !bounds.contains(&frame) || !span.is_free(frame) {
            return None;
        }
        let run = span.widen(frame..frame + 1, bounds);
        let start = at.checked_sub(frames.bytes(frame - run.start))?;
        let end = at.checked_add(frames.bytes(run.end - frame))?;
        if start == 0 || !suits(start..end) {
            return None;
        }
        // They stay available, in the heap, so this is no new low.
        let least = frames.slow.records.least_available();
        let is_taken = frames.take(frames.lock(), run);
        frames.slow.records.set_least_available(least);
        is_taken.then_some(start..end)
    }

    fn could_lend(&self, layout: Layout) -> bool {
        (self.inner().shape_for(layout)).is_ok_and(|shape| self.inner().could_place(&shape))
    }

    unsafe fn take_back(&self, run: Range<usize>) {
        if let Ok(direct) = self.inner().direct_map() {
            let (first, count) = self.inner().frames_at(direct, &run);
            // SAFETY: the caller promises that these frames are on loan, and no longer in use.
            unsafe { self.inner().free_owned(first, count) };
        }
    }

    fn extent(&self, run: &Range<usize>) -> Range<usize> {
        let frames = self.inner();
        let Ok(direct) = frames.direct_map() else {
            return run.clone();
        };
        let (first, mapped) = (
            frames.frames_at(direct, run).0,
            direct.frames(frames.config.size),
        );
        let (mut low, mut high) = (first, first);
        while low > mapped.start
            && let Ok(span) = frames.span_of(low - 1)
        {
            low = span.frames.start.max(mapped.start);
        }
        while high < mapped.end
            && let Ok(span) = frames.span_of(high)
        {
            high = span.frames.end.min(mapped.end);
        }
        let end = run.start.saturating_add(frames.bytes(high - first));
        run.start.saturating_sub(frames.bytes(first - low))..end & !(self.page_size() - 1)
    }

    fn is_held_by(&self, who: Suspects) -> bool {
        self.inner().slow.books.is_held_by(who)
    }

    fn total(&self) -> usize {
        let frames = self.inner();
        let mapped = frames
            .direct_map()
            .map_or(0..0, |it| it.frames(frames.config.size));
        let spans = frames
            .spans_from(mapped.start)
            .map(|span| overlap(&span.frames, &mapped));
        frames.bytes(spans.map(|part| part.end.saturating_sub(part.start)).sum())
    }

    fn available(&self) -> usize {
        let free = self.inner().lock().free();
        self.inner().bytes(free)
    }

    #[inline]
    fn note_available(&self, bytes: usize) {
        self.inner().note_available(bytes);
    }

    fn note_refusal(&self, bytes: usize) {
        self.inner().slow.records.note_refusal(bytes);
    }
}

// SAFETY: a chunk is a run of pages that `lend` has lent, and that does not depend on where the
// allocator is. The policy claims neither zeroed nor contiguous chunks.
unsafe impl<P: Platform, const CPUS: usize> Source for Frames<P, CPUS> {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if layout.align() as u64 > self.inner().direct_map().ok()?.alignment() {
            return None;
        }
        let run = self.lend(layout, 0).ok()?;
        let start = NonNull::new(core::ptr::with_exposed_provenance_mut(run.start))?;
        Some(NonNull::slice_from_raw_parts(start, run.len()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _layout: Layout) {
        let start = chunk.addr().get();
        // SAFETY: the caller promises that the chunk is a run from `acquire`, and no longer in use.
        unsafe { self.take_back(start..start + chunk.len()) }
    }

    fn policy(&self) -> Policy {
        // Lending may run the watermark hook, which may use the heap. That cannot recurse without end,
        // since the hook runs once for each crossing, with no lock held. So the heap need not refuse
        // nested calls, such as an interrupt handler's.
        (Policy::new().never_uses_heap())
            .chunk_sizes(STEPS.0, STEPS.1)
            .expects(self.inner().bytes(self.inner().slow.spare.get() as u64))
    }

    #[inline(always)]
    fn pages(&self) -> Option<&dyn Pages> {
        Some(self)
    }
}
