//! A walk over the registry that cannot hang.

use super::{Record, Registry, follow};
use crate::platform::Platform;
use crate::platform::lock::Impatient;

impl Registry {
    /// Shows `visit` every record with the lock held, unless `locks` gives up on that.
    ///
    /// It takes no hold on a record, so it is never the one to free a destroyed zone and run its
    /// hooks. `visit` may take other locks only through `locks`.
    pub(in crate::zone) fn glance<P: Platform>(
        &self,
        locks: &Impatient,
        visit: impl FnMut(&Record),
    ) {
        if let Some(head) = locks.lock::<_, P>(&self.0) {
            core::iter::successors(follow(&head.first), |record| follow(&record.listing.next))
                .for_each(visit);
        }
    }
}
