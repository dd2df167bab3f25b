//! Which domain a live block is in, without a lock.

use core::ops::Range;

use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::platform::sync::{AtomicU8, AtomicU32, AtomicUsize, Ordering};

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

/// How many regions are listed, for a free in a mixed granule to search. A block of a later region
/// is found by asking each heap, under its lock.
const SPANS: usize = 64;

/// One listed region. It is written once, before [`Owners::listed`] includes it.
struct Span {
    /// Its first address.
    start: AtomicUsize,
    /// The address after its last.
    end: AtomicUsize,
    /// Its domain.
    domain: AtomicU8,
}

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
    /// The first regions.
    spans: [Span; SPANS],
    /// How many of `spans` are written.
    listed: AtomicUsize,
    /// Held to write any of these. No other lock is taken under it.
    writing: Lock<()>,
}

impl Owners {
    /// No regions, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            granules: [const { AtomicU32::new(EMPTY) }; GRANULES],
            spans: [const {
                Span {
                    start: AtomicUsize::new(0),
                    end: AtomicUsize::new(0),
                    domain: AtomicU8::new(0),
                }
            }; SPANS],
            listed: AtomicUsize::new(0),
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

    /// The domain of a listed region that has any of `range`.
    #[inline]
    pub(super) fn search(&self, range: Range<usize>) -> Option<usize> {
        // Acquire: pairs with `list`, and lets the spans be read relaxed.
        let listed = self.listed.load(Ordering::Acquire);
        let overlaps = |span: &&Span| {
            span.start.load(Ordering::Relaxed) < range.end
                && range.start < span.end.load(Ordering::Relaxed)
        };
        let span = self.spans.iter().take(listed).find(overlaps)?;
        Some(span.domain.load(Ordering::Relaxed).into())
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

    /// Lists `range`, which `domain` has got, if there is room.
    pub(super) fn list<P: Platform>(&self, range: Range<usize>, domain: usize) {
        let _writing = self.writing.lock::<P>();
        // Relaxed: the lock orders writers, and the release store publishes the span.
        let listed = self.listed.load(Ordering::Relaxed);
        if let Some(span) = self.spans.get(listed) {
            span.start.store(range.start, Ordering::Relaxed);
            span.end.store(range.end, Ordering::Relaxed);
            span.domain.store(domain as u8, Ordering::Relaxed);
            self.listed.store(listed + 1, Ordering::Release);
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

#[cfg(all(test, loom))]
mod models {
    use core::ptr::NonNull;

    use super::*;
    use crate::platform::{Portable, model};

    #[test]
    fn a_search_sees_all_of_a_span_or_none_of_it() {
        model::explore(2, || {
            /// It is too large for a modelled CPU's stack.
            static OWNERS: Owners = Owners::new();
            let span = &OWNERS.spans[0];
            for word in [&OWNERS.listed, &span.start, &span.end] {
                word.store(0, Ordering::Relaxed);
            }
            let nothing = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
            let list = || OWNERS.list::<Portable>(100..200, 1);
            // SAFETY: the two closures share only atomics, so the plain memory that `race` is given
            // is empty.
            let ((), found) = unsafe { model::race(nothing, list, || OWNERS.search(10..11)) };
            assert_eq!(found, None);
        });
    }
}
