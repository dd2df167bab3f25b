//! Resizing a block where it lies, or by sliding it down.

use super::Arena;
use super::ranges::{Free, Ranges, range_from, range_to};
use crate::core::region::map::{EDGE, START};
use crate::core::region::pointer;
use crate::platform::Platform;

impl Ranges {
    /// The free ranges before and after the block of `len` bytes at `at`, which may be empty. It is
    /// `None` if no block starts there, as for an item in a slab.
    fn neighbours(&mut self, at: usize, len: usize) -> Option<[Free; 2]> {
        let ([(_, below), (_, above)], end) = (self.block_at(at, len)?, at + len);
        let none = |start| Free { start, len: 0 };
        // SAFETY: a range is read only where `EDGE` shows one.
        unsafe {
            let before = if below & EDGE == 0 {
                none(at)
            } else {
                range_to(at)
            };
            let after = if above & EDGE == 0 {
                none(end)
            } else {
                range_from(end)
            };
            Some([before, after])
        }
    }

    /// Changes the length of the block at `at` from `old` to `new`, if the memory after it allows,
    /// and says whether it did. It is `None` if there is no such block, as for an item in a slab.
    ///
    /// # Safety
    ///
    /// The block or item is the caller's, and both lengths are whole quanta and not 0.
    pub(crate) unsafe fn resize(&mut self, at: usize, old: usize, new: usize) -> Option<bool> {
        let [_, after] = self.neighbours(at, old)?;
        // SAFETY: the caller gives up the tail of its block, or gets the start of the range after it.
        unsafe {
            if new < old {
                self.release(at + new, old - new);
            } else if new > old && new - old <= after.len {
                let map = self.take(after, after.start, new - old);
                map.flip(after.start, START);
            }
        }
        Some(new <= old + after.len)
    }
}

impl Arena {
    /// Grows the block at `at` from `old` to `new` bytes by moving it down into the free range
    /// before it, if that and the one after it are enough. Returns its new address.
    ///
    /// # Safety
    ///
    /// As for [`Ranges::resize`]. If it moves, only the new address is used.
    #[cold]
    pub(crate) unsafe fn slide<P: Platform>(
        &self,
        at: usize,
        old: usize,
        new: usize,
        align: usize,
    ) -> Option<usize> {
        let mut held = self.lock::<P>();
        let [before, after] = held.neighbours(at, old)?;
        let whole = Free {
            start: before.start,
            len: after.end() - before.start,
        };
        let to = whole.place(new, align).filter(|&to| to < at)?;
        let end = (to + new).max(at + old);
        // SAFETY: the block takes in parts of its free neighbours, so `to..end` is the caller's. It
        // is copied with the lock open, and then gives up what it does not need.
        unsafe {
            held.resize(at, old, end - at);
            held.take(before, to, at - to).flip(at, START);
            drop(held);
            // In pieces that do not overlap, which spares firmware the 1,300 bytes of `memmove`.
            let mut done = 0;
            while done < old {
                let piece = (at - to).min(old - done);
                pointer::<u8>(to + done).copy_from_nonoverlapping(pointer(at + done), piece);
                done += piece;
            }
            self.lock::<P>().resize(to, end - to, new);
        }
        Some(to)
    }
}
