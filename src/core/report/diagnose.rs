//! Gathering a [`Diagnosis`], without waiting for a lock that may never be opened.

use core::alloc::Layout;

use super::View;
use super::diagnosis::{Diagnosis, Spare, ZoneShare};
use crate::core::arena::{Arena, Free, chunk_for};
use crate::core::heap::{BareHeap, HeapOn, bare_len, needed_len};
use crate::core::size_class::SizeClass;
use crate::core::source::{Policy, Source};
use crate::platform::Platform;
use crate::platform::lock::Impatient;

/// Adds to a new `diagnosis` what `arena`, whose source has this `policy`, says about its block.
fn survey<P: Platform>(
    diagnosis: &mut Diagnosis,
    arena: &Arena,
    policy: Policy,
    patience: &Impatient,
) -> Spare {
    let (layout, needed) = (diagnosis.layout, diagnosis.needed);
    (diagnosis.total, diagnosis.free) = (arena.total.get(), arena.free.get());
    diagnosis.longest_free = arena.longest::<P>(Some(patience));
    if policy.lends {
        let latest = arena
            .try_lock::<P>(Some(patience))
            .and_then(|held| held.refusal());
        diagnosis.refusal = chunk_for(layout).err().or(latest);
    }
    let holds = &mut |range: Free| range.place(needed, layout.align()).is_some();
    Spare {
        fits: arena
            .pick_range::<P>(needed, Some(patience), holds)
            .is_some(),
        item_out_of_reach: false,
        flushable: 0,
        lends: policy.lends,
    }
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
        let (core, patience, needed) = (self.core(), Impatient::new(), needed_len(layout));
        core.supply.claim::<P>(core.arena(), Some(&patience));
        let policy = Policy::of(&core.supply.source);
        let mut diagnosis = Diagnosis::new(layout, needed);
        let mut spare = survey::<P>(&mut diagnosis, core.arena(), policy, &patience);
        diagnosis.in_large_blocks = core.zones.large.get();
        let mut add = |view: View| {
            let (census, each) = (
                core.zones.caches.census(view.slot, Some(&patience)),
                view.heap_bytes_each(),
            );
            let bytes = |items: usize| items.saturating_mul(each);
            let in_reach = bytes(census.items - census.out_of_reach + view.depot.len.get());
            let cached = in_reach.saturating_add(bytes(view.free()));
            diagnosis.cached = diagnosis.cached.saturating_add(cached);
            diagnosis.out_of_reach = diagnosis
                .out_of_reach
                .saturating_add(bytes(census.out_of_reach));
            spare.flushable = spare.flushable.saturating_add(in_reach);
            if view.record.is_none() && each == needed && needed.is_multiple_of(layout.align()) {
                spare.fits |= cached > 0;
                spare.item_out_of_reach = census.out_of_reach > 0;
            }
            diagnosis.rank(ZoneShare {
                name: view.name(),
                size: view.record.map_or(each, |record| record.config.size),
                bytes: if each == 0 { 0 } else { view.bytes() },
            });
        };
        SizeClass::all().for_each(|class| add(core.view(class)));
        (core.zones.registry).for_each::<P>(Some(&patience), &mut |record| add(View::of(record)));
        diagnosis.conclude(&spare, !patience.gave_up());
        diagnosis
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// Says why a block of `layout` cannot be had now. Like [`HeapOn::diagnose`], it is fit for a
    /// panic handler.
    #[cold]
    pub fn diagnose(&self, layout: Layout) -> Diagnosis {
        let patience = Impatient::new();
        self.supply().claim::<P>(self.arena(), Some(&patience));
        let policy = Policy::of(&self.supply().source);
        let mut diagnosis = Diagnosis::new(layout, bare_len(layout.size()));
        let spare = survey::<P>(&mut diagnosis, self.arena(), policy, &patience);
        diagnosis.in_large_blocks = self.used.get();
        diagnosis.conclude(&spare, !patience.gave_up());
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

        let ranges = heap.arena().lock::<Portable>();
        let partial = heap.diagnose(fits);
        assert_eq!((partial.cause, partial.complete), (Cause::Locked, false));
        assert_eq!((partial.longest_free, partial.free), (None, whole.free));
        assert!(partial.largest_zones().eq(whole.largest_zones()));
        assert!(partial.to_string().contains("a lock stayed held"));
        assert_eq!(heap.diagnose(too_large).cause, Cause::OutOfMemory);
        drop(ranges);

        let names_tasks = |it: crate::Diagnosis| it.largest_zones().any(|it| it.name == "task");
        assert!(names_tasks(whole));
        heap.core()
            .zones
            .registry
            .for_each::<Portable>(None, &mut |_| {
                let partial = heap.diagnose(fits);
                assert!(!partial.complete && !names_tasks(partial));
            });
        assert_eq!(heap.diagnose(fits), whole);
    }
}
