//! The *share*: the bytes of items that one bucket may hold. It is the one figure that governs
//! caching.
//!
//! A cached item is free memory that cannot merge with its neighbours. That hardly matters in a
//! gigabyte, and matters much in 100 KiB. So the share is the largest power of two with which all
//! CPUs' buckets of the size classes would fit in the free memory. It sets every bucket's depth, and
//! the largest size that has buckets. A CPU that finds the share fallen empties its cache.

use super::Caches;
use crate::core::size_class::{MAX_SIZE, QUANTUM, TABLE_SIZE, bin_of};
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::sync::Gauge;

/// No other CPU can empty a pinned one's cache. So where there are several, the free memory is
/// divided by this before the share is worked out.
const PINNED_PARTS: usize = 4;
/// A smaller heap has no share, since a CPU's table would take too much of it.
const SMALLEST_HEAP: usize = 12 << 10;
/// The largest share.
const MAX_SHARE: usize = 256 << 10;
/// The fewest places in a size class's bucket.
pub(crate) const MIN_DEPTH: usize = 4;
/// The most places in any bucket.
const MAX_DEPTH: usize = 256;
/// The most buckets' worth of items in a depot.
const DEPOT_BUCKETS: usize = 16;
/// After a shortage the share is 0 for this many requests, so that long ranges can form again.
/// A small heap needs fewer: one for each quantum that it has.
const LEAN_REQUESTS: usize = 1 << 16;

/// The share, and what follows from it. Stale values only cost time or space for a moment.
#[repr(C, align(64))]
pub(crate) struct Share {
    /// The largest size that has buckets, and whose class is in the table. Hits read it.
    pub(crate) largest_by_table: Gauge,
    /// The largest size that has buckets.
    pub(crate) largest: Gauge,
    /// The share.
    pub(super) bytes: Gauge,
    /// It is worked out again when the free bytes leave the band from here...
    band_start: Gauge,
    /// ...for this many.
    band_len: Gauge,
    /// The requests for which it stays 0. Racing CPUs may lose a count.
    lean: Gauge,
    /// How many CPUs have had a cache.
    pub(super) cpus: Gauge,
}

impl Share {
    /// No share, all zeroes.
    pub(super) const fn new() -> Self {
        Self {
            largest_by_table: Gauge::new(0),
            largest: Gauge::new(0),
            bytes: Gauge::new(0),
            band_start: Gauge::new(0),
            band_len: Gauge::new(0),
            lean: Gauge::new(0),
            cpus: Gauge::new(0),
        }
    }

    /// The places in a bucket for items of `size` bytes: an even number, which may be 0.
    #[inline]
    pub(crate) fn depth(&self, size: usize) -> usize {
        (self.bytes.get() / size).min(MAX_DEPTH) & !1
    }

    /// The most items of `size` bytes in a depot. It is deep if memory is ample or the items are
    /// `costly` to make, and otherwise holds two shares.
    #[inline]
    pub(crate) fn capacity(&self, size: usize, costly: bool) -> usize {
        let share = self.bytes.get();
        let shares = if share == MAX_SHARE || costly {
            DEPOT_BUCKETS
        } else {
            2
        };
        (shares * share / size).min(DEPOT_BUCKETS * MAX_DEPTH)
    }
}

impl<P: Platform> Caches<P> {
    /// Keeps the share up with the free memory, and says whether this CPU should flush its cache.
    /// Every request that leaves the hit path calls it.
    #[inline(always)]
    pub(crate) fn follow_share(&self) -> bool {
        let share = &self.share;
        if self.arena.free.get().wrapping_sub(share.band_start.get()) >= share.band_len.get() {
            match share.lean.get() {
                0 | 1 => self.refresh_share(),
                lean => share.lean.set(lean - 1),
            }
        }
        // Only a hint is read, so the caller need not be pinned.
        P::Guard::find::<P>(&self.cpus).is_some_and(|cache| cache.share.get() > share.bytes.get())
    }

    /// Works the share out now, even if a shortage has set it to 0 for a while.
    #[cold]
    #[inline(never)]
    pub(crate) fn refresh_share(&self) {
        if P::Guard::HAS_CACHES {
            let _held = self.arena.lock::<P>();
            self.share.lean.set(0);
            self.set_share();
        }
    }

    /// Makes the share 0 for a while, since a request has had to empty the caches.
    pub(crate) fn begin_lean_time(&self) {
        let _held = self.arena.lock::<P>();
        self.share
            .lean
            .set(LEAN_REQUESTS.min(self.arena.total.get() / QUANTUM));
        self.set_share();
    }

    /// Works the share out. The caller holds the arena's lock.
    #[inline(never)]
    pub(super) fn set_share(&self) {
        let (share, free) = (&self.share, self.arena.free.get());
        let (room, cpus) = match share.lean.get() {
            0 if self.arena.total.get() >= SMALLEST_HEAP => {
                (self.arena.room(), share.cpus.get().max(1))
            }
            _ => (0, 1),
        };
        let parts = if P::Guard::PINS && cpus > 1 {
            PINNED_PARTS
        } else {
            1
        };
        let (each, mut bytes) = (room / (parts * cpus), MAX_SHARE);
        let largest_for = |bytes: usize| (bytes / MIN_DEPTH).min(MAX_SIZE) & !(QUANTUM - 1);
        while bytes * bin_of(largest_for(bytes)).max(1) > each {
            bytes /= 2;
        }
        let largest = largest_for(bytes);
        share.bytes.set(bytes);
        share.largest.set(largest);
        share.largest_by_table.set(largest.min(TABLE_SIZE));
        // In a lean time the band is empty, so that each request counts itself.
        let start = free.saturating_sub(room / 3);
        share.band_start.set(start);
        share
            .band_len
            .set(free - start + room / 2 + usize::from(share.lean.get() == 0));
    }
}
