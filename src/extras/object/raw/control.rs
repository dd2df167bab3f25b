//! Managing a zone: limits, reserve, preallocation, reclaim and statistics.

use super::Zone;
use crate::core::{
    AllocError, AllocFlags, HeapRef, Hooks, Reclaim, ZoneFlags, ZoneKind, ZoneStats,
};

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// The zone's hooks, or its store.
    pub fn hooks(&self) -> &L {
        &self.hooks
    }

    /// The zone's figures, which are exact while nobody is using it.
    pub fn stats(&self) -> ZoneStats {
        let kind = self.as_store.map_or(ZoneKind::Primary, |_| ZoneKind::Cache);
        self.named().map_or_else(
            || ZoneStats::unused(&self.config, kind),
            |zone| self.heap.core().stats_of(&zone),
        )
    }

    /// Reclaims this zone alone, even if it is [`UNMANAGED`](ZoneFlags::UNMANAGED). What it frees
    /// goes to the heap, or to the zone's own source or store.
    pub fn reclaim(&self, level: Reclaim) {
        if let Some(zone) = self.named() {
            self.heap.core().reclaim_zone(&zone, level);
        }
    }

    /// Changes the maximum of items; `None` is no limit. If more are in use, requests fail until
    /// enough are freed.
    ///
    /// # Errors
    ///
    /// If this is the zone's first use, and it cannot be set up.
    #[doc(alias = "uma_zone_set_max")]
    pub fn set_limit(&self, items: Option<usize>) -> Result<(), AllocError> {
        let zone = self.named_or_start(AllocFlags::empty())?;
        self.heap.core().end_quarantine(&zone);
        zone.set_limit(items.unwrap_or(usize::MAX));
        Ok(())
    }

    /// Changes the maximum of items in buckets, and empties them; `None` is no limit. A zone with
    /// [`NO_BUCKETS`](ZoneFlags::NO_BUCKETS) stays without.
    ///
    /// With the pinned guard, what other CPUs hold stays cached until it is used or reclaimed.
    ///
    /// # Errors
    ///
    /// If this is the zone's first use, and it cannot be set up.
    pub fn set_max_cached(&self, items: Option<usize>) -> Result<(), AllocError> {
        let zone = self.named_or_start(AllocFlags::empty())?;
        if !self.config.flags.contains(ZoneFlags::NO_BUCKETS) {
            self.heap.core().end_quarantine(&zone);
            zone.set_max_cached(items.unwrap_or(usize::MAX));
        }
        Ok(())
    }

    /// Sets `items` aside, now, for requests with [`USE_RESERVE`](AllocFlags::USE_RESERVE).
    /// No reclaim and no other request takes them, and frees restore them. Zones that share a keg
    /// share its reserve.
    ///
    /// # Errors
    ///
    /// As for [`Zone::prealloc`]; the reserve then stays as it was.
    pub fn reserve(&self, items: usize) -> Result<(), AllocError> {
        self.heap
            .core()
            .reserve(&self.named_or_start(AllocFlags::empty())?, items)
    }

    /// Makes sure that `items` are ready besides the reserve, so that as many requests need
    /// no memory. A reclaim may take them away again.
    ///
    /// # Errors
    ///
    /// If memory runs out, an `init` hook fails, or this is a cache zone. What the call took then
    /// goes back, even from a [`NEVER_FREE`](ZoneFlags::NEVER_FREE) zone.
    pub fn prealloc(&self, items: usize) -> Result<(), AllocError> {
        self.heap
            .core()
            .prealloc(&self.named_or_start(AllocFlags::empty())?, items)
    }
}
