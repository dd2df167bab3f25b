//! What a heap says about itself. Nothing here allocates.

use core::fmt;

use super::HeapOn;
use crate::extent::Source;
use crate::platform::Platform;
use crate::size_class::{MAX_SIZE, SizeClass};
use crate::zone::{ZoneStats, ZoneTable, debug};

/// Where a heap's bytes are. The figures are exact while nobody is using the heap, and then
/// `used`, `cached`, `free` and `metadata` add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Totals {
    /// All regions and borrowed chunks.
    pub total: usize,
    /// Live blocks and items, at their usable size.
    pub used: usize,
    /// Free items in buckets and slabs.
    pub cached: usize,
    /// Free ranges.
    pub free: usize,
    /// The rest: address maps, slab headers and padding, buckets, zones' records.
    pub metadata: usize,
    /// A block of this size, aligned to 8 or less, can be had from a free range. It is the largest
    /// such size, or within an eighth of it.
    pub largest_free: usize,
}

/// The largest block that the free range of `len` bytes at `start` could serve.
fn largest_in(start: usize, len: usize) -> usize {
    let fits =
        |class: &SizeClass| (start.wrapping_neg() & (class.align() - 1)) + class.size() <= len;
    if len > MAX_SIZE {
        len
    } else {
        SizeClass::all().rfind(fits).map_or(0, SizeClass::size)
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Where the heap's bytes are.
    pub fn totals(&self) -> Totals {
        self.view().claim_initial();
        let mut totals = Totals::default();
        for (zone, bytes_each) in self.view().stats() {
            totals.used = totals
                .used
                .saturating_add(zone.used.saturating_mul(bytes_each));
            totals.cached = totals
                .cached
                .saturating_add((zone.cached + zone.free).saturating_mul(bytes_each));
        }
        let quarantined = if debug::ON {
            self.view().large_in_quarantine()
        } else {
            0
        };
        totals.cached = totals.cached.saturating_add(quarantined);
        let ranges = self.shared.extents.lock::<P>();
        totals.total = ranges.total();
        totals.used = totals
            .used
            .saturating_add(ranges.large.saturating_sub(quarantined));
        totals.free = ranges.free_bytes();
        totals.largest_free = ranges
            .largest()
            .map(|(start, len)| largest_in(start, len).saturating_sub(debug::FRAME_OVERHEAD))
            .max()
            .unwrap_or(0);
        totals.metadata = (totals.total - totals.free)
            .saturating_sub(totals.used)
            .saturating_sub(totals.cached);
        totals
    }

    /// The figures of every size class, from the smallest, and then of every named zone that has
    /// been used. No lock is held between two, so the caller may allocate.
    pub fn zones(&self) -> impl Iterator<Item = ZoneStats> {
        self.view().stats().map(|(zone, _)| zone)
    }

    /// Those figures as a table like that of `vmstat -z`, without the unused size classes.
    pub fn zone_table(&self) -> impl fmt::Display {
        ZoneTable(self.view())
    }
}
