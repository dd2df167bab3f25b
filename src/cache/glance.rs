//! What the caches hold: counted for a diagnosis, and painted for a picture of memory.

use super::shelves::shelved_at;
use super::table::Table;
use super::{Caches, Line};
use crate::extent::{Canvas, Part};
use crate::keg::Item;
use crate::platform::guard::{Access, Port};
use crate::platform::lock::Impatient;
use crate::platform::sync::Ordering;
use crate::platform::{CACHE_LINE, Platform};

/// The cached items of one zone.
pub(crate) struct Cached {
    /// Those that a request on this CPU could flush.
    pub(crate) in_reach: usize,
    /// Those of other pinned CPUs, and those of a CPU that is in the middle of a hit.
    pub(crate) out_of_reach: usize,
}

impl<P: Platform> Caches<P> {
    /// The bytes on CPUs' shelves, but for those whose lock `locks` gives up on.
    pub(crate) fn glance_at_shelves(&self, locks: &Impatient) -> usize {
        let at = |port: &Port| Some(shelved_at(port, &mut *locks.lock::<_, P>(&port.state)?));
        self.ports_with_shelves().filter_map(at).sum()
    }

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
            if (is_own || P::Guard::can_seize()) && port.ready.load(Ordering::Relaxed) {
                cached.in_reach += items;
            } else {
                cached.out_of_reach += items;
            }
        }
        cached
    }

    /// Paints every CPU's table of slots.
    pub(crate) fn paint_tables(&self, canvas: &mut Canvas) {
        for port in self.ports_in_use() {
            if let Some(header) = self.lock(port).header() {
                let block = core::ptr::from_ref(header).addr();
                self.extents.paint_block::<P>(canvas, block, Part::Metadata);
            }
        }
    }

    /// Paints the buckets of `line`, and their items, which take `size` bytes of the heap each.
    pub(crate) fn paint(&self, canvas: &mut Canvas, line: &Line, size: usize) {
        let mut paint = |places: *mut Item, items: &mut dyn Iterator<Item = usize>| {
            // A bucket's block starts on a cache line, with a header that is no longer than that.
            let block = places.addr().wrapping_sub(1) & !(CACHE_LINE - 1);
            self.extents.paint_block::<P>(canvas, block, Part::Metadata);
            items.for_each(|item| canvas.paint(item, size, Part::Cached));
        };
        let depot = line.depot.lock::<P>(&self.extents);
        for bucket in depot.state.full.iter().chain(depot.state.empty.iter()) {
            let mut items = bucket.items().iter().map(|item| item.addr().get());
            paint(bucket.places().as_ptr(), &mut items);
        }
        drop(depot);
        for port in self.ports_in_use() {
            let table = self.lock(port);
            if let Some(slot) = table.slot(line.slot).filter(|slot| slot.depth() > 0) {
                paint(slot.cursors()[0], &mut slot.addresses());
            }
        }
    }
}
