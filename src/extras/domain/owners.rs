//! Which domain a live block is in, without a lock.

use core::ops::Range;

use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicU32, Ordering};

/// A *granule* is an aligned range of addresses, of 2 to this power. It is 16 MiB on 32-bit
/// machines, whose kinds of RAM are commonly further apart than that. Elsewhere it is 64 MiB, to
/// which NUMA nodes are commonly aligned.
const GRANULE_BITS: u32 = if usize::BITS <= 32 { 24 } else { 26 };

/// Entries in the table of granules, which covers 4 GiB on 32-bit machines and otherwise 1 TiB.
/// Granules that are a multiple of that distance apart share an entry.
const GRANULES: usize = if usize::BITS <= 32 { 1 << 8 } else { 1 << 14 };

/// In the table: no domain has memory here.
const EMPTY: u32 = 0;
/// In the table: several domains have memory here. Any higher value is the tag of the only domain
/// that has.
const MIXED: u32 = 1;

/// The map from addresses to domains.
///
/// # Invariants
///
/// The regions of different domains do not overlap, and each is [marked](Owners::mark) before its
/// heap gets it.
pub(super) struct Owners {
    /// Each granule's entry, which only goes from [`EMPTY`] to a tag to [`MIXED`].
    ///
    /// Relaxed: a region is marked before its heap gets it, and the heap's lock orders that before
    /// any block of it is handed out, and so before that block's free. The free therefore sees its
    /// own domain's tag, or `MIXED`.
    granules: [AtomicU32; GRANULES],
    /// Held to write an entry. No other lock is taken under it.
    writing: Lock<()>,
}

impl Owners {
    /// No regions, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            granules: [const { AtomicU32::new(EMPTY) }; GRANULES],
            writing: Lock::new(()),
        }
    }

    /// The tag of the domain of the live block at `address`, unless its entry is mixed. For any
    /// address at all, a result is a tag that was passed to [`mark`](Self::mark).
    #[inline(always)]
    pub(super) fn sole(&self, address: usize) -> Option<usize> {
        let entry = self.granules[(address >> GRANULE_BITS) % GRANULES].load(Ordering::Relaxed);
        (entry > MIXED).then_some(entry as usize)
    }

    /// Marks the granules of `range`, which is not empty, for the domain with the tag `own`. If the
    /// heap then refuses the region, the marks stay. They may slow frees near it, but never send
    /// one to the wrong heap.
    pub(super) fn mark<P: Platform>(&self, range: Range<usize>, own: u32) {
        let granules = range.start >> GRANULE_BITS..=(range.end - 1) >> GRANULE_BITS;
        for granule in granules.take(GRANULES) {
            let (entry, _writing) = (&self.granules[granule % GRANULES], self.writing.lock::<P>());
            let is_sole = [EMPTY, own].contains(&entry.load(Ordering::Relaxed));
            entry.store(if is_sole { own } else { MIXED }, Ordering::Relaxed);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::platform::Portable;

    /// Bytes in a granule.
    const GRANULE: usize = 1 << GRANULE_BITS;

    #[test]
    fn a_granule_names_a_domain_only_while_no_other_has_a_byte_of_it() {
        let owners = Owners::new();
        owners.mark::<Portable>(GRANULE..3 * GRANULE, 7);
        owners.mark::<Portable>(3 * GRANULE..4 * GRANULE + 1, 63);
        owners.mark::<Portable>(5 * GRANULE - 1..5 * GRANULE, 9);
        owners.mark::<Portable>(4 * GRANULE + 9..4 * GRANULE + 10, 63);
        let found = [0, 1, 2, 3, 4, 5].map(|granule| owners.sole(granule * GRANULE));
        assert_eq!(found, [None, Some(7), Some(7), Some(63), None, None]);
    }

    #[test]
    #[cfg(target_pointer_width = "64")]
    fn granules_that_share_an_entry_are_mixed() {
        let owners = Owners::new();
        owners.mark::<Portable>(1..2, 7);
        owners.mark::<Portable>(GRANULES * GRANULE..(GRANULES + 2) * GRANULE, 9);
        assert_eq!((owners.sole(1), owners.sole(GRANULE)), (None, Some(9)));
    }
}
