//! Waiting, for a request that has more than one way to find memory.

use crate::extent::Source;
use crate::heap::Core;
use crate::platform::Platform;
use crate::zone::{AllocError, AllocFlags};

/// Makes an `attempt` with `flags` less [`WAIT`](AllocFlags::WAIT), and does the waiting between
/// attempts itself. A zone that waited would not notice memory coming free in the other ways.
///
/// The attempts use `heaps`, of which there is at least one. `zone` is the name for a fault.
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
        // An attempt that may not wait cannot reach the cache of an idle, pinned CPU.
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
