//! One request's way through the domains of its placement.

use core::alloc::Layout;
use core::iter;

use super::{Domains, Placement};
use crate::core::{AllocError, AllocFlags, is_shortage, until_served};
use crate::platform::Platform;

impl<P: Platform, const N: usize, const CPUS: usize> Domains<P, N, CPUS> {
    /// Calls `attempt` with each domain of `placement` in turn, until one succeeds or fails for a
    /// reason other than a shortage. `layout` is what the attempts ask for, and decides whether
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
        let heaps = iter::once(first).chain(self.orders.fallbacks(first));
        let heaps = heaps.map(|domain| self.heaps[domain].core());
        until_served(heaps, flags, (Some(layout), name), |flags| {
            let shortage = match attempt(first, flags) {
                Err(error) if is_shortage(error) => error,
                result => return result,
            };
            for domain in self.orders.fallbacks(first) {
                match attempt(domain, flags) {
                    Err(error) if is_shortage(error) => {}
                    Err(error) => return Err(error),
                    Ok(served) => {
                        self.orders.count_spill::<P>(first);
                        return Ok(served);
                    }
                }
            }
            Err(shortage)
        })
    }
}
