//! From an address to the slab or block that it belongs to.

use core::ptr::NonNull;

use super::map::{Map, Mark};
use super::region::{Area, Region};
use super::{Extents, PAGE, QUANTUM};
use crate::platform::{Fault, FaultKind, Platform};

/// What holds a live item.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    /// A slab.
    Slab {
        /// The slab's first byte, with its region's provenance.
        start: NonNull<u8>,
        /// The tag of the slab's keg.
        tag: u8,
    },
    /// A block of its own, of this many bytes.
    Block(usize),
}

/// The size of the block that starts at `address`, outside any slab.
pub(super) fn block_size(map: &Map, address: usize) -> Result<usize, FaultKind> {
    if map.entry(address).as_slab().is_some() {
        return Err(FaultKind::WrongSize);
    }
    match map.mark(address) {
        _ if !address.is_multiple_of(QUANTUM) => Err(FaultKind::InteriorPointer),
        Mark::Inside => Err(FaultKind::InteriorPointer),
        Mark::FreeEdge => Err(FaultKind::DoubleFree),
        Mark::Block => Ok(map.block_len(address)),
        Mark::ShortBlock => Ok(map.block_len(address).saturating_sub(QUANTUM / 2)),
    }
}

/// What holds the item at `address`, which `area` describes.
#[inline]
fn owner_in(area: &Area, address: usize) -> Result<Owner, FaultKind> {
    match area.map.entry(address).as_slab() {
        Some((tag, index)) => Ok(Owner::Slab {
            start: area.region().pointer((address / PAGE - index) * PAGE),
            tag,
        }),
        None => block_size(&area.map, address).map(Owner::Block),
    }
}

/// Finds slabs in one region, for a batch of items that mostly lie in the same.
#[derive(Clone, Copy)]
pub(crate) struct SlabFinder<'a> {
    /// A copy of the region's first map.
    map: Map,
    /// The region.
    region: &'a Region,
}

impl SlabFinder<'_> {
    /// The first byte of the slab with `tag` that holds `address`, if this region has one.
    #[inline(always)]
    pub(crate) fn find(&self, address: usize, tag: u8) -> Option<NonNull<u8>> {
        let index = self.map.entry(address).page_in_slab_of(tag)?;
        Some(self.region.pointer((address / PAGE - index) * PAGE))
    }
}

impl Extents {
    /// A finder for the region of `address`, if that can be found without the lock.
    ///
    /// # Safety
    ///
    /// The region that holds `address`, if any, stays until the result is dropped.
    pub(crate) unsafe fn slab_finder(&self, address: usize) -> Option<SlabFinder<'_>> {
        // SAFETY: by the caller's promise; a finder uses only the map and the region's pointer.
        unsafe { self.hinted_area(address) }.map(|area| SlabFinder {
            map: area.map,
            region: area.region(),
        })
    }

    /// The area that describes `address`, if it can be found without the lock.
    ///
    /// # Safety
    ///
    /// The region that holds `address`, if any, stays until the result is dropped. Only the
    /// area's map and its region's pointer are used.
    #[inline]
    unsafe fn hinted_area(&self, address: usize) -> Option<&Area> {
        // SAFETY: a hint names only a region that holds the address.
        self.hints
            .find(address)
            .map(|region| unsafe { &region.as_ref().area })
    }

    /// The tag of the slab that holds the item at `address`, if that is known at a glance.
    ///
    /// # Safety
    ///
    /// The item is live.
    #[inline(always)]
    pub(crate) unsafe fn slab_tag(&self, address: usize) -> Option<u8> {
        // SAFETY: a hint names only a region whose first area describes the address, and the item
        // keeps that region.
        let entry =
            unsafe { (self.hints.guess(address)?.as_ref().area.map).entry_of_live(address) };
        Some(entry.as_slab()?.0)
    }

    /// What holds the item at `address`. It takes no lock, but for extended memory and for the
    /// smallest of very many regions.
    ///
    /// # Safety
    ///
    /// `address` is not in a wholly free chunk, which could go back to its source meanwhile.
    #[inline]
    pub(crate) unsafe fn owner<P: Platform>(&self, address: usize) -> Result<Owner, Fault> {
        // SAFETY: by the caller's promise.
        match unsafe { self.hinted_area(address) } {
            Some(area) => owner_in(area, address),
            None => self.owner_under_lock::<P>(address),
        }
        .map_err(|kind| Fault::new(kind, address))
    }

    /// [`Extents::owner`] by way of the directory.
    #[cold]
    pub(crate) fn owner_under_lock<P: Platform>(&self, address: usize) -> Result<Owner, FaultKind> {
        let ranges = self.lock::<P>();
        owner_in(
            ranges.area(address).ok_or(FaultKind::ForeignPointer)?,
            address,
        )
    }

    /// Whether the block of `size` bytes at `start` is worth trying to resize in place: it is in no
    /// slab, and if it must `grow`, free memory seems to follow it. This seldom takes the lock.
    ///
    /// # Safety
    ///
    /// The block is live.
    #[inline]
    pub(crate) unsafe fn may_resize<P: Platform>(
        &self,
        start: usize,
        size: usize,
        grow: bool,
    ) -> bool {
        // SAFETY: a live block keeps its region.
        let Some(Area { map, .. }) = (unsafe { self.hinted_area(start) }) else {
            return matches!(self.owner_under_lock::<P>(start), Ok(Owner::Block(_)));
        };
        let end = start + super::padded(size);
        map.entry(start).as_slab().is_none()
            && (!grow || !map.covers(end) || map.mark(end) == Mark::FreeEdge)
    }

    /// The bytes of blocks in the largest region. It takes the lock once for each.
    #[cfg(feature = "capi")]
    pub(crate) fn largest_region<P: Platform>(&self) -> usize {
        let at_or_below = |address| {
            let ranges = self.lock::<P>();
            let region = ranges.directory.at_or_below(address)?.region();
            Some((region.area.start, region.limit.get() - region.first))
        };
        let regions = core::iter::successors(at_or_below(usize::MAX), |&(start, _)| {
            at_or_below(start - 1)
        });
        regions.map(|(_, len)| len).max().unwrap_or(0)
    }

    /// Whether `address` is among the blocks of some region, in use or not.
    pub(crate) fn contains<P: Platform>(&self, address: usize) -> bool {
        self.lock::<P>().area(address).is_some()
    }
}
