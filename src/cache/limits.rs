//! A named zone's limits, applied to its depot's figures.

use super::depot::DepotStats;
use crate::platform::sync::{AtomicBool, AtomicUsize, Ordering};

/// No one bucket holds more than this part of a zone's maximum of items.
const SHARE_OF_ITEMS: usize = 8;
/// No one bucket holds more than this part of a zone's maximum cached.
const SHARE_OF_CACHED: usize = 4;

/// The limits of a zone.
///
/// All are written and acted on under the depot's lock, which every method that takes the figures
/// thereby holds. So relaxed accesses are enough.
pub(crate) struct Limits {
    /// The most items that the zone may have.
    max_items: AtomicUsize,
    /// The most items that its buckets may hold.
    max_cached: AtomicUsize,
    /// Items claimed for a bucket that have not arrived in one yet.
    arriving: AtomicUsize,
    /// The zone is short of items, so it keeps none in buckets, where others could not get them.
    tight: AtomicBool,
}

impl Limits {
    /// These limits; `usize::MAX` is none.
    pub(crate) const fn new(max_items: usize, max_cached: usize) -> Self {
        Self {
            max_items: AtomicUsize::new(max_items),
            max_cached: AtomicUsize::new(max_cached),
            arriving: AtomicUsize::new(0),
            tight: AtomicBool::new(false),
        }
    }

    /// The most items that the zone may have.
    pub(crate) fn max_items(&self) -> usize {
        self.max_items.load(Ordering::Relaxed)
    }

    /// Changes the most items that the zone may have.
    pub(crate) fn set_limit(&self, _locked: &DepotStats, items: usize) {
        self.max_items.store(items, Ordering::Relaxed);
    }

    /// Changes the most items that buckets may hold.
    pub(crate) fn set_max_cached(&self, _locked: &DepotStats, items: usize) {
        self.max_cached.store(items, Ordering::Relaxed);
    }

    /// Whether there is a limit on the items that buckets may hold.
    pub(crate) fn has_max_cached(&self) -> bool {
        self.max_cached.load(Ordering::Relaxed) != usize::MAX
    }

    /// Whether the zone keeps no items in buckets just now.
    pub(crate) fn is_tight(&self) -> bool {
        self.tight.load(Ordering::Relaxed)
    }

    /// Stops the use of buckets.
    pub(crate) fn tighten(&self, _locked: &DepotStats) {
        self.tight.store(true, Ordering::Relaxed);
    }

    /// Allows buckets again, if the zone is well below its limit.
    pub(crate) fn loosen(&self, stats: &DepotStats) {
        if stats.items.saturating_sub(stats.cached) <= self.max_items() / 4 * 3 {
            self.tight.store(false, Ordering::Relaxed);
        }
    }

    /// How many more places for items the zone's buckets may have.
    pub(super) fn spare_places(&self, stats: &DepotStats) -> usize {
        let max_cached = if self.is_tight() {
            0
        } else {
            self.max_cached.load(Ordering::Relaxed)
        };
        max_cached.saturating_sub(stats.cached + stats.lent)
    }

    /// The most places in one CPU's bucket.
    pub(super) fn max_depth(&self) -> usize {
        let cached = self.max_cached.load(Ordering::Relaxed) / SHARE_OF_CACHED;
        cached.min(self.max_items() / SHARE_OF_ITEMS)
    }

    /// How many of `want` more items the zone may have. More than one are arriving until
    /// [`Limits::arrived`] is called.
    pub(crate) fn allow(&self, stats: &DepotStats, want: usize) -> usize {
        let count = want.min(self.max_items().saturating_sub(stats.items));
        if count > 1 {
            self.arriving
                .store(self.arriving() + count, Ordering::Relaxed);
        }
        count
    }

    /// Notes that the `count` items of one [`Limits::allow`] are in a bucket or given up.
    pub(crate) fn arrived(&self, _locked: &DepotStats, count: usize) {
        if count > 1 {
            self.arriving
                .store(self.arriving() - count, Ordering::Relaxed);
        }
    }

    /// Items on their way to a bucket.
    pub(crate) fn arriving(&self) -> usize {
        self.arriving.load(Ordering::Relaxed)
    }
}
