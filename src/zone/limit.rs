//! A named zone's limits: changing them, and what a request does when it meets one.

use core::ptr::NonNull;

use super::{AllocError, AllocFlags, AnyZone, NamedZone};
use crate::cache::Reach;
use crate::keg::Item;
use crate::platform::Platform;
use crate::policy::{BATCH, PATIENCE};

/// Hears when a request meets a zone's limit. Unlike [`ZoneConfig::on_limit`](super::ZoneConfig::on_limit)
/// it has state, and can be set while the zone is in use.
pub(crate) trait LimitWatcher: Sync {
    /// Runs in a request to the zone called `name`, with no lock held. It may free items.
    fn limit_met(&self, name: &'static str);
}

/// A zone's watcher, if it has one.
pub(crate) type Watcher = Option<NonNull<dyn LimitWatcher>>;

impl<P: Platform> NamedZone<'_, P> {
    /// Stops the use of CPUs' buckets, and flushes those within `reach`.
    pub(crate) fn tighten(&self, reach: Reach) {
        self.record.account.tighten::<P>();
        self.flush(reach);
    }

    /// Looks for a free item in every cache within reach, since the zone has met its limit.
    #[inline(always)]
    pub(crate) fn hunt(&self, flags: AllocFlags) -> Result<Item, AllocError> {
        let account = &self.record.account;
        // An item in transit, or in a busy cache, is worth another look. The looks are bounded, since
        // the caller may have interrupted the very code that has the item.
        for _ in 0..PATIENCE / BATCH {
            self.tighten(Reach::Others);
            let settled =
                account.is_still::<P>() && !self.zones.caches.has_buckets_in_reach(&self.line());
            match self.retry(flags) {
                Err(AllocError::LimitReached) if !settled => P::relax(),
                result => return result,
            }
        }
        Err(AllocError::LimitReached)
    }

    /// Changes the maximum of items; `usize::MAX` is none.
    pub(crate) fn set_limit(&self, items: usize) {
        // A bucket may be deeper than its share of the new limit, or hold items beyond it.
        if self.record.account.set_limit::<P>(items) {
            self.flush(Reach::Others);
        }
        if self.record.account.is_over_limit() {
            self.drain(usize::MAX);
        }
        self.record.account.loosen::<P>(self.record.depot.len());
        self.record.depot.wake();
    }

    /// Changes the maximum of items in buckets, and empties them.
    pub(crate) fn set_max_cached(&self, items: usize) {
        self.record.account.set_max_cached::<P>(items);
        self.flush(Reach::Others);
        self.drain(self.record.depot.len());
        self.record.depot.wake();
        self.zones.stir();
    }

    /// The maximum of items in buckets; `usize::MAX` is none.
    pub(crate) fn max_cached(&self) -> usize {
        self.record.account.quota.places.get()
    }

    /// Its watcher.
    pub(crate) fn watcher(&self) -> Watcher {
        self.record.account.watcher::<P>()
    }

    /// Replaces its watcher.
    ///
    /// # Safety
    ///
    /// The watcher outlasts every request to this zone.
    #[cfg(feature = "capi")]
    pub(crate) unsafe fn set_watcher(&self, watcher: Watcher) {
        self.record.account.set_watcher::<P>(watcher);
    }

    /// Whether [`NamedZone::act`] has anything to run.
    pub(crate) fn has_action(&self) -> bool {
        self.record.config.on_limit.is_some() || self.watcher().is_some()
    }

    /// Runs the zone's action and its watcher, for a request that has met the limit.
    pub(crate) fn act(&self) {
        if let Some(action) = self.record.config.on_limit {
            action(self.name());
        }
        if let Some(watcher) = self.watcher() {
            // SAFETY: `set_watcher` requires it to outlast this request.
            unsafe { watcher.as_ref() }.limit_met(self.name());
        }
    }
}
