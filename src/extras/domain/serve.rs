//! One request's way through the domains of its placement.

use core::alloc::Layout;
use core::iter;

use super::{Domains, Placement};
use crate::core::{AllocError, AllocFlags, is_shortage, until_served};
use crate::platform::Platform;

impl<P: Platform, const N: usize, const CPUS: usize> Domains<P, N, CPUS> {
    /// Calls `attempt` with each domain of `placement` in turn, until one succeeds or fails for a
    /// reason other than a shortage. No domain reclaims until all have been tried without.
    ///
    /// `layout` is what the attempts ask for, and decides whether
    /// waiting could help. `name` names the zone in a fault.
    #[inline]
    pub(super) fn serve<R>(
        &self,
        (layout, name): (Layout, &'static str),
        placement: Placement,
        flags: AllocFlags,
        mut attempt: impl FnMut(usize, AllocFlags) -> Result<R, AllocError>,
    ) -> Result<R, AllocError> {
        let first = self.orders.first::<P>(placement);
        if first >= N {
            return Err(AllocError::NoSuchDomain);
        }
        if matches!(placement, Placement::LocalOnly | Placement::Only(_)) {
            return attempt(first, flags);
        }
        let order = iter::once(first).chain(self.orders.fallbacks(first));
        let heaps = order.clone().map(|domain| self.heaps[domain].core());
        until_served(heaps, flags, (Some(layout), name), |flags| {
            let (quick, mut shortage) = (flags | AllocFlags::NO_RECLAIM, AllocError::OutOfMemory);
            for flags in iter::once(quick).chain((flags != quick).then_some(flags)) {
                for domain in order.clone() {
                    match attempt(domain, flags) {
                        Err(error) if !is_shortage(error) => return Err(error),
                        Err(error) if domain == first => shortage = error,
                        Err(_) => {}
                        Ok(served) => {
                            if domain != first {
                                self.orders.count_spill::<P>(first);
                            }
                            return Ok(served);
                        }
                    }
                }
            }
            Err(shortage)
        })
    }
}
