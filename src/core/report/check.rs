//! The consistency check.

use super::View;
use crate::core::arena::{Arena, Item, Tally};
use crate::core::debug;
use crate::core::heap::{BareHeap, Core, HeapOn};
use crate::core::source::Source;
use crate::core::zone::HANDFUL;
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};

impl<P: Platform, S: Source> Core<P, S> {
    /// Shows `visit` the address of each cached or stocked item of `view` that is within reach. It
    /// runs under the arena's lock.
    fn for_each_idle(&self, view: View, visit: &mut dyn FnMut(usize)) -> Result<(), Inconsistency> {
        let caches = &self.zones.caches;
        let visit = &mut |_, _, items: &[Item]| items.iter().for_each(|it| visit(it.addr().get()));
        caches.visit_cached(Some(view.slot), view.depot, visit)?;
        (view.record).map_or(Ok(()), |record| {
            caches.visit_cached(None, record.stock.depot(), visit)
        })
    }

    /// Checks that each of those items has left the keg, which is in `arena`, and is there only once.
    fn check_idle_items(&self, view: View, arena: &Arena) -> Result<(), Inconsistency> {
        // With nowhere to list them all, it compares a handful at a time with all the others.
        for first in (0..).step_by(HANDFUL) {
            let (mut batch, mut seen, mut twice) = ([0; HANDFUL], 0_usize, 0);
            self.for_each_idle(view, &mut |at| {
                if let Some(nth) = seen.checked_sub(first) {
                    if batch.contains(&at) {
                        twice = at;
                    }
                    batch.get_mut(nth).into_iter().for_each(|place| *place = at);
                }
                seen += 1;
            })?;
            ensure(twice == 0, "an item is cached twice", twice)?;
            for &at in batch.iter().take(seen.saturating_sub(first)) {
                let is_lent = view.shape.size == 0 || arena.lock::<P>().is_lent(at, view.shape);
                ensure(
                    is_lent,
                    "a cached item is not one that its keg has lent",
                    at,
                )?;
            }
            if seen <= first + HANDFUL {
                break;
            }
        }
        Ok(())
    }

    /// Checks one zone, and adds the slabs that it has in the heap's arena to `tally`.
    fn check_zone(&self, view: View, tally: &mut Tally) -> Result<(), Inconsistency> {
        let own = view.record.and_then(|record| record.own_memory());
        let arena = own.map_or(self.arena(), |(arena, _)| arena);
        let (slabs, vacant) = (view.keg.slabs.get(), view.keg.vacant.get());
        if own.is_none() {
            (tally.slabs, tally.vacant) = (tally.slabs + slabs, tally.vacant + vacant);
        } else if view.record.is_some_and(|record| record.primary.is_none()) {
            ensure(
                arena.check::<P>()? == Tally { slabs, vacant },
                "the count of slabs is wrong",
                0,
            )?;
        }
        view.keg.check(&mut arena.lock::<P>(), view.shape)?;
        self.check_idle_items(view, arena)?;
        let cached = self.zones.caches.census(view.slot, None).items + view.depot.len.get();
        let is_counted = cached <= view.items() && view.keg.lent.get() <= arena.total.get();
        ensure(
            is_counted,
            "more items have come back than were handed out",
            0,
        )
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Checks that regions, free ranges, slabs, buckets and zones agree with each other, in any
    /// build. It allocates nothing, follows a link only once the address map vouches for it, and
    /// masks interrupts only for a batch of work at a time.
    ///
    /// Call it while nobody is using the heap. It is sound at any time, but a request under way
    /// can look like an error.
    ///
    /// ```
    /// let heap = umalloc::Heap::new();
    /// heap.add_memory(vec![0; 100 << 10].leak()).unwrap();
    /// assert_eq!(heap.check(), Ok(()));
    /// ```
    ///
    /// # Errors
    ///
    /// Says what is wrong, in which zone and where.
    pub fn check(&self) -> Result<(), Inconsistency> {
        let (core, mut counted) = (self.core(), Tally::default());
        let found = core.arena().check::<P>()?;
        core.zones.caches.visit_tables(&mut |_, _, _| {})?;
        core.for_each_zone(|view| {
            core.check_zone(view, &mut counted)
                .map_err(|it| it.in_zone(view.name()))
        })?;
        ensure(found == counted, "the count of slabs is wrong", 0)?;
        if debug::ON {
            core.ledger.check::<P>()
        } else {
            Ok(())
        }
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// Checks that regions, blocks and free ranges agree with each other, as [`HeapOn::check`] does.
    ///
    /// # Errors
    ///
    /// Says what is wrong, and where.
    pub fn check(&self) -> Result<(), Inconsistency> {
        self.arena().check::<P>().map(drop)
    }
}
