//! What a bare heap says about itself. Nothing here allocates.

use core::alloc::Layout;
use core::ops::RangeInclusive;

use super::BareHeap;
use super::requests::block_len;
use crate::extent::{Canvas, Policy, QUANTUM, Source};
use crate::heap::diagnosis::Spare;
use crate::heap::{Diagnosis, Picture, Subject, Totals};
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};
use crate::platform::lock::Impatient;

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// Where the heap's bytes are. None are cached.
    pub fn totals(&self) -> Totals {
        let largest_free = self.claimed().longest_range::<P>();
        let ranges = self.extents.lock::<P>();
        let (total, used, free) = (ranges.total(), self.used.get(), ranges.free_bytes());
        Totals {
            total,
            used,
            cached: 0,
            free,
            metadata: total - free - used,
            largest_free,
        }
    }

    /// Checks that regions, blocks and free ranges agree with each other, as
    /// [`HeapOn::check`](crate::HeapOn::check) does.
    ///
    /// # Errors
    ///
    /// Says what is wrong, and where.
    pub fn check(&self) -> Result<(), Inconsistency> {
        let ranges = self.extents.lock::<P>();
        let adds_up = ranges.check()?.taken == self.used.get();
        ensure(adds_up, "the count of used bytes is wrong", 0)
    }

    /// Says why a block of `layout` cannot be had now. Like
    /// [`HeapOn::diagnose`](crate::HeapOn::diagnose), it is fit for a panic handler.
    #[cold]
    pub fn diagnose(&self, layout: Layout) -> Diagnosis {
        let (needed, locks) = (block_len(layout), Impatient::new());
        if let Some(memory) = self.initial() {
            self.extents.try_claim::<P>(memory, &locks);
        }
        let (need, terms) = ((needed, layout.align()), Policy::of(&self.source));
        let room = self.extents.glance::<P>(need, terms, &locks);
        let mut diagnosis = Diagnosis::new(layout, needed, &room);
        diagnosis.in_large_blocks = self.used.get();
        diagnosis.conclude(&Spare::of(&room), !locks.gave_up());
        diagnosis
    }

    /// A map of the heap for a console, with the free ranges by size.
    pub fn picture(&self) -> Picture<'_> {
        self.claimed();
        Picture::new(self, QUANTUM as u64)
    }
}

impl<P: Platform, S: Source> Subject for BareHeap<P, S> {
    fn region_from(&self, address: u64) -> Option<RangeInclusive<u64>> {
        self.extents.region_from::<P>(address)
    }

    fn paint(&self, canvas: &mut Canvas) {
        self.extents.paint::<P>(canvas);
    }

    fn for_each_free(&self, visit: &mut dyn FnMut(u64)) {
        (self.extents).for_all_ranges::<P>(&mut |free| visit(free.len() as u64));
    }
}
