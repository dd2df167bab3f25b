//! The figures of zones, one by one and as a table.

use core::fmt;

use super::ZoneConfig;
use super::flow::Flow;
use super::view::HeapView;
use crate::platform::Platform;
use crate::size_class::SizeClass;

/// What a zone's items are, and where they come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ZoneKind {
    /// One of the heap's size classes.
    SizeClass,
    /// A named zone with its own keg.
    Primary,
    /// A named zone on another's keg. Only the primary reports the keg's figures.
    Secondary,
    /// A named zone over its owner's store.
    Cache,
}

/// The figures of a zone or size class. They are exact while nobody is using it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ZoneStats {
    /// The zone's name; `"heap"` for a size class.
    pub name: &'static str,
    /// What kind of zone it is.
    pub kind: ZoneKind,
    /// Bytes in an item.
    pub size: usize,
    /// The maximum of items.
    pub limit: Option<usize>,
    /// Items in use.
    pub used: usize,
    /// Free items in CPUs' buckets and in the depot.
    pub cached: usize,
    /// Free items in slabs, the reserve among them.
    pub free: usize,
    /// Slabs in the keg.
    pub slabs: usize,
    /// Bytes in the keg: its slabs, and items that are blocks of their own.
    pub bytes: usize,
    /// Requests that failed, wrapping.
    pub failures: usize,
    /// Times that a CPU's bucket went to the depot, wrapping.
    pub depot_trips: usize,
    /// Requests, wrapping, with the `count-requests` feature.
    pub requests: Option<usize>,
}

impl ZoneStats {
    /// The figures of a zone that has never been used.
    pub(super) fn unused(config: &ZoneConfig, kind: ZoneKind) -> Self {
        Self {
            name: config.name,
            kind,
            size: config.size,
            limit: Some(config.max_items).filter(|&limit| limit != usize::MAX),
            used: 0,
            cached: 0,
            free: 0,
            slabs: 0,
            bytes: 0,
            failures: 0,
            depot_trips: 0,
            requests: cfg!(feature = "count-requests").then_some(0),
        }
    }
}

impl<P: Platform> Flow<'_, P> {
    /// The figures.
    pub(super) fn stats(&self) -> ZoneStats {
        let (config, kind) = match self.record {
            None => (
                ZoneConfig::new(self.name, self.line.weight),
                ZoneKind::SizeClass,
            ),
            Some(record) => (
                record.config.limit(record.limits.max_items()),
                match record.primary {
                    Some(_) => ZoneKind::Secondary,
                    None if self.keg().is_some() => ZoneKind::Primary,
                    None => ZoneKind::Cache,
                },
            ),
        };
        let keg = self
            .keg()
            .filter(|_| kind != ZoneKind::Secondary)
            .map(|keg| keg.stats())
            .unwrap_or_default();
        let (in_buckets, hits) = self.view.caches().census(&self.line);
        let depot = self.line.depot.with_stats::<P, _>(|stats| *stats);
        let quarantined = if super::debug::ON {
            self.in_quarantine()
        } else {
            0
        };
        let cached = depot.cached + in_buckets + quarantined;
        ZoneStats {
            used: depot.items.saturating_sub(cached),
            cached,
            free: keg.free,
            slabs: keg.slabs as usize,
            bytes: keg.bytes,
            failures: depot.failures,
            depot_trips: depot.trips,
            requests: cfg!(feature = "count-requests").then(|| depot.requests.wrapping_add(hits)),
            ..ZoneStats::unused(&config, kind)
        }
    }

    /// The bytes of the heap's own memory that each item takes.
    fn heap_bytes_each(&self) -> usize {
        let in_heap = self
            .keg()
            .filter(|keg| core::ptr::eq(keg.memory.extents, &self.view.shared.extents));
        in_heap.map_or(0, |keg| keg.spec.size)
    }
}

impl<'a, P: Platform> HeapView<'a, P> {
    /// The figures of every size class and then of every named zone, each with the bytes of the
    /// heap that one item takes. No lock is held between two.
    pub(crate) fn stats(self) -> impl Iterator<Item = (ZoneStats, usize)> + 'a {
        let row = |zone: Flow<P>| (zone.stats(), zone.heap_bytes_each());
        let mut named = self.named_zones();
        let classes = SizeClass::all().map(move |class| row(self.class_as(class)));
        classes.chain(core::iter::from_fn(move || {
            Some(row(self.named(named.advance()?)))
        }))
    }
}

/// A figure, or a dash where there is none.
struct OrDash(Option<usize>);

impl fmt::Display for OrDash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(figure) => figure.fmt(f),
            None => f.pad("-"),
        }
    }
}

/// Every named zone, and every size class that holds memory or has counts to show, one to a line.
pub(crate) struct ZoneTable<'a, P>(pub(crate) HeapView<'a, P>);

impl<P: Platform> fmt::Display for ZoneTable<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// The columns after the name, with their widths.
        const COLUMNS: [(&str, usize); 10] = [
            ("SIZE", 6),
            ("LIMIT", 7),
            ("USED", 8),
            ("CACHED", 7),
            ("FREE", 7),
            ("SLABS", 6),
            ("BYTES", 10),
            ("FAIL", 5),
            ("TRIPS", 8),
            ("REQ", 10),
        ];
        write!(f, "{:<16}", "ITEM")?;
        COLUMNS
            .iter()
            .try_for_each(|&(title, width)| write!(f, " {title:>width$}"))?;
        writeln!(f)?;
        for (zone, _) in self.0.stats() {
            let counts = [
                zone.used,
                zone.cached,
                zone.free,
                zone.slabs,
                zone.bytes,
                zone.failures,
                zone.depot_trips,
            ];
            if zone.kind != ZoneKind::SizeClass {
                write!(f, "{:<16}", zone.name)?;
            } else if zone.bytes == 0 && zone.failures == 0 && zone.requests.unwrap_or(0) == 0 {
                continue;
            } else {
                write!(f, "{}-{:<11}", zone.name, zone.size)?;
            }
            let figures = [Some(zone.size), zone.limit]
                .into_iter()
                .chain(counts.map(Some))
                .chain([zone.requests]);
            for (figure, (_, width)) in figures.zip(COLUMNS) {
                write!(f, " {:>width$}", OrDash(figure))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
