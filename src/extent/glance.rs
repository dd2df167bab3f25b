//! The room that the extents have for a request, for a caller that must not wait for a lock.

use super::bins::bin_of;
use super::region::Plan;
use super::search::{Cursor, walk};
use super::{Extents, Hinting, Policy, QUANTUM, RegionError, SourceError};
use crate::platform::Platform;
use crate::platform::lock::Impatient;
use crate::platform::sync::Gauge;

/// What came of the latest call to a source: 0 for a loan or no call, or else one more than the
/// error's place in [`LastAnswer::ERRORS`]. Unguarded: any of those values will do.
pub(super) struct LastAnswer(Gauge);

impl LastAnswer {
    /// The ways in which borrowing can fail.
    const ERRORS: [SourceError; 9] = [
        SourceError::Exhausted,
        SourceError::TooLarge,
        SourceError::Nested,
        SourceError::Misaligned,
        SourceError::Short,
        SourceError::Region(RegionError::TooSmall),
        SourceError::Region(RegionError::TooLarge),
        SourceError::Region(RegionError::Wraps),
        SourceError::Region(RegionError::Overlaps),
    ];

    /// No call yet, all zeroes.
    pub(super) const fn new() -> Self {
        Self(Gauge::new(0))
    }

    /// Notes the `answer` to a call.
    #[inline(never)]
    pub(super) fn set(&self, answer: Result<(), SourceError>) {
        let place = Self::ERRORS.iter().position(|&error| answer == Err(error));
        debug_assert_eq!(place.is_some(), answer.is_err());
        self.0.set(place.map_or(0, |place| place + 1));
    }

    /// The error, if the latest call failed.
    fn error(&self) -> Option<SourceError> {
        Self::ERRORS.get(self.0.get().checked_sub(1)?).copied()
    }
}

/// The room for one request.
pub(crate) struct Room {
    /// Bytes in all regions.
    pub(crate) total: usize,
    /// Bytes in free ranges.
    pub(crate) free: usize,
    /// The length of the longest, unless their lock could not be had.
    pub(crate) longest: Option<usize>,
    /// One of them holds the request.
    pub(crate) fits: bool,
    /// The heap has a source.
    pub(crate) lends: bool,
    /// How the source refused, if that was its latest answer.
    pub(crate) refusal: Option<SourceError>,
}

impl<H: Hinting> Extents<H> {
    /// The room for `len` bytes, which are whole quanta, aligned to `align`, in a heap whose source
    /// has these `terms`. It changes nothing.
    pub(crate) fn glance<P: Platform>(
        &self,
        (len, align): (usize, usize),
        terms: Policy,
        locks: &Impatient,
    ) -> Room {
        let lock = || locks.lock::<_, P>(&self.ranges);
        let highest = lock().map(|ranges| ranges.bins.highest());
        let (total, free) = self.size();
        // Other CPUs can send the walk back to the start of a bin, so its work is bounded by bytes.
        let (mut longest, mut fits, mut left) = (0, false, total.saturating_mul(2));
        if let Some(highest) = highest {
            let first = Cursor::at_bin(highest.min(bin_of(len)));
            walk(lock, first, &mut |_, range| {
                longest = longest.max(range.len());
                fits |= range.fit(len, align.max(QUANTUM)).is_some();
                left = left.saturating_sub(range.len());
                left == 0
            });
        }
        // A request that no chunk could hold never reaches the source.
        let refusal = match Plan::chunk_size_for(len, align) {
            None if terms.lends => Some(SourceError::TooLarge),
            _ => self.last_answer.error(),
        };
        Room {
            total,
            free,
            longest: (!locks.gave_up()).then_some(longest),
            fits,
            refusal,
            lends: terms.lends,
        }
    }
}
