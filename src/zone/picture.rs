//! The zones' share of a picture of memory: slabs, cached items, buckets and records.

use super::{AnyZone, Zones};
use crate::extent::{Canvas, Part};
use crate::platform::Platform;
use crate::policy::MAX_SLAB_ITEM;
use crate::size_class::SizeClass;

impl<P: Platform> Zones<P> {
    /// Paints all of the heap's memory that is on `canvas`.
    pub(crate) fn paint(&self, canvas: &mut Canvas) {
        let extents = self.extents();
        extents.paint::<P>(canvas);
        extents.for_each_slab::<P>(
            canvas,
            self.longest_slab_item(),
            &mut |canvas, start, tag| match SizeClass::at(tag.into()) {
                Some(class) => _ = self.class(class).supply().keg.paint_slab(canvas, start),
                None => self.paint_named_slab(canvas, start),
            },
        );
        self.caches.paint_tables(canvas);
        self.caches.paint_shelves(canvas);
        for zone in self.classes() {
            self.caches.paint(canvas, &zone.line(), zone.class.size());
        }
        let mut zones = self.named_zones();
        while let Some(zone) = zones.advance() {
            let record = core::ptr::from_ref(zone.record).addr();
            extents.paint_block::<P>(canvas, record, Part::Metadata);
            self.caches
                .paint(canvas, &zone.line(), zone.heap_bytes_each());
        }
    }

    /// A size that no item in any of the heap's slabs exceeds.
    fn longest_slab_item(&self) -> usize {
        let (mut longest, mut zones) = (MAX_SLAB_ITEM, self.named_zones());
        while let Some(zone) = zones.advance() {
            if zone.record.keg_record().keg.slabs() > 0 {
                longest = longest.max(zone.heap_bytes_each());
            }
        }
        longest
    }

    /// Paints the slab at `start`. All named zones' slabs have one tag, so each keg is asked in turn.
    fn paint_named_slab(&self, canvas: &mut Canvas, start: usize) {
        let mut zones = self.named_zones();
        while let Some(zone) = zones.advance() {
            if let Some(supply) = zone.supply()
                && supply.keg.keg.slabs() > 0
                && zone.heap_bytes_each() > 0
                && supply.keg.paint_slab(canvas, start)
            {
                return;
            }
        }
    }
}
