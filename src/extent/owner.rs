//! From an address to the slab or block that it belongs to.

use core::ptr::NonNull;

use super::map::{Entry, Map, Mark};
use super::{Extents, Hinting, PAGE, QUANTUM};
use crate::platform::{FaultKind, Platform};

/// What holds a live item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// A slab.
    Slab {
        /// The slab's first byte.
        start: NonNull<u8>,
        /// The tag of the slab's keg.
        tag: u8,
    },
    /// A block of its own, of this many bytes.
    Block(usize),
}

/// The start and the tag of the slab that the page of `address` is in, if its `entry` names one.
#[inline(always)]
fn slab_in(entry: Entry, address: usize) -> Option<(NonNull<u8>, u8)> {
    let (tag, index) = entry.as_slab()?;
    // SAFETY: the slab starts in a region, and none includes address 0.
    Some((
        unsafe { super::pointer((address / PAGE - index) * PAGE) },
        tag,
    ))
}

/// What holds the item at `address`, which `map` describes.
fn owner_in(map: &Map, address: usize) -> Result<Owner, FaultKind> {
    let entry = map.entry(address);
    if let Some((start, tag)) = slab_in(entry, address) {
        return Ok(Owner::Slab { start, tag });
    }
    let padding = match map.mark(address) {
        _ if !address.is_multiple_of(QUANTUM) => return Err(FaultKind::InteriorPointer),
        Mark::Inside => return Err(FaultKind::InteriorPointer),
        Mark::FreeEdge => return Err(FaultKind::DoubleFree),
        Mark::Block => 0,
        Mark::ShortBlock => QUANTUM / 2,
    };
    let len = map.block_len(address, entry);
    if entry == Entry::kept(len) {
        return Err(FaultKind::DoubleFree);
    }
    Ok(Owner::Block(len - padding))
}

impl Extents {
    /// The map that describes `address`, if it can be found without the lock.
    ///
    /// # Safety
    ///
    /// The region that holds `address`, if any, stays until the result is dropped.
    #[inline]
    unsafe fn hinted_map(&self, address: usize) -> Option<&Map> {
        // SAFETY: a hint names only a region that holds the address, which the caller keeps.
        Some(unsafe { &self.hints.find(address)?.as_ref().area.map })
    }

    /// The tag of the slab that holds the item at `address`, for the fast path of a free without a
    /// size. It is `None` if the item is in no slab, the tag is 128 or more, or the guessed hint is
    /// not its region's.
    ///
    /// # Safety
    ///
    /// The item is live.
    #[inline(always)]
    pub(crate) unsafe fn slab_tag(&self, address: usize) -> Option<usize> {
        // SAFETY: a hint gives only entries that describe the address, and the live item keeps
        // their region.
        unsafe { self.hints.guess_entries(address)?.first() }.low_tag()
    }

    /// The start and the tag of the slab with the page of `address`, if there is one.
    ///
    /// # Safety
    ///
    /// As for [`Extents::owner`].
    #[inline]
    pub(crate) unsafe fn slab_of<P: Platform>(&self, address: usize) -> Option<(NonNull<u8>, u8)> {
        // SAFETY: the caller promises that the region of `address` is not wholly free, so it stays.
        match unsafe { self.hinted_map(address) } {
            Some(map) => slab_in(map.entry(address), address),
            None => match self.owner_under_lock::<P>(address) {
                Ok(Owner::Slab { start, tag }) => Some((start, tag)),
                _ => None,
            },
        }
    }

    /// What holds the item at `address`. It takes the lock only for memory without a hint: what
    /// `extend` added, and the smallest of very many regions.
    ///
    /// # Safety
    ///
    /// `address` is not in a wholly free region, which could go away meanwhile.
    pub(crate) unsafe fn owner<P: Platform>(&self, address: usize) -> Result<Owner, FaultKind> {
        // SAFETY: the caller promises that the region of `address` is not wholly free, so it stays.
        match unsafe { self.hinted_map(address) } {
            Some(map) => owner_in(map, address),
            None => self.owner_under_lock::<P>(address),
        }
    }

    /// Whether the block of `size` bytes at `start` is worth trying to resize in place: it seems to
    /// be in no slab, and if it must `grow`, free memory seems to follow it. This takes no lock.
    ///
    /// # Safety
    ///
    /// The block is live.
    #[inline]
    pub(crate) unsafe fn may_resize(&self, start: usize, size: usize, grow: bool) -> bool {
        let end = start + super::padded(size);
        // SAFETY: a live block keeps its region.
        unsafe { self.hinted_map(start) }.is_none_or(|map| {
            map.entry(start).as_slab().is_none()
                && (!grow || !map.covers(end) || map.mark(end) == Mark::FreeEdge)
        })
    }
}

impl<H: Hinting> Extents<H> {
    /// [`Extents::owner`] by way of the directory, for any address.
    #[cold]
    pub(crate) fn owner_under_lock<P: Platform>(&self, address: usize) -> Result<Owner, FaultKind> {
        let ranges = self.lock::<P>();
        let region = ranges.region(address).ok_or(FaultKind::ForeignPointer)?;
        owner_in(
            region.map(address).ok_or(FaultKind::InteriorPointer)?,
            address,
        )
    }

    /// The bytes of blocks in the largest region. It takes the lock once for each.
    pub(crate) fn largest_region<P: Platform>(&self) -> usize {
        let at_or_below = |address| {
            let ranges = self.lock::<P>();
            let region = ranges.region_at_or_below(address)?;
            Some((region.area.start, region.limit.get() - region.first))
        };
        let regions = core::iter::successors(at_or_below(usize::MAX), |&(start, _)| {
            at_or_below(start - 1)
        });
        regions.map(|(_, len)| len).max().unwrap_or(0)
    }

    /// Whether `address` is among the blocks of some region, in use or not.
    pub(crate) fn contains<P: Platform>(&self, address: usize) -> bool {
        self.lock::<P>().region(address).is_some()
    }
}
