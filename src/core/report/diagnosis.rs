//! [`Diagnosis`]: why a request fails, as a cause, as figures and in words.

use core::alloc::Layout;
use core::fmt;

use crate::core::source::SourceError;

/// How many of the largest zones a diagnosis names.
const ZONES: usize = 4;

/// Why a request fails. Where several apply, the first in this order is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Nothing: a free range or a free item would serve it now. Memory has been freed since it
    /// failed, the failure was injected, or the request had
    /// [`NO_RECLAIM`](crate::AllocFlags::NO_RECLAIM) and so did not look everywhere.
    Available,
    /// Caches that no request on this CPU can empty hold such a block, or the bytes that are
    /// lacking. They are those of other pinned CPUs, or one in the middle of a hit.
    OutOfReach,
    /// The source refused when it was last asked, or no chunk could hold the request.
    /// [`Diagnosis::refusal`] says which.
    SourceRefused,
    /// The source has not refused, or caches within reach hold the bytes that are lacking, or as
    /// many as it needs. The request had [`NO_RECLAIM`](crate::AllocFlags::NO_RECLAIM), or the
    /// caches are those of [`UNMANAGED`](crate::ZoneFlags::UNMANAGED) zones.
    NotReclaimed,
    /// Fewer bytes are free than it needs.
    OutOfMemory,
    /// Enough bytes are free, but the free ranges stayed locked, so no more can be said.
    Locked,
    /// Enough bytes are free, but no free range is long enough.
    Fragmented,
    /// A free range is long enough, but not from an address with that alignment.
    Alignment,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Available => "the memory is there now",
            Self::OutOfReach => "the memory is in another CPU's cache, out of reach",
            Self::SourceRefused => "the source refused",
            Self::NotReclaimed => "the memory has not been reclaimed or borrowed",
            Self::OutOfMemory => "too little memory is free",
            Self::Locked => "the free ranges are locked",
            Self::Fragmented => "no free range is long enough",
            Self::Alignment => "no free range holds it at that alignment",
        })
    }
}

/// A zone or size class, and how much of the heap it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ZoneShare {
    /// The zone's name; `"heap"` for a size class.
    pub name: &'static str,
    /// Bytes in an item.
    pub size: usize,
    /// Bytes in its slabs, and in items that are blocks of their own.
    pub bytes: usize,
}

/// Why a block cannot be had, from [`HeapOn::diagnose`](crate::HeapOn::diagnose). It displays as a
/// few lines for a console.
///
/// The figures are bytes. They are exact while nobody is using the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What was asked for.
    pub layout: Layout,
    /// Why it cannot be had.
    pub cause: Cause,
    /// The free range that it needs: its size, rounded up as the heap does.
    pub needed: usize,
    /// All regions and borrowed chunks.
    pub total: usize,
    /// Free ranges.
    pub free: usize,
    /// The longest of those, unless they stayed locked.
    pub longest_free: Option<usize>,
    /// Free items in slabs, in depots, and in the caches that this CPU can empty.
    pub cached: usize,
    /// Free items in the caches that it cannot.
    pub out_of_reach: usize,
    /// Live blocks that belong to no zone or size class.
    pub in_large_blocks: usize,
    /// How the source refused, if that was its latest answer.
    pub refusal: Option<SourceError>,
    /// Every lock could be had. Otherwise what one of them guards is missing from the figures.
    pub complete: bool,
    /// The largest zones, by falling bytes.
    zones: [Option<ZoneShare>; ZONES],
}

/// What the cause depends on, besides the figures.
pub(super) struct Spare {
    /// A free range or a free item within reach would serve the request.
    pub(super) fits: bool,
    /// An item out of reach would.
    pub(super) item_out_of_reach: bool,
    /// The bytes of items in depots and caches within reach.
    pub(super) flushable: usize,
    /// The heap has a source.
    pub(super) lends: bool,
}

impl Diagnosis {
    /// One without figures, for a block of `layout` that takes `needed` bytes. The cause is left for
    /// [`Diagnosis::conclude`].
    pub(super) fn new(layout: Layout, needed: usize) -> Self {
        Self {
            layout,
            cause: Cause::Locked,
            needed,
            total: 0,
            free: 0,
            longest_free: None,
            cached: 0,
            out_of_reach: 0,
            in_large_blocks: 0,
            refusal: None,
            complete: false,
            zones: [None; ZONES],
        }
    }

    /// Keeps `zone`, if it is among the largest so far.
    pub(super) fn rank(&mut self, zone: ZoneShare) {
        let bytes = |zone: Option<ZoneShare>| zone.map_or(0, |zone| zone.bytes);
        let mut carried = Some(zone);
        for place in &mut self.zones {
            if bytes(carried) > bytes(*place) {
                core::mem::swap(place, &mut carried);
            }
        }
    }

    /// Names the cause, once all figures are in. They are `complete` if every lock could be had.
    pub(super) fn conclude(&mut self, spare: &Spare, complete: bool) {
        let lacking = self.needed.saturating_sub(self.free);
        let lacking_after_flush = lacking.saturating_sub(spare.flushable);
        let covers = |bytes: usize, lack: usize| (1..=bytes).contains(&lack);
        // Where the free bytes are enough but none of their ranges is, a cached block may be.
        let flush_may_help = covers(spare.flushable, lacking) || spare.flushable >= self.needed;
        self.complete = complete;
        self.cause = if spare.fits {
            Cause::Available
        } else if spare.item_out_of_reach || covers(self.out_of_reach, lacking_after_flush) {
            Cause::OutOfReach
        } else if self.refusal.is_some() {
            Cause::SourceRefused
        } else if spare.lends || flush_may_help {
            Cause::NotReclaimed
        } else if lacking > 0 {
            Cause::OutOfMemory
        } else {
            match self.longest_free {
                None => Cause::Locked,
                Some(longest) if longest < self.needed => Cause::Fragmented,
                Some(_) => Cause::Alignment,
            }
        };
    }

    /// Up to four zones and size classes that have most of the heap, from the largest.
    pub fn largest_zones(&self) -> impl Iterator<Item = &ZoneShare> {
        self.zones.iter().flatten()
    }
}

/// Writes one line of figures: `bytes`, and `what` they are.
#[inline(never)]
fn line(f: &mut fmt::Formatter<'_>, bytes: usize, what: &str) -> fmt::Result {
    write!(f, "\n{bytes:>12} {what}")
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, align) = (self.layout.size(), self.layout.align());
        write!(
            f,
            "umalloc: {size} bytes aligned to {align}: {}",
            self.cause
        )?;
        line(f, self.needed, "bytes needed")?;
        if let Some(longest) = self.longest_free {
            line(f, longest, "in the longest free range")?;
        }
        line(f, self.free, "free")?;
        line(f, self.total, "in the heap")?;
        for (bytes, what) in [
            (&self.cached, "cached"),
            (&self.out_of_reach, "cached out of reach"),
            (&self.in_large_blocks, "in blocks outside zones"),
        ] {
            if *bytes > 0 {
                line(f, *bytes, what)?;
            }
        }
        for zone in self.largest_zones() {
            line(f, zone.bytes, "in zone")?;
            write!(f, " {}, of {}-byte items", zone.name, zone.size)?;
        }
        if let Some(error) = self.refusal {
            write!(f, "\n  {error}")?;
        }
        if !self.complete {
            f.write_str("\n  a lock stayed held, so some figures are missing or too low")?;
        }
        Ok(())
    }
}

impl core::error::Error for Diagnosis {}
