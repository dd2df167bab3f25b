//! What a heap says about itself. Nothing here allocates.

use core::fmt;

use super::{Core, HeapOn};
use crate::debug::{self, Home};
use crate::extent::Source;
use crate::platform::Platform;
use crate::size_class::{MAX_SIZE, SizeClass};
use crate::zone::{ZoneStats, ZoneTable};

/// Where a heap's bytes are. The figures are exact while nobody is using the heap, and then
/// `used`, `cached`, `free` and `metadata` add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Totals {
    /// All regions and borrowed chunks.
    pub total: usize,
    /// Live blocks and items, at their usable size.
    pub used: usize,
    /// Free items in buckets and slabs, and large blocks on CPUs' shelves.
    pub cached: usize,
    /// Free ranges.
    pub free: usize,
    /// The rest: address maps, slab headers and padding, buckets, zones' records.
    pub metadata: usize,
    /// The largest block, aligned to 8 or less, that can be had from a free range.
    pub largest_free: usize,
}

/// The largest block that a free range of `len` bytes could serve.
fn largest_in(len: usize) -> usize {
    if len > MAX_SIZE {
        len
    } else {
        SizeClass::all()
            .rfind(|class| class.size() <= len)
            .map_or(0, SizeClass::size)
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// The figures of every size class and then of every named zone, each with the bytes of the
    /// heap that one item takes. No lock is held between two.
    fn stats(&self) -> impl Iterator<Item = (ZoneStats, usize)> {
        let mut named = self.zones.named_zones();
        let classes = self
            .zones
            .classes()
            .map(|zone| (self.with_quarantined(zone.stats(), None), zone.class.size()));
        classes.chain(core::iter::from_fn(move || {
            named
                .advance()
                .map(|zone| (self.stats_of(&zone), zone.heap_bytes_each()))
        }))
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Where the heap's bytes are.
    pub fn totals(&self) -> Totals {
        let core = self.core();
        core.claim_initial();
        let mut cached = core.zones.caches.shelved();
        let mut used = core.large().get().saturating_sub(cached);
        for (zone, bytes_each) in core.stats() {
            // The sums saturate: while other CPUs use the heap, the figures are from different
            // moments, and may be far off.
            used = used.saturating_add(zone.used.saturating_mul(bytes_each));
            cached = cached.saturating_add((zone.cached + zone.free).saturating_mul(bytes_each));
        }
        if debug::ON {
            let held = core.clerk().held(Home::Large).1;
            (used, cached) = (used.saturating_sub(held), cached.saturating_add(held));
        }
        let longest = core.extents().longest_range::<P>();
        let ranges = core.extents().lock::<P>();
        Totals {
            total: ranges.total(),
            used,
            cached,
            free: ranges.free_bytes(),
            metadata: (ranges.total() - ranges.free_bytes())
                .saturating_sub(used)
                .saturating_sub(cached),
            largest_free: largest_in(longest).saturating_sub(debug::FRAME_OVERHEAD),
        }
    }

    /// The figures of every size class, from the smallest, and then of every named zone that has
    /// been used. No lock is held between two, so the caller may allocate.
    pub fn zones(&self) -> impl Iterator<Item = ZoneStats> {
        self.core().stats().map(|(zone, _)| zone)
    }

    /// Those figures as a table like that of `vmstat -z`, without the unused size classes.
    pub fn zone_table(&self) -> impl fmt::Display {
        ZoneTable(|| self.zones())
    }
}
