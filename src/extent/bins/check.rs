//! The consistency check of free ranges and their bins.

use super::{ASIDE, BACK, BINS, BITS, Bins, FIRST, NEXT, QUANTUM, Range, TINY, WORD, bin_of, peek};
use crate::platform::inconsistency::{Inconsistency, ensure};

impl Range {
    /// Whether the `len` bytes at `start` say that they are a free range of that length.
    ///
    /// # Safety
    ///
    /// The address map says that they are free, and the lock is held.
    pub(in crate::extent) unsafe fn is_intact(start: usize, len: usize) -> bool {
        // SAFETY: a free range has links, and if it has a second quantum, its length twice.
        unsafe {
            let tiny = peek(start + BACK) & TINY != 0;
            match len {
                QUANTUM => tiny,
                _ => !tiny && peek(start + QUANTUM) == len && peek(start + len - WORD) == len,
            }
        }
    }
}

impl Bins {
    /// Checks that the bins list exactly the `count` free ranges, of `bytes` in all. A link is
    /// followed only if `range_at` says that an intact one starts there.
    pub(in crate::extent) fn check(
        &self,
        mut count: usize,
        bytes: usize,
        range_at: &dyn Fn(usize) -> Option<Range>,
    ) -> Result<(), Inconsistency> {
        let damaged = "a free range's link is damaged";
        for bin in 0..BINS {
            let used = self.used[bin / BITS] >> (bin % BITS) & 1 != 0;
            ensure(used == (self.heads[bin] != 0), "a bin's bit is wrong", 0)?;
            let (mut back, mut before, mut start) = ((bin * QUANTUM) | FIRST, 0, self.heads[bin]);
            while start != 0 {
                let range = range_at(start).ok_or(Inconsistency::new(damaged, before))?;
                ensure(count > 0, damaged, before)?;
                // SAFETY: an intact range starts there, so it has links.
                let links = unsafe { (peek(start + NEXT), peek(start + BACK)) };
                ensure(links.1 & !TINY == back, damaged, start)?;
                let belongs = bin < ASIDE || bin_of(range.len) == bin;
                ensure(belongs, "a free range is in the wrong bin", start)?;
                (back, before, start, count) = (start, start, links.0, count - 1);
            }
        }
        ensure(count == 0, "a free range is in no bin", 0)?;
        ensure(bytes == self.bytes, "the count of free bytes is wrong", 0)
    }
}
