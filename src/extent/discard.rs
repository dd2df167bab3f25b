//! Telling a source which free memory it may drop.
//!
//! Free memory goes to the source a piece at a time. Each piece is allocated first, so that no
//! request uses it during the call. It stays allocated until the whole discard is over, so that it
//! is not picked again. A request that runs short meanwhile frees the finished pieces.

use core::ptr::NonNull;

use super::region::Origin;
use super::{Extents, Hinting, Policy, QUANTUM, Source, padded};
use crate::platform::Platform;
use crate::policy;

/// The start of a piece that has been discarded.
pub(super) struct Piece {
    /// The piece before.
    next: Option<NonNull<Piece>>,
    /// The piece's length.
    len: usize,
}

impl<H: Hinting> Extents<H> {
    /// Tells `source` about the large free ranges in its chunks, if it cares.
    #[inline]
    pub(crate) fn discard<P: Platform, S: Source + ?Sized>(&self, source: &S) {
        let terms = Policy::of(source);
        if !terms.discards {
            return;
        }
        self.call_source::<P>(terms, || {
            // Pieces that were taken back are met again, so the work is bounded by bytes.
            let mut left = self.size().1;
            let sizes = policy::discard_pieces(left);
            while left > 0
                && let Some((start, len, lent)) = self.take_piece::<P>(sizes)
            {
                left = left.saturating_sub(len);
                // SAFETY: `take_piece` has just allocated the block, so nobody else uses it. It is
                // aligned, and longer than the `Piece` that is written at its start.
                unsafe {
                    if lent {
                        let note = size_of::<Piece>();
                        source.discard(NonNull::slice_from_raw_parts(start.add(note), len - note));
                    }
                    let mut ranges = self.lock::<P>();
                    let next = ranges.discarded.replace(start.cast());
                    start.cast().write(Piece { next, len });
                    self.discarded.add(1);
                }
            }
            self.take_back_discarded::<P>();
        });
    }

    /// Allocates from `least` to about `most` bytes of the large free ranges, and says whether they
    /// are in a chunk.
    fn take_piece<P: Platform>(
        &self,
        (least, most): (usize, usize),
    ) -> Option<(NonNull<u8>, usize, bool)> {
        let mut ranges = self.lock::<P>();
        let largest = ranges.bins.first_from(ranges.bins.highest())?.1.len();
        let len = if largest.checked_sub(least)? < most {
            largest
        } else {
            padded(most)
        };
        let start = ranges.alloc(len, QUANTUM)?.start;
        let region = ranges.region(start.addr().get())?;
        Some((start, len, !matches!(region.origin, Origin::Added)))
    }

    /// Frees the pieces that a discard under way has finished with, one for each hold of the lock,
    /// and says whether there were any.
    #[inline(never)]
    pub(crate) fn take_back_discarded<P: Platform>(&self) -> bool {
        let mut any = false;
        while self.discarded.get() > 0 {
            let mut ranges = self.lock::<P>();
            let Some(piece) = ranges.discarded else {
                break;
            };
            self.discarded.sub(1);
            // SAFETY: a listed piece is a block that starts with its `Piece`, and nobody else has
            // it.
            unsafe {
                let Piece { next, len } = piece.read();
                ranges.discarded = next;
                any |= ranges.free(piece.addr().get(), len);
            }
        }
        any
    }
}
