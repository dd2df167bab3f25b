//! What the tree knows of some frames: the free run at each end, and the best ones in between.

use core::ops::Range;

/// The free runs among some frames, of which there is at least one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    /// The frames below this one are free.
    pub(super) head_end: u64,
    /// The frames from this one up are free.
    pub(super) tail_start: u64,
    /// The length of the longest inner run, which is one that reaches neither end.
    pub(super) longest: u64,
    /// The largest power of two of frames, aligned to their length, that an inner run holds. It lets
    /// a search for a huge page pass over runs that are long enough but lie askew.
    pub(super) aligned: u64,
}

impl Summary {
    /// `frames`, of which none is free.
    #[inline]
    pub(super) fn taken(frames: Range<u64>) -> Self {
        Self {
            head_end: frames.start,
            tail_start: frames.end,
            ..Self::default()
        }
    }

    /// `frames`, which are all free.
    #[inline]
    pub(super) fn free(frames: Range<u64>) -> Self {
        Self::taken(frames.end..frames.start)
    }

    /// Whether all the frames are free.
    #[inline]
    pub(super) fn is_free(&self) -> bool {
        self.head_end > self.tail_start
    }

    /// This, with the inner `run` too, which may be empty.
    #[inline]
    pub(super) fn with(mut self, run: Range<u64>) -> Self {
        let len = run.end - run.start;
        self.longest = self.longest.max(len);
        if len / 2 >= self.aligned && len > 0 {
            // A run holds the largest power of two that is no longer than it, or else half of that.
            let power = 1 << len.ilog2();
            let skipped = run.start.wrapping_neg() & (power - 1);
            self.aligned = power >> u32::from(skipped + power > len);
        }
        self
    }

    /// The summary of these frames and of `next`, which start where they end.
    #[inline]
    pub(super) fn join(self, next: Self) -> Self {
        let both = Self {
            head_end: if self.is_free() {
                next.head_end
            } else {
                self.head_end
            },
            tail_start: if next.is_free() {
                self.tail_start
            } else {
                next.tail_start
            },
            longest: self.longest.max(next.longest),
            aligned: self.aligned.max(next.aligned),
        };
        // The run where they meet is inner only if both have a taken frame.
        let is_inner = !self.is_free() & !next.is_free();
        both.with(
            self.tail_start..if is_inner {
                next.head_end
            } else {
                self.tail_start
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_single_frames_agrees_with_trying_every_run() {
        let frames = 5..17_u64;
        for bits in 0..1_u64 << 12 {
            let is_free = |frame: u64| bits >> (frame - frames.start) & 1 != 0;
            let single = |frame: u64| match is_free(frame) {
                true => Summary::free(frame..frame + 1),
                false => Summary::taken(frame..frame + 1),
            };
            let inner =
                5 + u64::from(bits.trailing_ones())..17 - u64::from((bits << 52).leading_ones());
            let has = |len, align| {
                let fits = |at: u64| at + len <= inner.end && (at..at + len).all(is_free);
                inner.clone().any(|at| at % align == 0 && fits(at))
            };
            let expected = Summary {
                head_end: inner.start,
                tail_start: inner.end,
                longest: (1..13).rfind(|&len| has(len, 1)).unwrap_or(0),
                aligned: [8, 4, 2, 1]
                    .into_iter()
                    .find(|&len| has(len, len))
                    .unwrap_or(0),
            };
            let joined = frames.clone().map(single).reduce(Summary::join);
            assert_eq!(joined, Some(expected));
        }
    }
}
