//! The frame allocator, as the subject of a picture of memory. All of it is read from the bits.

use core::ops::{Range, RangeInclusive};

use super::Frames;
use super::span::{Span, overlap};
use crate::core::{Canvas, Part, Picture, Subject};
use crate::platform::Platform;

impl Span {
    /// Its frames, and those of the tables if they lie right after.
    fn with_tables(&self) -> Range<u64> {
        if self.tables.start == self.frames.end {
            self.frames.start..self.tables.end
        } else {
            self.frames.clone()
        }
    }

    /// The runs of its free frames among `frames`, from the lowest.
    fn free_runs(&self, frames: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut rest = overlap(frames, &self.frames);
        core::iter::from_fn(move || {
            let start = self.lowest_free(rest.clone())?;
            rest.start = self.lowest_taken(start + 1..rest.end).unwrap_or(rest.end);
            Some(start..rest.start)
        })
    }
}

impl<P: Platform, const CPUS: usize> Frames<P, CPUS> {
    /// A map of the frames for a console: which are used, in CPUs' buckets, free or taken for the
    /// tables, and the runs of free frames by size. It allocates nothing, and touches no frame.
    ///
    /// A frame in a bucket is drawn as cached, but any request can have it, so it is part of a run.
    pub fn picture(&self) -> Picture<'_> {
        Picture::new(self, self.frame_size())
    }

    /// Repaints as cached each free frame among `frames` that is in some CPU's bucket.
    fn paint_cached(&self, canvas: &mut Canvas, frames: &Range<u64>) {
        let (inner, size) = (self.inner(), self.frame_size());
        let buckets = inner.slow.books.lock::<P>().buckets;
        let entries = || buckets.iter().flat_map(|cpu| cpu.frames());
        for (index, frame) in entries().enumerate() {
            // A stale entry may name a frame that is in use, or that has another entry.
            if frames.contains(&frame)
                && inner.spans.lowest_taken(frame..frame + 1).is_none()
                && !entries().take(index).any(|earlier| earlier == frame)
            {
                canvas.cache_free(frame * size, size);
            }
        }
    }
}

impl<P: Platform, const CPUS: usize> Subject for Frames<P, CPUS> {
    fn region_from(&self, address: u64) -> Option<RangeInclusive<u64>> {
        let (size, spans) = (self.frame_size(), self.inner().spans.all());
        let above = spans.take_while(|span| span.frames.start * size >= address);
        let frames = above.last()?.with_tables();
        Some(frames.start * size..=frames.end * size - 1)
    }

    fn paint(&self, canvas: &mut Canvas) {
        let (size, (first, last)) = (self.frame_size(), canvas.bounds());
        let (frames, bytes) = (first / size..last / size + 1, |run: Range<u64>| {
            (run.start * size, (run.end - run.start) * size)
        });
        for span in self.inner().spans.all() {
            let whole = span.with_tables();
            let (start, len) = bytes(whole.clone());
            canvas.add(start, len);
            let (start, len) = bytes(span.frames.end..whole.end);
            canvas.paint_wide(start, len, Part::Metadata);
            for (start, len) in span.free_runs(&frames).map(bytes) {
                canvas.paint_wide(start, len, Part::Free);
            }
        }
        self.paint_cached(canvas, &frames);
    }

    fn for_each_free(&self, visit: &mut dyn FnMut(u64)) {
        let spans = &self.inner().spans;
        // A run goes on into a span that touches its own, and belongs to the one where it starts.
        let follows_free = |frame: u64| frame > 0 && spans.lowest_taken(frame - 1..frame).is_none();
        for span in spans.all() {
            for run in span.free_runs(&span.frames) {
                if run.start > span.frames.start || !follows_free(run.start) {
                    let end = spans.lowest_taken(run.end..u64::MAX).unwrap_or(run.end);
                    visit((end - run.start) * self.frame_size());
                }
            }
        }
    }
}
