//! Which domain a live block is in, in one load, however many domains and regions there are.

use core::ops::Range;

use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicU8, Ordering};

/// An entry covers an aligned range of addresses, of 2 to this power. That is 16 MiB on 32-bit machines,
/// whose kinds of RAM are commonly further apart. Elsewhere it is 64 MiB, to which NUMA nodes are
/// commonly aligned.
const SPAN_BITS: u32 = if usize::BITS <= 32 { 24 } else { 26 };

/// The table covers 4 GiB on 32-bit machines, and otherwise repeats every 1 TiB.
const ENTRIES: usize = if usize::BITS <= 32 { 1 << 8 } else { 1 << 14 };

/// An entry for addresses where several domains have memory.
const MIXED: u8 = u8::MAX;

/// The map from addresses to domains.
///
/// # Invariants
///
/// The regions of different domains do not overlap, and each is [marked](Owners::mark) before its
/// heap gets it.
pub(super) struct Owners {
    /// Each only goes from 0, to a domain's number plus one, to [`MIXED`].
    ///
    /// Relaxed: the heap's lock orders a region's mark before any block of it is handed out, and so
    /// before that block's free. The free therefore sees its own domain, or `MIXED`.
    entries: [AtomicU8; ENTRIES],
    /// Held to write an entry. No other lock is taken under it.
    writing: Lock<()>,
}

impl Owners {
    /// No regions, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            entries: [const { AtomicU8::new(0) }; ENTRIES],
            writing: Lock::new(()),
        }
    }

    /// The domain of the live block at `address`. If its entry is mixed, a number that no domain has.
    #[inline]
    pub(super) fn find(&self, address: usize) -> usize {
        let entry = self.entries[(address >> SPAN_BITS) % ENTRIES].load(Ordering::Relaxed);
        usize::from(entry).wrapping_sub(1)
    }

    /// Marks `range`, which is not empty, for `domain`. If the heap then refuses the region, the marks
    /// stay. They may slow frees near it, but never send one to the wrong heap.
    pub(super) fn mark<P: Platform>(&self, range: Range<usize>, domain: usize) {
        let own = domain as u8 + 1;
        for span in (range.start >> SPAN_BITS..=(range.end - 1) >> SPAN_BITS).take(ENTRIES) {
            let (entry, _writing) = (&self.entries[span % ENTRIES], self.writing.lock::<P>());
            let is_sole = [0, own].contains(&entry.load(Ordering::Relaxed));
            entry.store(if is_sole { own } else { MIXED }, Ordering::Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::platform::Portable;

    #[test]
    fn an_entry_names_a_domain_only_while_no_other_has_a_byte_under_it() {
        let (owners, span) = (Owners::new(), 1 << SPAN_BITS);
        let find = |number: usize| Some(owners.find(number * span)).filter(|&it| it < 64);
        owners.mark::<Portable>(span..3 * span, 7);
        owners.mark::<Portable>(3 * span..4 * span + 1, 63);
        owners.mark::<Portable>(5 * span - 1..5 * span, 9);
        owners.mark::<Portable>(4 * span + 9..4 * span + 10, 63);
        let found = [0, 1, 2, 3, 4, 5].map(find);
        assert_eq!(found, [None, Some(7), Some(7), Some(63), None, None]);
        if let Some(repeat) = ENTRIES.checked_mul(span) {
            owners.mark::<Portable>(repeat..repeat + 2 * span, 9);
            assert_eq!([0, 1].map(find), [Some(9), None]);
        }
    }
}
