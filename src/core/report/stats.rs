//! The figures of zones, one by one and as a table.

use core::fmt;

use crate::core::zone::{Record, ZoneConfig};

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
    /// Free items that are reserved, preallocated or never freed. Without hooks, those in slabs too.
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
    pub(crate) fn unused(config: &ZoneConfig, kind: ZoneKind) -> Self {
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

impl ZoneKind {
    /// That of the named zone with `record`.
    pub(super) fn of(record: &Record) -> Self {
        match record.primary {
            Some(_) => Self::Secondary,
            None if record.has_keg() => Self::Primary,
            None => Self::Cache,
        }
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

/// A table of the zones that its function gives, one to a line. Size classes that hold no memory and
/// have no counts to show are left out.
pub(crate) struct ZoneTable<F>(pub(crate) F);

impl<F: Fn() -> I, I: Iterator<Item = ZoneStats>> fmt::Display for ZoneTable<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<16}", "ITEM")?;
        COLUMNS
            .iter()
            .try_for_each(|&(title, width, _)| write!(f, " {title:>width$}"))?;
        writeln!(f)?;
        for zone in self.0() {
            write_row(f, &zone)?;
        }
        Ok(())
    }
}

/// A column: its title, its width, and its figure.
type Column = (&'static str, usize, fn(&ZoneStats) -> Option<usize>);

/// The columns after the name.
static COLUMNS: [Column; 10] = [
    ("SIZE", 6, |zone| Some(zone.size)),
    ("LIMIT", 7, |zone| zone.limit),
    ("USED", 8, |zone| Some(zone.used)),
    ("CACHED", 7, |zone| Some(zone.cached)),
    ("FREE", 7, |zone| Some(zone.free)),
    ("SLABS", 6, |zone| Some(zone.slabs)),
    ("BYTES", 10, |zone| Some(zone.bytes)),
    ("FAIL", 5, |zone| Some(zone.failures)),
    ("TRIPS", 8, |zone| Some(zone.depot_trips)),
    ("REQ", 10, |zone| zone.requests),
];

/// Writes the line of `zone`, if it has one.
#[inline(never)]
fn write_row(f: &mut fmt::Formatter<'_>, zone: &ZoneStats) -> fmt::Result {
    if zone.kind != ZoneKind::SizeClass {
        write!(f, "{:<16}", zone.name)?;
    } else if zone.bytes == 0 && zone.failures == 0 && zone.requests.unwrap_or(0) == 0 {
        return Ok(());
    } else {
        write!(f, "{}-{:<11}", zone.name, zone.size)?;
    }
    for (_, width, figure) in &COLUMNS {
        write!(f, " {:>width$}", OrDash(figure(zone)))?;
    }
    writeln!(f)
}
