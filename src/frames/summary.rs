//! What the tree knows of some frames: the free run at each end, and the best ones in between.

use core::ops::Range;

/// The free runs among the frames from `start` to `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    /// The first frame.
    pub(super) start: u64,
    /// The frame after the last.
    pub(super) end: u64,
    /// The frames from `start` up to this one are free.
    pub(super) head_end: u64,
    /// The frames from this one up to `end` are free.
    pub(super) tail_start: u64,
    /// The length of the longest run.
    pub(super) longest: u64,
    /// The largest `n` for which 2^`n` frames, aligned to their length, are free; 0 if no frame is.
    /// It lets a search for a huge page pass over runs that are long enough but lie askew.
    pub(super) order: u32,
}

impl Summary {
    /// `frames`, of which none is free.
    #[inline]
    pub(super) fn taken(frames: Range<u64>) -> Self {
        Self {
            start: frames.start,
            end: frames.end,
            head_end: frames.start,
            tail_start: frames.end,
            longest: 0,
            order: 0,
        }
    }

    /// `frames`, which are all free.
    #[inline]
    pub(super) fn free(frames: Range<u64>) -> Self {
        Self::taken(frames.clone()).with(frames)
    }

    /// Its frames.
    #[inline]
    pub(super) fn frames(&self) -> Range<u64> {
        self.start..self.end
    }

    /// This, with `run` free too. The run includes any free frames beside it, and may be empty.
    #[inline]
    pub(super) fn with(mut self, run: Range<u64>) -> Self {
        if run.start == self.start {
            self.head_end = self.head_end.max(run.end);
        }
        if run.end == self.end {
            self.tail_start = self.tail_start.min(run.start);
        }
        self.measure(run);
        self
    }

    /// Raises `longest` and `order` to those of the free `run`.
    #[inline]
    pub(super) fn measure(&mut self, run: Range<u64>) {
        let len = run.end - run.start;
        self.longest = self.longest.max(len);
        if len >> self.order > 1 {
            // A run holds the largest power of two that is no longer than it, or else half of that.
            let order = len.ilog2();
            let skipped = run.start.wrapping_neg() & ((1 << order) - 1);
            self.order = order - u32::from(skipped + (1 << order) > len);
        }
    }

    /// The summary of these frames and of `next`, which lie above them. Any gap counts as taken.
    #[inline]
    pub(super) fn join(self, next: Self) -> Self {
        let mut both = Self {
            end: next.end,
            tail_start: next.tail_start,
            longest: self.longest.max(next.longest),
            order: self.order.max(next.order),
            ..self
        };
        if self.end == next.start {
            if self.head_end == self.end {
                both.head_end = next.head_end;
            }
            if next.tail_start == next.start {
                both.tail_start = self.tail_start;
            }
            both.measure(self.tail_start..next.head_end);
        }
        both
    }

    /// The summary of `frames`, from those of the `parts` that make them up, in order. This is
    /// [`join`](Self::join) for parts that all touch, in half the instructions.
    #[inline]
    pub(super) fn of_parts(frames: Range<u64>, parts: impl Iterator<Item = Self>) -> Self {
        // Until the end, its tail is the free run that reaches the next part.
        let mut whole = Self::taken(frames);
        (whole.head_end, whole.tail_start) = (whole.end, whole.start);
        for part in parts {
            // Otherwise the part is all free, and the run goes on.
            if part.head_end <= part.tail_start {
                whole.longest = whole.longest.max(part.longest);
                whole.order = whole.order.max(part.order);
                whole.head_end = whole.head_end.min(part.head_end);
                whole.measure(whole.tail_start..part.head_end);
                whole.tail_start = part.tail_start;
            }
        }
        whole.measure(whole.tail_start..whole.end);
        whole
    }

    /// The same frames, numbered from the other end as [`mirror`] does.
    #[inline]
    pub(super) fn mirrored(self) -> Self {
        Self {
            start: !self.end,
            end: !self.start,
            head_end: !self.tail_start,
            tail_start: !self.head_end,
            ..self
        }
    }
}

/// Numbers `frames` from the other end, so that a search upwards among the results is one downwards
/// in memory. It is its own inverse.
#[inline]
pub(super) fn mirror(frames: Range<u64>) -> Range<u64> {
    !frames.end..!frames.start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_single_frames_agrees_with_trying_every_run() {
        let frames = 5..17_u64;
        for bits in 0..1_u64 << 12 {
            let is_free = |frame: u64| bits >> (frame - frames.start) & 1 != 0;
            let has = |start: u64, len| start + len <= 17 && (start..start + len).all(is_free);
            let single = |frame: u64| match is_free(frame) {
                true => Summary::free(frame..frame + 1),
                false => Summary::taken(frame..frame + 1),
            };
            let longest = (0..13).rfind(|&len| frames.clone().any(|at| has(at, len)));
            let is_aligned =
                |n: u32| (frames.clone()).any(|at| at % (1 << n) == 0 && has(at, 1 << n));
            let expected = Summary {
                start: 5,
                end: 17,
                head_end: 5 + u64::from(bits.trailing_ones()),
                tail_start: 17 - u64::from((bits << 52).leading_ones()),
                longest: longest.unwrap(),
                order: (0..4).rfind(|&n| is_aligned(n)).unwrap_or(0),
            };
            assert_eq!(
                frames.clone().map(single).reduce(Summary::join),
                Some(expected)
            );
            let parts = frames.clone().map(single);
            assert_eq!(Summary::of_parts(frames.clone(), parts), expected);
        }
    }
}
