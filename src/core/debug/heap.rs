//! What the `debug` feature adds to a heap's interface: leak hunting and failure injection.

use core::ops::RangeBounds;

use crate::core::HeapOn;
use crate::core::debug::{Failures, LiveItems, Moment};
use crate::core::source::Source;
use crate::platform::Platform;

/// With the `debug` feature.
impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Now, for [`live_items`](Self::live_items).
    pub fn moment(&self) -> Moment {
        self.core().clerk().moment()
    }

    /// The blocks and zones' items that were allocated `during` that time and are live now: `..`
    /// for all, `before..after` for what the code between two moments has left behind.
    pub fn live_items(&self, during: impl RangeBounds<Moment>) -> LiveItems<'_, P> {
        self.core().clerk().live_items(during)
    }

    /// Fails the requests to this heap and its zones that `plan` picks, from now on. Returns how
    /// many the plan before it failed.
    pub fn inject_failures(&self, plan: Failures) -> u64 {
        self.core().clerk().inject_failures(plan)
    }
}
