//! [`Canvas`]: a row of equal stretches of addresses, on which each layer paints what it knows.

use core::iter::Sum;
use core::ops::RangeInclusive;

/// What the bytes of one stretch of addresses are, from [`Picture::sample`](crate::Picture::sample).
/// Addresses that the allocator does not have count as none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PictureCell {
    /// Handed out.
    pub used: u64,
    /// Free items in buckets, depots and slabs, or free frames in CPUs' buckets.
    pub cached: u64,
    /// Free ranges, or all other free frames.
    pub free: u64,
    /// The allocator's own tables, headers and buckets.
    pub metadata: u64,
}

impl PictureCell {
    /// All four together.
    #[must_use]
    pub const fn total(&self) -> u64 {
        self.used + self.cached + self.free + self.metadata
    }

    /// The figure for `part`.
    fn of(&mut self, part: Part) -> &mut u64 {
        match part {
            Part::Cached => &mut self.cached,
            Part::Free => &mut self.free,
            Part::Metadata => &mut self.metadata,
        }
    }
}

impl Sum for PictureCell {
    fn sum<I: Iterator<Item = Self>>(stretches: I) -> Self {
        stretches.fold(Self::default(), |sum, next| Self {
            used: sum.used + next.used,
            cached: sum.cached + next.cached,
            free: sum.free + next.free,
            metadata: sum.metadata + next.metadata,
        })
    }
}

/// What memory is, if it is not in use.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// See [`PictureCell::cached`].
    Cached,
    /// See [`PictureCell::free`].
    Free,
    /// See [`PictureCell::metadata`].
    Metadata,
}

/// Cells for consecutive stretches of addresses.
///
/// All memory is first [added](Canvas::add) as used, and each layer then [paints](Canvas::paint)
/// over what it knows not to be. Painting only does arithmetic, so it may happen under any lock.
pub(crate) struct Canvas<'a> {
    /// The addresses of all cells.
    window: RangeInclusive<u64>,
    /// The addresses in one cell; not 0.
    step: u64,
    /// The cells.
    cells: &'a mut [PictureCell],
}

impl<'a> Canvas<'a> {
    /// Empties `cells`, which stand for `step` addresses each from `start` on. Returns `None` if
    /// that is no address at all.
    pub(crate) fn new(start: u64, step: u64, cells: &'a mut [PictureCell]) -> Option<Self> {
        cells.fill(PictureCell::default());
        let span = step.saturating_mul(cells.len() as u64).checked_sub(1)?;
        Some(Self {
            window: start..=start.saturating_add(span),
            step,
            cells,
        })
    }

    /// The first and the last address of the cells.
    pub(crate) fn bounds(&self) -> (u64, u64) {
        (*self.window.start(), *self.window.end())
    }

    /// Calls `change` with each cell that has some of the `len` bytes at `start`, and how many.
    fn for_each_cell(&mut self, start: u64, len: u64, change: impl Fn(&mut PictureCell, u64)) {
        let (low, high) = self.bounds();
        let Some(last) = len.checked_sub(1).map(|span| start.saturating_add(span)) else {
            return;
        };
        if last < low || start > high {
            return;
        }
        let (first, last) = (start.max(low) - low, last.min(high) - low);
        for index in first / self.step..last / self.step + 1 {
            let cell = index * self.step;
            let bytes = last.min(cell.saturating_add(self.step - 1)) - first.max(cell) + 1;
            change(&mut self.cells[index as usize], bytes);
        }
    }

    /// Counts the `len` bytes at `start` as used.
    pub(crate) fn add(&mut self, start: u64, len: u64) {
        let step = self.step;
        self.for_each_cell(start, len, |cell, bytes| {
            cell.used = cell.used.saturating_add(bytes).min(step);
        });
    }

    /// Counts the `len` bytes at `start` as `part`, and no longer as used.
    pub(crate) fn paint_wide(&mut self, start: u64, len: u64, part: Part) {
        self.for_each_cell(start, len, |cell, bytes| {
            // Memory that other CPUs are using may be met twice, in different states.
            let bytes = bytes.min(cell.used);
            cell.used -= bytes;
            *cell.of(part) += bytes;
        });
    }

    /// Counts the `len` bytes at `start` as cached, and no longer as free.
    pub(crate) fn cache_free(&mut self, start: u64, len: u64) {
        self.for_each_cell(start, len, |cell, bytes| {
            let bytes = bytes.min(cell.free);
            (cell.free, cell.cached) = (cell.free - bytes, cell.cached + bytes);
        });
    }

    /// [`Canvas::paint_wide`], for a heap's addresses.
    pub(crate) fn paint(&mut self, start: usize, len: usize, part: Part) {
        self.paint_wide(start as u64, len as u64, part);
    }
}
