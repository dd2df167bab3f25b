//! The frame allocator, as the subject of a picture of memory. All of it is read from the bits.

use core::ops::{Range, RangeInclusive};

use super::Frames;
use super::span::overlap;
use crate::core::{Canvas, Part, Picture, Subject};
use crate::platform::Platform;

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
        let buckets = inner.lock().buckets;
        let entries = || buckets.iter().flat_map(|cpu| cpu.frames());
        for (index, frame) in entries().enumerate() {
            // A stale entry may name a frame that is in use, or that has another entry.
            if frames.contains(&frame)
                && inner.span_of(frame).is_ok_and(|span| span.is_free(frame))
                && !entries().take(index).any(|earlier| earlier == frame)
            {
                canvas.cache_free(frame * size, size);
            }
        }
    }
}

impl<P: Platform, const CPUS: usize> Subject for Frames<P, CPUS> {
    fn region_from(&self, address: u64) -> Option<RangeInclusive<u64>> {
        let size = self.frame_size();
        let mut spans = self.inner().spans_from(address / size);
        let span = spans.find(|span| span.frames.start * size >= address)?;
        Some(span.frames.start * size..=span.tables_end * size - 1)
    }

    fn paint(&self, canvas: &mut Canvas) {
        let (size, (first, last)) = (self.frame_size(), canvas.bounds());
        let (frames, bytes) = (first / size..last / size + 1, |run: Range<u64>| {
            (run.start * size, (run.end - run.start) * size)
        });
        for span in self.inner().spans_from(0) {
            let whole = span.frames.start..span.tables_end;
            let (start, len) = bytes(whole.clone());
            canvas.add(start, len);
            let (start, len) = bytes(span.frames.end..whole.end);
            canvas.paint_wide(start, len, Part::Metadata);
            span.for_each_run(overlap(&frames, &span.frames), |run| {
                let (start, len) = bytes(run);
                canvas.paint_wide(start, len, Part::Free);
            });
        }
        self.paint_cached(canvas, &frames);
    }

    fn for_each_free(&self, visit: &mut dyn FnMut(u64)) {
        self.inner()
            .for_each_free_run(|run| visit((run.end - run.start) * self.frame_size()));
    }
}
