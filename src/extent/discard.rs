//! Telling a source which free memory it may drop.
//!
//! A piece is allocated while the source has it, and is then parked until the end, so that none is
//! met twice. A request that runs short meanwhile takes the parked pieces back.

use core::ptr::NonNull;

use super::QUANTUM;
use super::chunks::Lender;
use crate::platform::Platform;

/// Free ranges are discarded in pieces of at least this size.
const MIN_PIECE: usize = 64 << 10;

/// The source has about this part of the free memory at a time, so that requests find the rest.
const PIECES: usize = 8;

/// The start of a parked piece.
pub(super) struct Parked {
    /// The piece parked before.
    next: Option<NonNull<Parked>>,
    /// The piece's length.
    len: usize,
}

impl<P: Platform> Lender<'_, P> {
    /// Tells the source about the large free ranges in its chunks.
    pub(super) fn discard(&self) {
        self.extents.source_calls.run::<P>(&mut || {
            // Pieces that were taken back are met again, so the work is bounded by bytes.
            let mut left = self.extents.lock::<P>().free_bytes();
            let most = (left / PIECES).max(MIN_PIECE).next_multiple_of(QUANTUM);
            while left > 0
                && let Some((start, len, lent)) = self.take_piece(most)
            {
                left = left.saturating_sub(len);
                // SAFETY: the block is ours, aligned, and longer than its note.
                unsafe {
                    if lent {
                        let note = size_of::<Parked>();
                        self.source
                            .discard(NonNull::slice_from_raw_parts(start.add(note), len - note));
                    }
                    let mut ranges = self.extents.lock::<P>();
                    let next = ranges.parked.replace(start.cast());
                    start.cast().write(Parked { next, len });
                }
            }
            self.unpark();
        });
    }

    /// Allocates about `most` bytes, or less, of the large free ranges, and says whether they are
    /// in a chunk.
    fn take_piece(&self, most: usize) -> Option<(NonNull<u8>, usize, bool)> {
        let mut ranges = self.extents.lock::<P>();
        let largest = ranges.largest().map(|(_, len)| len).max()?;
        let len = match largest.checked_sub(MIN_PIECE)? {
            spare if spare < most => largest,
            _ => most,
        };
        let start = ranges.alloc(len, QUANTUM)?.start;
        let lent = ranges.area(start.addr().get())?.region().loan.is_some();
        Some((start, len, lent))
    }

    /// Frees the parked pieces, one for each hold of the lock, and says whether there were any.
    pub(super) fn unpark(&self) -> bool {
        let mut any = false;
        loop {
            let mut ranges = self.extents.lock::<P>();
            let Some(piece) = ranges.parked else {
                return any;
            };
            // SAFETY: a parked piece is a block that starts with its note, and nobody else has it.
            unsafe {
                let Parked { next, len } = piece.read();
                ranges.parked = next;
                any |= ranges.free(piece.addr().get(), len).is_ok();
            }
        }
    }
}
