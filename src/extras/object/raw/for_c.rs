//! What only the C interface asks of a zone.

use super::Zone;
use crate::core::{AllocError, AllocFlags, HeapRef, Hooks, Watcher, ZoneConfig};
use crate::platform::Platform;

impl<H: HeapRef, L: Hooks> Zone<H, L> {
    /// What the zone was made with, but with the limits that it has now.
    pub(crate) fn current_config(&self) -> ZoneConfig {
        let config = self.config.limit(self.stats().limit.unwrap_or(usize::MAX));
        self.named().map_or(config, |zone| {
            config.max_cached(zone.record.max_cached.get())
        })
    }

    /// The bytes in the keg that the zone uses, unless it is a cache zone.
    pub(crate) fn keg_bytes(&self) -> Option<usize> {
        let keg = self.named()?.record.keg_record();
        keg.has_keg().then(|| keg.keg.bytes(keg.shape()))
    }

    /// The size of its reserve, and how many other items its keg has set aside.
    pub(crate) fn set_aside(&self) -> (usize, usize) {
        self.named().map_or((0, 0), |zone| {
            let (reserve, stock) = (zone.record.reserve.get(), zone.record.stock.len());
            (reserve, stock.saturating_sub(reserve))
        })
    }

    /// Whether secondary zones use its keg.
    pub(crate) fn has_secondaries(&self) -> bool {
        self.named()
            .is_some_and(|zone| zone.record.has_secondaries())
    }

    /// What hears of requests that meet its limit.
    pub(crate) fn watcher(&self) -> Watcher {
        *self.named()?.record.watcher.lock::<H::Platform>()
    }

    /// Replaces that, in a zone that has been started.
    ///
    /// # Safety
    ///
    /// The watcher outlasts every request to this zone.
    pub(crate) unsafe fn set_watcher(&self, watcher: Watcher) {
        if let Some(zone) = self.named() {
            *zone.record.watcher.lock::<H::Platform>() = watcher;
        }
    }

    /// Takes a free item as `flags` say, and puts it straight back, without `ctor` or `dtor`.
    pub(crate) fn probe(&self, flags: AllocFlags) -> Result<(), AllocError> {
        let item = self.serve(flags, |zone| self.heap.core().take_item(zone, flags))?;
        // SAFETY: the item has just been taken from this zone, and nobody else has seen it.
        unsafe { self.named_for(item).free(item) };
        Ok(())
    }

    /// Gives back every free item, and returns how many are in use. If none is, this waits until all
    /// reclaims and reports have left the zone, which must be dropped next.
    pub(crate) fn retire(&mut self) -> usize {
        let live = self.wind_down();
        if live == 0
            && let Some(zone) = self.named()
        {
            let registry = &self.heap.core().zones.registry;
            while registry.retire::<H::Platform>(zone.record) {
                if !H::Platform::wait() {
                    H::Platform::relax();
                }
            }
        }
        live
    }
}
