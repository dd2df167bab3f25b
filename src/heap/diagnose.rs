//! Gathering a [`Diagnosis`], without waiting for a lock that may never be opened.

use core::alloc::Layout;

use super::HeapOn;
use super::diagnosis::{Diagnosis, Spare, ZoneShare};
use super::route::Route;
use crate::debug::{self, Frame};
use crate::extent::{Policy, Source, padded};
use crate::platform::Platform;
use crate::platform::lock::Impatient;

/// What the layers below are asked for when a caller asks for `layout`.
fn with_frame(layout: Layout) -> Layout {
    if !debug::ON {
        return layout;
    }
    let align = layout.align().max(8);
    Layout::from_size_align(Frame::new(layout.size(), align, 8).len, align).unwrap_or(layout)
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Says why a block of `layout` cannot be had now, with the figures and the largest zones.
    ///
    /// It is fit for a panic handler. It allocates nothing, borrows nothing and runs no hook. It
    /// gives up on a lock that stays held, whether by the code that panicked or by a halted CPU.
    ///
    /// On a target without compare-and-swap the only lock is the interrupt mask. There, like every
    /// other method, it must not be called from a fault that has interrupted the heap.
    ///
    /// ```
    /// use core::alloc::Layout;
    ///
    /// let heap = umalloc::Heap::new();
    /// heap.add_memory(vec![0; 100 << 10].leak()).unwrap();
    /// let diagnosis = heap.diagnose(Layout::new::<[u8; 1 << 20]>());
    /// assert_eq!(diagnosis.cause, umalloc::Cause::OutOfMemory);
    /// println!("{diagnosis}");
    /// ```
    #[cold]
    pub fn diagnose(&self, layout: Layout) -> Diagnosis {
        let (core, locks) = (self.core(), Impatient::new());
        if let Some(memory) = core.initial() {
            core.extents().try_claim::<P>(memory, &locks);
        }
        let route = Route::of(with_frame(layout));
        let needed = padded(route.size().max(1));
        let (need, terms) = ((needed, layout.align()), Policy::of(&core.source));
        let room = core.extents().glance::<P>(need, terms, &locks);
        let mut diagnosis = Diagnosis::new(layout, needed, &room);
        let mut spare = Spare::of(&room);
        let shelved = core.zones.caches.glance_at_shelves(&locks);
        diagnosis.in_large_blocks = core.large().get().saturating_sub(shelved);
        diagnosis.cached = shelved;
        spare.flushable = spare.flushable.saturating_add(shelved);
        core.zones.glance(&locks, &mut |zone| {
            let cached = zone.in_slabs.saturating_add(zone.in_reach);
            diagnosis.cached = diagnosis.cached.saturating_add(cached);
            diagnosis.out_of_reach = diagnosis.out_of_reach.saturating_add(zone.out_of_reach);
            spare.flushable = spare.flushable.saturating_add(zone.in_reach);
            let serves = |class| route == Route::Class(class) && layout.align() <= class.align();
            if zone.class.is_some_and(serves) {
                spare.fits |= cached > 0;
                spare.item_out_of_reach = zone.out_of_reach > 0;
            }
            diagnosis.rank(ZoneShare {
                name: zone.name,
                size: zone.size,
                bytes: zone.bytes,
            });
        });
        diagnosis.conclude(&spare, !locks.gave_up());
        diagnosis
    }
}

#[cfg(all(test, not(loom), feature = "std"))]
mod tests {
    use core::alloc::Layout;
    use std::string::ToString;

    use crate::platform::Portable;
    use crate::{AllocFlags, Cause, Heap, TypedZone};

    /// A panic may come while this very CPU holds any of the locks that a diagnosis takes.
    #[test]
    fn a_lock_that_is_never_opened_costs_only_its_figures() {
        let heap = Heap::new();
        heap.add_memory(std::vec![0; 1 << 20].leak()).unwrap();
        let zone = TypedZone::<[u8; 500], _>::new(&heap, "task");
        let _task = zone.alloc([0; 500]).unwrap();
        heap.try_alloc(Layout::new::<u64>(), AllocFlags::empty())
            .unwrap();
        let (fits, too_large) = (
            Layout::new::<[u8; 50_000]>(),
            Layout::new::<[u8; 2 << 20]>(),
        );
        let whole = heap.diagnose(fits);
        assert!(whole.complete && whole.cause == Cause::Available);

        let ranges = heap.core().extents().lock::<Portable>();
        let partial = heap.diagnose(fits);
        assert_eq!((partial.cause, partial.complete), (Cause::Locked, false));
        assert_eq!((partial.longest_free, partial.free), (None, whole.free));
        assert!(partial.largest_zones().eq(whole.largest_zones()));
        assert!(partial.to_string().contains("a lock stayed held"));
        assert_eq!(heap.diagnose(too_large).cause, Cause::OutOfMemory);
        drop(ranges);

        let port = heap.ports().by_cpu[0].state.lock::<Portable>();
        let partial = heap.diagnose(fits);
        assert!(!partial.complete && partial.cached < whole.cached);
        drop(port);

        let names_tasks = |it: crate::Diagnosis| it.largest_zones().any(|it| it.name == "task");
        assert!(names_tasks(whole));
        heap.core().zones.registry.for_each::<Portable>(|_| {
            let partial = heap.diagnose(fits);
            assert!(!partial.complete && !names_tasks(partial));
        });
        assert_eq!(heap.diagnose(fits), whole);
    }
}
