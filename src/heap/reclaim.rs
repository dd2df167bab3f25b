//! Getting cached memory back, and the hooks that run when that is not enough.

use core::alloc::Layout;
use core::fmt;

use super::{Core, HeapOn};
use crate::cache::Reach;
use crate::extent::Source;
use crate::platform::Platform;
use crate::reclaim::Reclaim;

/// A heap has no room for another low-memory hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TooManyHooks;

impl fmt::Display for TooManyHooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the heap already has eight low-memory hooks")
    }
}

impl core::error::Error for TooManyHooks {}

impl<P: Platform, S: Source> Core<P, S> {
    /// Reclaims every managed zone, and gives memory back to the source. A flush goes as far as
    /// `reach`.
    pub(super) fn reclaim(&self, level: Reclaim, reach: Reach) {
        self.end_quarantines();
        self.reclaimer
            .reclaim(&self.zones, &self.source, level, reach);
        // What `fini` hooks have freed is in quarantine again.
        if self.end_quarantines() {
            self.reclaimer
                .reclaim(&self.zones, &self.source, level, reach);
        }
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Frees cached memory in every zone that is not [`UNMANAGED`](crate::ZoneFlags::UNMANAGED),
    /// and gives wholly free chunks back to the source.
    ///
    /// No request fails for want of this call: each reclaims what it can reach first.
    pub fn reclaim(&self, level: Reclaim) {
        self.core().reclaim(level, Reach::Everyone);
    }

    /// The periodic call, for a timer every few seconds, on any one CPU: gives up what has been
    /// cached or borrowed, but not needed, since the last call. It waits for nobody.
    pub fn tick(&self) {
        self.reclaim(Reclaim::Trim);
    }

    /// Empties the calling CPU's cache, before it goes offline or idles for long.
    pub fn flush_this_cpu(&self) {
        self.core().zones.caches.clear_own_shelves();
        self.core().zones.flush(Reach::Own);
        self.core().zones.settle();
    }

    /// Empties the cache of the CPU numbered `cpu`, which has gone offline.
    ///
    /// # Safety
    ///
    /// With the pinned guard, that CPU does not use the heap during the call, and the caller has
    /// synchronised with its last use and will with its next.
    pub unsafe fn flush_offline_cpu(&self, cpu: usize) {
        self.core().zones.caches.clear_shelves();
        // SAFETY: the caller promises that this CPU is not using the heap, and has synchronised
        // with its last use.
        unsafe { self.core().zones.caches.flush_offline(cpu) };
        self.core().zones.settle();
    }

    /// Has `hook` called with what a request needs, when caches and source have not been enough.
    ///
    /// Hooks run in the order given, until the request is served, in its context and with no lock
    /// held. They may free, allocate and add memory; a request that they make does not run them
    /// again. A panic in one aborts.
    ///
    /// # Errors
    ///
    /// If the heap already has eight.
    pub fn on_low_memory(&self, hook: fn(Layout)) -> Result<(), TooManyHooks> {
        self.core().reclaimer.add_hook(hook).ok_or(TooManyHooks)
    }
}
