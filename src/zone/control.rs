//! Managing a zone: limits, reserve, preallocation, reclaim and statistics.

use super::reclaim::Depth;
use super::{AllocError, HeapRef, Hooks, Reclaim, Zone, ZoneFlags, ZoneKind, ZoneStats};
use crate::cache::Reach;
use crate::platform::sync::{self, Ordering};

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// The zone's hooks, or its store.
    pub fn hooks(&self) -> &L {
        &self.hooks
    }

    /// The zone's figures, which are exact while nobody is using it.
    pub fn stats(&self) -> ZoneStats {
        let kind = self.as_store.map_or(ZoneKind::Primary, |_| ZoneKind::Cache);
        self.flow().map_or_else(
            || ZoneStats::unused(&self.config, kind),
            |zone| zone.stats(),
        )
    }

    /// Reclaims this zone alone, even if it is [`UNMANAGED`](ZoneFlags::UNMANAGED). What it frees
    /// goes to the heap, or to the zone's own source or store.
    pub fn reclaim(&self, level: Reclaim) {
        self.flow().inspect(|zone| zone.reclaim(level));
    }

    /// Changes the maximum of items; `None` is no limit. If more are in use, requests fail until
    /// enough are freed.
    ///
    /// # Errors
    ///
    /// If this is the zone's first use, and it cannot be set up.
    #[doc(alias = "uma_zone_set_max")]
    pub fn set_limit(&self, items: Option<usize>) -> Result<(), AllocError> {
        let zone = self.flow_or_start()?;
        let (items, limits) = (items.unwrap_or(usize::MAX), zone.line.limits);
        let (lowered, exceeded) = zone.line.depot.with_stats::<H::Platform, _>(|stats| {
            let lowered = limits.is_some_and(|limits| items < limits.max_items());
            limits.inspect(|limits| limits.set_limit(stats, items));
            (lowered, stats.items > items)
        });
        if exceeded {
            // Cached items beyond the new limit would be handed out without a check.
            zone.tighten();
            zone.drain(Depth::All);
        } else if lowered {
            // A bucket may be deeper than its share of the new limit.
            zone.view.caches().flush(Some(&zone.line), Reach::Others);
        }
        zone.loosen();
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
        let zone = self.flow_or_start()?;
        if let Some(limits) = zone
            .line
            .limits
            .filter(|_| !self.config.flags.contains(ZoneFlags::NO_BUCKETS))
        {
            let items = items.unwrap_or(usize::MAX);
            zone.line
                .depot
                .with_stats::<H::Platform, _>(|stats| limits.set_max_cached(stats, items));
            zone.view.caches().flush(Some(&zone.line), Reach::Others);
            zone.drain(Depth::All);
        }
        Ok(())
    }

    /// Sets `items` aside, now, for requests with [`USE_RESERVE`](super::AllocFlags::USE_RESERVE).
    /// No reclaim and no other request takes them, and frees restore them. Zones that share a keg
    /// share its reserve.
    ///
    /// # Errors
    ///
    /// As for [`Zone::prealloc`]; the reserve then stays as it was.
    pub fn reserve(&self, items: usize) -> Result<(), AllocError> {
        self.stock(items, true)
    }

    /// Makes sure that the keg has `items` free besides its reserve, so that as many requests need
    /// no memory. A reclaim may take them away again.
    ///
    /// # Errors
    ///
    /// If memory runs out, an `init` hook fails, or this is a cache zone. What the call took then
    /// goes back, even from a [`NEVER_FREE`](ZoneFlags::NEVER_FREE) zone.
    pub fn prealloc(&self, items: usize) -> Result<(), AllocError> {
        self.stock(items, false)
    }

    /// Fills the keg with `items`: as its `new_reserve`, or on top of the reserve.
    fn stock(&self, items: usize, new_reserve: bool) -> Result<(), AllocError> {
        let first = self.flow_or_start()?;
        let record = first
            .record
            .filter(|_| first.keg().is_some())
            .ok_or(AllocError::NoKeg)?
            .keg_record();
        if items > isize::MAX as usize / record.config.stride() {
            return Err(AllocError::OutOfMemory);
        }
        // While it is counted here, the keg uses slabs, and making room does not free them.
        sync::add::<H::Platform>(&record.stocking, items);
        let before = first.keg().map_or(0, |keg| keg.stats().free);
        let mut stocked = Ok(false);
        if let Some(zone) = self.flow()
            && let Some(keg) = zone.keg()
        {
            let count = items.saturating_add(if new_reserve { 0 } else { keg.spec.reserve });
            let mut attempt = || {
                stocked = keg.stock(count);
                !matches!(stocked, Ok(false))
            };
            // One recovery may be too little for many slabs, so go on while they add some.
            let mut free = None;
            while !attempt() && free.replace(keg.stats().free) < Some(keg.stats().free) {
                zone.recover(&mut attempt);
            }
        }
        let result = stocked
            .map_err(AllocError::from)
            .and_then(|done| done.then_some(()).ok_or(AllocError::OutOfMemory));
        if new_reserve && result.is_ok() {
            // Relaxed: see the field.
            record.reserve.store(items, Ordering::Relaxed);
            // This takes the keg's lock, so a trim sees the reserve or still sees `stocking`.
            first.keg().map(|keg| keg.stats());
        }
        sync::add::<H::Platform>(&record.stocking, items.wrapping_neg());
        if result.is_err() {
            let keep = || record.items_promised().max(before);
            first.keg().inspect(|keg| keg.trim(&keep));
        }
        result
    }
}
