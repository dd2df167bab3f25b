//! The waiting loop for requests that can find memory in more than one place.

use crate::extent::Source;
use crate::heap::Core;
use crate::platform::Platform;
use crate::zone::{AllocError, AllocFlags};

/// Calls `attempt` until it succeeds, or only once if `flags` lack [`WAIT`](AllocFlags::WAIT).
///
/// Each attempt gets `flags` without `WAIT`, and the waiting is done here. A request that waited
/// inside one zone would not notice memory that comes free elsewhere: in another domain, in a
/// per-CPU chunk or among retired items.
///
/// The attempts use `heaps`, of which there is at least one. `zone` names the zone in the fault
/// that is reported if the platform cannot wait.
#[inline]
pub(crate) fn until_served<'a, P: Platform, S: Source + 'a, R>(
    heaps: impl IntoIterator<Item = &'a Core<P, S>> + Clone,
    flags: AllocFlags,
    zone: &'static str,
    mut attempt: impl FnMut(AllocFlags) -> Result<R, AllocError>,
) -> Result<R, AllocError> {
    let mut waited = false;
    loop {
        let error = match attempt(flags.difference(AllocFlags::WAIT)) {
            Err(error) if is_shortage(error) => error,
            result => return result,
        };
        let first = heaps.clone().into_iter().next();
        if !first.is_some_and(|heap| heap.wait(flags, &mut waited, zone)) {
            return Err(error);
        }
        // An attempt without `WAIT` cannot flush the cache of an idle CPU under the pinned guard,
        // so that is done here.
        for heap in heaps.clone() {
            heap.flush_everyone(flags);
        }
    }
}

/// Whether a free could cure `error`.
#[inline]
pub(crate) fn is_shortage(error: AllocError) -> bool {
    matches!(error, AllocError::OutOfMemory | AllocError::LimitReached)
}
