//! The consistency check of free ranges and their bins.

use core::ptr::NonNull;

use super::{BINS, BITS, Bins, QUANTUM, Range, TINY, bin_of, peek};
use crate::platform::inconsistency::{Inconsistency, ensure};

impl Range {
    /// Whether the `len` bytes at `start` say that they are a free range of that length.
    ///
    /// # Safety
    ///
    /// The address map says so, `start` has its region's provenance, and the lock is held.
    pub(in crate::extent) unsafe fn is_intact(start: NonNull<u8>, len: usize) -> bool {
        // SAFETY: a free range has links, and if it has a second quantum, its length twice.
        unsafe {
            let tiny = Self::starting_at(start).back_link().addr() & TINY != 0;
            let says_len = |offset| peek::<usize, _>(start, offset) == len;
            match len {
                QUANTUM => tiny,
                _ => !tiny && says_len(QUANTUM) && says_len(len - size_of::<usize>()),
            }
        }
    }
}

impl Bins {
    /// Checks that the bins list exactly the `count` free ranges, of `bytes` in all. A link is
    /// followed only if `is_range` says that an intact one starts there.
    pub(in crate::extent) fn check(
        &self,
        mut count: usize,
        bytes: usize,
        is_range: &dyn Fn(usize) -> bool,
    ) -> Result<(), Inconsistency> {
        for bin in 0..BINS {
            let used = self.used[bin / BITS] >> (bin % BITS) & 1 != 0;
            ensure(used == self.heads[bin].is_some(), "a bin's bit is wrong", 0)?;
            let (mut before, mut next) = (0, self.heads[bin]);
            while let Some(range) = next {
                let start = range.start();
                let leads_on = count > 0 && is_range(start);
                ensure(leads_on, "a free range's link is damaged", before)?;
                let back = range.back_link().addr() & !TINY;
                ensure(back == before, "a free range's link is damaged", start)?;
                ensure(
                    bin_of(range.len()) == bin,
                    "a free range is in the wrong bin",
                    start,
                )?;
                (before, next, count) = (start, range.next(), count - 1);
            }
        }
        ensure(count == 0, "a free range is in no bin", 0)?;
        ensure(bytes == self.bytes, "the count of free bytes is wrong", 0)
    }
}
