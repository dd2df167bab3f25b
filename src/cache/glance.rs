//! What the caches hold, for a caller that must not wait for a lock.

use super::table::Table;
use super::{Caches, Line};
use crate::platform::Platform;
use crate::platform::guard::Access;
use crate::platform::lock::Impatient;
use crate::platform::sync::Ordering;

/// The cached items of one zone.
pub(crate) struct Cached {
    /// Those that a request on this CPU could flush.
    pub(crate) in_reach: usize,
    /// Those of other pinned CPUs, and those of a CPU that is in the middle of a hit.
    pub(crate) out_of_reach: usize,
}

impl<P: Platform> Caches<P> {
    /// Counts the cached items of `line`, but for those of CPUs whose lock `locks` gives up on.
    pub(crate) fn glance(&self, line: &Line, locks: &Impatient) -> Cached {
        // The caller is not pinned, since unpinning may switch tasks. A stale answer only skews
        // the figures.
        let own = P::Guard::find::<P>(&self.ports);
        let mut cached = Cached {
            in_reach: line.depot.len(),
            out_of_reach: 0,
        };
        for port in self.ports_in_use() {
            let Some(state) = locks.lock(&port.state) else {
                continue;
            };
            let table = Table {
                caches: self,
                port,
                state,
            };
            let items = table.slot(line.slot).map_or(0, |slot| slot.len());
            let is_own = own.is_some_and(|own| core::ptr::eq(own, port));
            // Relaxed: it only chooses which figure the items go to.
            if (is_own || P::Guard::can_seize()) && !port.busy.load(Ordering::Relaxed) {
                cached.in_reach += items;
            } else {
                cached.out_of_reach += items;
            }
        }
        cached
    }
}
