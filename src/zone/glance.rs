//! What each zone holds, for a caller that must not wait for a lock.

use super::{AnyZone, Zones};
use crate::platform::Platform;
use crate::platform::lock::Impatient;
use crate::size_class::SizeClass;

/// What one zone holds of the heap's memory, in bytes.
pub(crate) struct Holding {
    /// The zone's name.
    pub(crate) name: &'static str,
    /// The zone's size class, if it is one.
    pub(crate) class: Option<SizeClass>,
    /// The size of its items.
    pub(crate) size: usize,
    /// Its own keg's slabs and singles.
    pub(crate) bytes: usize,
    /// The free items in those slabs.
    pub(crate) in_slabs: usize,
    /// The cached items that the caller could flush.
    pub(crate) in_reach: usize,
    /// The other cached items.
    pub(crate) out_of_reach: usize,
}

impl<P: Platform> Zones<P> {
    /// Shows `visit` the holding of each zone whose items are in the heap's memory. What lies
    /// behind a lock that `locks` gives up on is left out. `visit` may run under a lock.
    pub(crate) fn glance(&self, locks: &Impatient, visit: &mut dyn FnMut(Holding)) {
        for zone in self.classes() {
            let (size, cached) = (zone.class.size(), self.caches.glance(&zone.line(), locks));
            visit(Holding {
                name: zone.name(),
                class: Some(zone.class),
                size,
                bytes: zone.supply().bytes(),
                in_slabs: zone.keg().free().saturating_mul(size),
                in_reach: cached.in_reach.saturating_mul(size),
                out_of_reach: cached.out_of_reach.saturating_mul(size),
            });
        }
        self.registry.glance::<P>(locks, |record| {
            let zone = self.named(record);
            let (each, cached) = (
                zone.heap_bytes_each(),
                self.caches.glance(&zone.line(), locks),
            );
            // A secondary zone's keg is counted with its primary.
            let (bytes, free) = match zone.supply() {
                Some(supply) if each > 0 && record.primary.is_none() => {
                    (supply.bytes(), zone.free_in_keg())
                }
                _ => (0, 0),
            };
            visit(Holding {
                name: zone.name(),
                class: None,
                size: record.config.size,
                bytes,
                in_slabs: free.saturating_mul(each),
                in_reach: cached.in_reach.saturating_mul(each),
                out_of_reach: cached.out_of_reach.saturating_mul(each),
            });
        });
    }
}
