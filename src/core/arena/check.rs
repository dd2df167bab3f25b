//! An arena's part of the consistency check. A link is followed only once the map vouches for it.

use core::ops::ControlFlow;

use super::ranges::{PREVIOUS, Ranges, SHORT, peek, range_to};
use super::slab::{Slab, inverse, slab_around};
use super::{Arena, Keg, Piece, Shape};
use crate::core::region::Region;
use crate::core::region::map::{EDGE, SLAB, SPAN, START};
use crate::core::size_class::{QUANTUM, bin_of};
use crate::platform::Platform;
use crate::platform::inconsistency::{Inconsistency, ensure};

/// What a walk has found, for comparing with the kegs' counts.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// Slabs.
    pub(crate) slabs: usize,
    /// Free items in them.
    pub(crate) vacant: usize,
}

impl Ranges {
    /// Whether the map has a block of `len` bytes at `at`. Of a long one it reads only the ends.
    pub(crate) fn is_block(&mut self, at: usize, len: usize) -> bool {
        // SAFETY: the map covers both ends.
        self.map_of(at, len).is_some_and(|map| unsafe {
            let inside = map.next_mark(at + QUANTUM, at + len.min(SPAN) - 1);
            let is_start = at.is_multiple_of(QUANTUM) && map.get(at) & START != 0;
            is_start && inside.is_none() && map.get(at + len) != 0 && map.slab_tag(at).is_none()
        })
    }

    /// Whether an item of `shape` that has left its keg starts at `at`.
    pub(crate) fn is_lent(&mut self, at: usize, shape: Shape) -> bool {
        match slab_around(self, at) {
            Some(slab) => slab.check_live(at, shape.owner).is_ok(),
            None => self.is_block(at, shape.size),
        }
    }

    /// Shows `visit` the start and the length of the header of the slab at `start`, and then of each
    /// of its free items.
    pub(crate) fn for_each_unused(
        &mut self,
        start: usize,
        visit: &mut dyn FnMut(usize, usize, bool),
    ) {
        if let Some(slab) = slab_around(self, start) {
            let (first, size) = (start + usize::from(slab.first), usize::from(slab.size));
            let items = (0..slab.capacity.into()).map(|nth: usize| first + nth * size);
            let end = (first + usize::from(slab.capacity) * size).min(start + SLAB);
            visit(start, first - start, false);
            visit(end, start + SLAB - end, false);
            (items.filter(|&at| slab.is_free(at))).for_each(|at| visit(at, size, true));
        }
    }

    /// Checks the free range of `len` bytes at `at`, in `region`.
    fn check_range(&self, region: &Region, at: usize, len: usize) -> Result<(), Inconsistency> {
        let fits = len >= QUANTUM && len.is_multiple_of(QUANTUM) && len <= region.top.get() - at;
        // SAFETY: the range starts at a mark. Its end is read only once the map shows one there,
        // and its neighbours in the bin only once `range_at` has found them.
        unsafe {
            let is_whole = fits
                && region.map().get(at + len) == START | EDGE
                && range_to(at + len).start == at;
            ensure(is_whole, "a free range's length is wrong", at)?;
            let (next, previous) = (peek(at), peek(at + PREVIOUS) & !SHORT);
            let is_peer =
                |other| (self.range_at(other)).is_some_and(|it| bin_of(it.len) == bin_of(len));
            let is_listed = match previous {
                0 => self.bins[bin_of(len)] == at,
                _ => is_peer(previous) && peek(previous) == at,
            };
            let leads_on = next == 0 || (is_peer(next) && peek(next + PREVIOUS) & !SHORT == at);
            ensure(is_listed && leads_on, "a free range's links are wrong", at)
        }
    }

    /// Checks the slab at `at`, and returns how many of its items are free.
    fn check_slab(&mut self, at: usize) -> Result<usize, Inconsistency> {
        // SAFETY: the map shows a slab there, and the lock is held. Any bytes are a valid header.
        let slab = unsafe { Slab::of(at) };
        let (first, size) = (usize::from(slab.first), usize::from(slab.size));
        let shaped = size > 0
            && SLAB.saturating_sub(first) / size == usize::from(slab.capacity)
            && slab.inverse == inverse(size);
        ensure(shaped, "a slab's header is wrong", at)?;
        let bits: u32 = slab.free.iter().map(|word| word.count_ones()).sum();
        let items = (0..slab.capacity.into()).map(|nth: usize| first + nth * size);
        let vacant = items.filter(|&item| slab.is_free(item)).count();
        let agree = vacant == bits as usize && vacant == usize::from(slab.vacant);
        ensure(agree, "a slab's bitmap and count disagree", at)?;
        let (links, owner) = (slab.links, slab.owner);
        for (side, link) in links.into_iter().enumerate() {
            let leads_back = |other: &mut Slab| other.owner == owner && other.links[1 - side] == at;
            let is_sound = vacant == 0
                || link == 0
                || (link.is_multiple_of(SLAB) && slab_around(self, link).is_some_and(leads_back));
            ensure(is_sound, "a slab's links are wrong", at)?;
        }
        Ok(vacant)
    }
}

impl Keg {
    /// Checks that its list starts with one of its slabs, if it has free items.
    pub(crate) fn check(&self, ranges: &mut Ranges, shape: Shape) -> Result<(), Inconsistency> {
        let first = self.partial.get();
        let is_sound = match slab_around(ranges, first) {
            Some(slab) => slab.owner == shape.owner && slab.links[1] == 0 && slab.vacant > 0,
            None => first == 0 && self.vacant.get() == 0,
        };
        ensure(is_sound, "a keg's list of slabs is wrong", first)
    }
}

impl Arena {
    /// Checks that blocks, slabs and free ranges tile the regions as the map says.
    pub(crate) fn check<P: Platform>(&self) -> Result<Tally, Inconsistency> {
        let (mut tally, mut free) = (Tally::default(), 0_usize);
        let mut check = |ranges: &mut Ranges, region: &Region, at, piece| {
            match piece {
                Piece::Free(len) => {
                    ranges.check_range(region, at, len)?;
                    free = free.saturating_add(len);
                }
                Piece::Slab => {
                    tally.vacant += ranges.check_slab(at)?;
                    tally.slabs += 1;
                }
                Piece::Block => {}
            }
            Ok(())
        };
        let walk = self.walk::<P, _>(0..usize::MAX, &mut |ranges, region, at, piece| {
            check(ranges, region, at, piece).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        if let ControlFlow::Break(inconsistency) = walk {
            return Err(inconsistency);
        }
        ensure(
            free == self.free.get(),
            "the count of free bytes is wrong",
            0,
        )?;
        Ok(tally)
    }
}
