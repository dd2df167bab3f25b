//! What a heap says about itself. Nothing here allocates.

mod canvas;
mod check;
mod diagnose;
mod diagnosis;
mod picture;
mod picture_text;
mod stats;

use core::fmt;

pub use canvas::PictureCell;
pub(crate) use canvas::{Canvas, Part};
pub use diagnosis::{Cause, Diagnosis, ZoneShare};
pub use picture::Picture;
pub(crate) use picture::Subject;
pub(crate) use picture_text::Bytes;
pub use stats::{ZoneKind, ZoneStats};

use super::arena::{Arena, Keg, Shape};
use super::bucket::Depot;
use super::heap::{BareHeap, Core, HeapOn};
use super::zone::{NamedZone, Record, ZoneConfig};
use crate::core::debug;
use crate::core::size_class::{MAX_SIZE, SizeClass};
use crate::core::source::Source;
use crate::platform::sync::{AtomicUsize, Ordering};
use crate::platform::{Fault, Platform};
use stats::ZoneTable;

/// Where a heap's bytes are. The figures are exact while nobody is using the heap, and then
/// `used`, `cached`, `free` and `metadata` add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Totals {
    /// All regions and borrowed chunks.
    pub total: usize,
    /// Live blocks and items, at their usable size.
    pub used: usize,
    /// Free items in buckets, depots, slabs and reserves.
    pub cached: usize,
    /// Free ranges.
    pub free: usize,
    /// The rest: address maps, slab headers and padding, buckets, zones' records.
    pub metadata: usize,
    /// The largest block, aligned to 16 or less, that can be had from a free range.
    pub largest_free: usize,
}

impl Totals {
    /// Those of a heap on `arena` with these figures, where `largest_free` is the longest range.
    fn new<P: Platform>(arena: &Arena, used: usize, cached: usize) -> Self {
        let (total, free) = (arena.total.get(), arena.free.get());
        Self {
            total,
            used,
            cached,
            free,
            // While other CPUs use the heap, the figures are from different moments.
            metadata: total
                .saturating_sub(free)
                .saturating_sub(used)
                .saturating_sub(cached),
            largest_free: arena.longest::<P>(None).unwrap_or(0),
        }
    }
}

/// A size class or a named zone, as reports see it.
#[derive(Clone, Copy)]
struct View<'a> {
    /// Its record, if it is named.
    record: Option<&'a Record>,
    /// The index of its bucket in every CPU's table.
    slot: usize,
    /// Its depot.
    depot: &'a Depot,
    /// Its own keg, which may be empty.
    keg: &'a Keg,
    /// What the items of the keg that it uses are. Their size is 0 for a cache zone.
    shape: Shape,
    /// Its failed requests.
    failures: &'a AtomicUsize,
}

impl<'a> View<'a> {
    /// That of a named zone.
    fn of(record: &'a Record) -> Self {
        Self {
            record: Some(record),
            slot: record.slot(),
            depot: &record.depot,
            keg: &record.keg,
            shape: record.shape(),
            failures: &record.failures,
        }
    }

    /// Its name.
    fn name(&self) -> &'static str {
        self.record.map_or(Fault::HEAP, |record| record.config.name)
    }

    /// The items that it has imported: those in use, and those cached.
    fn items(&self) -> usize {
        self.record
            .map_or(&self.keg.lent, |record| &record.items)
            .get()
    }

    /// The items in its own keg's stock.
    fn stocked(&self) -> usize {
        self.record.map_or(0, |record| record.stock.len())
    }

    /// Those, and the vacant places in its own keg's slabs.
    fn free(&self) -> usize {
        self.stocked() + self.keg.vacant.get()
    }

    /// The bytes in its own keg.
    fn bytes(&self) -> usize {
        if self.shape.size == 0 {
            0
        } else {
            self.keg.bytes(self.shape)
        }
    }

    /// The bytes of the heap's own memory that each item takes.
    fn heap_bytes_each(&self) -> usize {
        if self
            .record
            .is_some_and(|record| record.own_memory().is_some())
        {
            0
        } else {
            self.shape.size
        }
    }
}

impl<P: Platform, S: Source> Core<P, S> {
    /// How reports see `class`.
    fn view(&self, class: SizeClass) -> View<'_> {
        View {
            record: None,
            slot: class.index(),
            depot: &self.zones.caches.depots[class.index()],
            keg: self.zones.keg(class),
            shape: Shape::of(class),
            failures: &self.zones.classes[class.index()].failures,
        }
    }

    /// Shows `visit` every size class and named zone, with no lock held, until it fails.
    fn for_each_zone<E>(&self, mut visit: impl FnMut(View) -> Result<(), E>) -> Result<(), E> {
        let (mut classes, mut named) = (SizeClass::all(), self.zones.named_zones());
        // One loop, so that `visit` is compiled once.
        while let Some(view) = (classes.next().map(|it| self.view(it)))
            .or_else(|| Some(View::of(named.advance()?.record)))
        {
            visit(view)?;
        }
        Ok(())
    }

    /// The figures of the zone of `view`.
    #[inline(never)]
    fn stats(&self, view: View) -> ZoneStats {
        let mut stats = match view.record {
            None => ZoneStats::unused(
                &ZoneConfig::new(Fault::HEAP, view.shape.size),
                ZoneKind::SizeClass,
            ),
            Some(record) => ZoneStats::unused(
                &record.config.limit(record.limit.get()),
                ZoneKind::of(record),
            ),
        };
        let census = self.zones.caches.census(view.slot, None);
        stats.cached = census.items + view.depot.len.get();
        // Other CPUs may have moved items between the two looks.
        stats.used = view.items().saturating_sub(stats.cached);
        // Where hooks build the items, a vacant place is not one yet.
        let has_hooks = view.record.is_some_and(|record| record.has_hooks);
        stats.free = if has_hooks {
            view.stocked()
        } else {
            view.free()
        };
        (stats.slabs, stats.bytes) = (view.keg.slabs.get(), view.bytes());
        stats.depot_trips = view.depot.trips.get();
        // Relaxed: a statistic.
        stats.failures = view.failures.load(Ordering::Relaxed);
        let missed = view.depot.requests();
        stats.requests = stats.requests.map(|_| missed.wrapping_add(census.hits));
        if debug::ON {
            let zone = view.record.map(|record| self.zones.named(record));
            let held = self.quarantined(zone.as_ref(), stats.size);
            (stats.used, stats.cached) = (stats.used.saturating_sub(held), stats.cached + held);
        }
        stats
    }

    /// The figures of `zone`.
    pub(crate) fn stats_of(&self, zone: &NamedZone<P>) -> ZoneStats {
        self.settle_deferred();
        self.stats(View::of(zone.record))
    }
}

impl<P: Platform, S: Source, const CPUS: usize> HeapOn<P, S, CPUS> {
    /// Where the heap's bytes are.
    pub fn totals(&self) -> Totals {
        let (core, arena) = (self.core(), self.claimed());
        let (mut used, mut cached) = (core.zones.large.get(), 0_usize);
        let Ok(()) = core.for_each_zone::<core::convert::Infallible>(|view| {
            let (zone, each) = (core.stats(view), view.heap_bytes_each());
            // The sums saturate: while other CPUs use the heap, the figures may be far off.
            used = used.saturating_add(zone.used.saturating_mul(each));
            cached = cached.saturating_add((zone.cached + view.free()).saturating_mul(each));
            Ok(())
        });
        if debug::ON {
            let held = core.quarantined_large();
            (used, cached) = (used.saturating_sub(held), cached.saturating_add(held));
        }
        let mut totals = Totals::new::<P>(arena, used, cached);
        if totals.largest_free <= MAX_SIZE {
            let class = SizeClass::all().rfind(|class| class.size() <= totals.largest_free);
            totals.largest_free = class.map_or(0, SizeClass::size);
        }
        totals.largest_free = totals.largest_free.saturating_sub(debug::FRAME_OVERHEAD);
        totals
    }

    /// The figures of every size class, from the smallest, and then of every named zone that has
    /// been used. No lock is held between two, so the caller may allocate.
    pub fn zones(&self) -> impl Iterator<Item = ZoneStats> {
        let (core, mut named) = (self.core(), self.core().zones.named_zones());
        let classes = SizeClass::all().map(|class| core.stats(core.view(class)));
        classes.chain(core::iter::from_fn(move || {
            Some(core.stats_of(&named.advance()?))
        }))
    }

    /// Those figures as a table like that of `vmstat -z`, without the unused size classes.
    pub fn zone_table(&self) -> impl fmt::Display {
        ZoneTable(|| self.zones())
    }
}

impl<P: Platform, S: Source> BareHeap<P, S> {
    /// Where the heap's bytes are. None are cached.
    pub fn totals(&self) -> Totals {
        Totals::new::<P>(self.claimed(), self.used.get(), 0)
    }
}
