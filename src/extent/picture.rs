//! The extents' share of a picture of memory: regions, their tables, free ranges, and where slabs are.

use core::ops::{Range, RangeInclusive};
use core::ptr::NonNull;

use super::canvas::{Canvas, Part};
use super::marks::Marks;
use super::{Extents, Hinting, Owner, PAGE, Ranges};
use crate::platform::Platform;
use crate::policy::{BATCH, FULL_SLAB};

/// The first and the last address of `canvas` that a pointer can have, unless it has none.
fn bounds(canvas: &Canvas) -> Option<(usize, usize)> {
    let (first, last) = canvas.bounds();
    Some((
        first.try_into().ok()?,
        last.try_into().unwrap_or(usize::MAX),
    ))
}

impl Ranges {
    /// The lowest address above `address` at which some region's blocks begin.
    fn blocks_above(&self, address: usize) -> Option<usize> {
        let region = match self.region_at_or_below(address) {
            Some(own) if own.first > address => own,
            _ => self.region_at_or_below(self.directory.at_or_above(address + 1)?.start)?,
        };
        Some(region.first)
    }

    /// The start and the tag of the slab that the page of `address` is in, if there is one.
    pub(crate) fn slab_at(&self, address: usize) -> Option<(NonNull<u8>, u8)> {
        let page = address & !(PAGE - 1);
        let (tag, index) = self.region(page)?.entry(page).as_slab()?;
        // SAFETY: the slab starts in a region, and none includes address 0.
        Some((unsafe { super::pointer(page - index * PAGE) }, tag))
    }
}

impl<H: Hinting> Extents<H> {
    /// The addresses of the lowest region that starts at or above `address`.
    pub(crate) fn region_from<P: Platform>(&self, address: u64) -> Option<RangeInclusive<u64>> {
        let ranges = self.lock::<P>();
        let start = ranges
            .directory
            .at_or_above(address.try_into().ok()?)?
            .start;
        Some(start as u64..=ranges.region_at_or_below(start)?.last.get() as u64)
    }

    /// Shows `visit` every free range under the lock, those that are set aside too.
    pub(crate) fn for_all_ranges<P: Platform>(&self, visit: &mut dyn FnMut(Range<usize>)) {
        self.for_each_range::<P>(visit);
        let ranges = self.lock::<P>();
        for range in ranges.bins.aside() {
            visit(range.start()..range.end());
        }
    }

    /// Adds the regions to `canvas`, and paints their tables and their free ranges.
    pub(crate) fn paint<P: Platform>(&self, canvas: &mut Canvas) {
        let Some((first, mut below)) = bounds(canvas) else {
            return;
        };
        loop {
            let ranges = self.lock::<P>();
            let region = ranges.region_at_or_below(below);
            let Some(region) = region.filter(|region| region.last.get() >= first) else {
                break;
            };
            let (start, limit) = (region.area.start, region.limit.get());
            canvas.add(start as u64, region.len() as u64);
            canvas.paint(start, region.first - start, Part::Metadata);
            canvas.paint(limit, region.len() - (limit - start), Part::Metadata);
            below = start - 1;
        }
        self.for_all_ranges::<P>(&mut |free| canvas.paint(free.start, free.len(), Part::Free));
    }

    /// Paints the block that starts at `address`, if there is one, as `part`.
    pub(crate) fn paint_block<P: Platform>(&self, canvas: &mut Canvas, address: usize, part: Part) {
        if let Ok(Owner::Block(size)) = self.owner_under_lock::<P>(address) {
            canvas.paint(address, size, part);
        }
    }

    /// Calls `paint` with the start and the tag of each slab in or near `canvas`, with no lock held.
    /// The slab may be gone by then. No slab has items longer than `longest_item`.
    pub(crate) fn for_each_slab<P: Platform>(
        &self,
        canvas: &mut Canvas,
        longest_item: usize,
        paint: &mut dyn FnMut(&mut Canvas, usize, u8),
    ) {
        let Some((first, last)) = bounds(canvas) else {
            return;
        };
        // A slab's pages are tagged only as far as the start of its last item, so one that reaches
        // into the canvas may have to be found before it. The rest is that item, and unused bytes:
        // up to a whole slab, which may be twice the usual size, if few of its items were built.
        let untagged = longest_item.saturating_add(2 * FULL_SLAB);
        let (mut page, mut latest) = (first.saturating_sub(untagged) / PAGE, None);
        while page <= last / PAGE {
            let ranges = self.lock::<P>();
            if ranges.region(page * PAGE).is_none() {
                let Some(blocks) = ranges.blocks_above(page * PAGE) else {
                    return;
                };
                page = blocks.div_ceil(PAGE);
                continue;
            }
            let mut pages = page..(page + BATCH).min(last / PAGE + 1);
            let slab = pages.find_map(|page| {
                (ranges.slab_at(page * PAGE)).filter(|&(start, _)| Some(start) != latest)
            });
            drop(ranges);
            page = pages.start;
            if let Some((start, tag)) = slab {
                latest = Some(start);
                paint(canvas, start.addr().get(), tag);
            }
        }
    }
}
