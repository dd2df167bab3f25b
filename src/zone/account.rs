//! A named zone's account: the one owner of its count of items, and of its limits.

use super::limit::Watcher;
use crate::cache::Quota;
use crate::platform::Platform;
use crate::platform::lock::Lock;
use crate::platform::sync::Gauge;
use crate::policy;

/// What an account's lock guards, besides its gauges.
struct State {
    /// Items in transit: on some CPU's stack, neither in use nor in a cache.
    in_transit: usize,
    /// The zone is *tight*: it has met its limit, or is over a lowered one. It then keeps no free
    /// items in CPUs' buckets, where another CPU's request might not reach them.
    tight: bool,
    /// Hears of requests that meet the limit.
    watcher: Watcher,
}

// SAFETY: a watcher is `Sync`, so any CPU may hold a pointer to it.
unsafe impl Send for State {}

/// The count of a zone's items, and its limits.
pub(super) struct Account {
    /// The lock under which every field is written.
    state: Lock<State>,
    /// Items that the zone has from its keg or store: in use, cached, or in transit.
    items: Gauge,
    /// The most items that it may have; `usize::MAX` is no limit.
    limit: Gauge,
    /// How many items the buckets may hold, under both limits.
    pub(super) quota: Quota,
}

impl Account {
    /// No items, and these limits; `usize::MAX` is none.
    pub(super) fn new(limit: usize, max_cached: usize) -> Self {
        Self {
            state: Lock::new(State {
                in_transit: 0,
                tight: false,
                watcher: None,
            }),
            items: Gauge::new(0),
            limit: Gauge::new(limit),
            quota: Quota {
                depth: Gauge::new(policy::limited_depth(limit, max_cached)),
                places: Gauge::new(max_cached),
            },
        }
    }

    /// The items that the zone has.
    #[inline]
    pub(super) fn items(&self) -> usize {
        self.items.get()
    }

    /// The most that it may have.
    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.get()
    }

    /// Whether it has more than a lowered limit allows.
    #[inline]
    pub(super) fn is_over_limit(&self) -> bool {
        self.items() > self.limit()
    }

    /// The items in use. `cached` runs under the lock, and counts every cached item.
    pub(super) fn in_use<P: Platform>(&self, cached: impl FnOnce() -> usize) -> usize {
        let state = self.state.lock::<P>();
        self.items().saturating_sub(state.in_transit + cached())
    }

    /// Whether the zone is tight, and has no item in transit.
    pub(super) fn is_still<P: Platform>(&self) -> bool {
        let state = self.state.lock::<P>();
        state.tight && state.in_transit == 0
    }

    /// Runs `change` under the lock, where it may set whether the zone is tight, and recomputes the quota.
    fn amend<P: Platform>(&self, change: &mut dyn FnMut(&mut bool)) {
        let mut state = self.state.lock::<P>();
        change(&mut state.tight);
        state.tight |= self.is_over_limit();
        let depth = policy::limited_depth(self.limit(), self.quota.places.get());
        self.quota.depth.set(if state.tight { 0 } else { depth });
    }

    /// Counts up to `want` more items, as far as the limit allows, and returns how many.
    pub(super) fn claim<P: Platform>(&self, want: usize) -> usize {
        let _locked = self.state.lock::<P>();
        let count = want.min(self.limit().saturating_sub(self.items()));
        self.items.add(count);
        count
    }

    /// Counts as in transit the items that `take`, which runs under the lock, says it has taken.
    pub(super) fn begin_transit<P: Platform>(&self, take: impl FnOnce() -> usize) -> usize {
        let mut state = self.state.lock::<P>();
        let count = take();
        state.in_transit += count;
        count
    }

    /// Takes `gone` items off the count, which have left or were claimed in vain, and `landed` items
    /// off those in transit.
    pub(super) fn settle<P: Platform>(&self, gone: usize, landed: usize) {
        if gone + landed > 0 {
            let mut state = self.state.lock::<P>();
            state.in_transit -= landed;
            // A free to the wrong zone can take this below zero. The fatal hook may not run under a
            // lock, so the count wraps, and the consistency check reports it.
            self.items.set(self.items().wrapping_sub(gone));
        }
    }

    /// Changes the limit, and says whether it is lower than before.
    pub(super) fn set_limit<P: Platform>(&self, limit: usize) -> bool {
        let mut lowered = false;
        self.amend::<P>(&mut |_| {
            lowered = limit < self.limit();
            self.limit.set(limit);
        });
        lowered
    }

    /// Changes the most items that buckets may hold.
    pub(super) fn set_max_cached<P: Platform>(&self, items: usize) {
        self.amend::<P>(&mut |_| self.quota.places.set(items));
    }

    /// The zone's watcher.
    pub(super) fn watcher<P: Platform>(&self) -> Watcher {
        self.state.lock::<P>().watcher
    }

    /// Replaces it.
    #[cfg(feature = "capi")]
    pub(super) fn set_watcher<P: Platform>(&self, watcher: Watcher) {
        self.state.lock::<P>().watcher = watcher;
    }

    /// Stops the use of CPUs' buckets.
    pub(super) fn tighten<P: Platform>(&self) {
        self.amend::<P>(&mut |tight| *tight = true);
    }

    /// Allows them again, if the zone is clear of its limit. It has `cached` items in its depot.
    pub(super) fn loosen<P: Platform>(&self, cached: usize) {
        let is_clear =
            || policy::is_clear_of_limit(self.items().saturating_sub(cached), self.limit());
        let could_cache = policy::limited_depth(self.limit(), self.quota.places.get()) > 0;
        if self.quota.depth.get() == 0 && could_cache && is_clear() {
            self.amend::<P>(&mut |tight| *tight &= !is_clear());
        }
    }
}
