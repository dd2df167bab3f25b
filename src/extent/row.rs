//! The row of small areas that describes the memory which `extend` has added to a region.
//!
//! A region's first tables cannot grow. The row lies after its last block, where it splits no free
//! range, and has a place for every area that could be needed. An area is made only when something
//! in its stretch is first marked, so extending a region writes little of it.

use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;

use super::directory::Directory;
use super::map::Map;
use super::region::Area;
use super::{PAGE, QUANTUM};

/// Pages that one area describes.
const PAGES: usize = 16;
/// The bytes that one area describes.
const SPAN: usize = PAGES * PAGE;
/// The size of a place: an area with its tables.
const PLACE: usize = (size_of::<Area>() + Map::bytes(PAGES)).next_multiple_of(QUANTUM);

/// Where the row lies in a region that ends at the quantum `end`, and whose first map ends at
/// `described`. The blocks end where it starts, and it is empty if that map is enough.
pub(super) fn window(described: usize, end: usize) -> Range<usize> {
    let beyond = end.saturating_sub(described) / PLACE * PLACE;
    // The row and the blocks share this memory, and each place in the row describes `SPAN` bytes of
    // blocks. This is the shortest row that describes the rest.
    let row = beyond.div_ceil(SPAN + PLACE) * PLACE;
    if row < beyond {
        described + beyond - row..described + beyond
    } else {
        end.min(described)..end.min(described)
    }
}

/// The bytes by which to extend a region, so that its blocks surely gain `len`.
pub(super) fn extension_for(len: usize) -> Option<usize> {
    len.checked_add((len / SPAN + 3) * PLACE)
}

/// The area at `place`.
fn area_at(place: usize) -> NonNull<Area> {
    // SAFETY: a place is in a region, and none includes address 0.
    unsafe { super::pointer(place) }.cast()
}

/// A region's added areas. Everything here is used only under the extent lock, so nobody sees one
/// move.
///
/// # Invariants
///
/// The areas fill the places of `run`, which lie within `window`. The only others are those that
/// [`Row::move_window`] has left for its caller to bring in. The window has a place for each.
pub(super) struct Row {
    /// The areas.
    areas: Directory,
    /// The area that was last looked up. Cleared whenever one moves.
    recent: Cell<Option<NonNull<Area>>>,
    /// The start and the end of the places.
    window: Cell<(usize, usize)>,
    /// The start and the end of the places that hold areas, which follow each other.
    run: Cell<(usize, usize)>,
}

impl Row {
    /// A row with no places.
    pub(super) const fn new() -> Self {
        Self {
            areas: Directory::new(),
            recent: Cell::new(None),
            window: Cell::new((0, 0)),
            run: Cell::new((0, 0)),
        }
    }

    /// The map that describes `address`, if it has been made.
    pub(super) fn map(&self, address: usize) -> Option<&Map> {
        // SAFETY: `recent` is cleared before its area moves or goes.
        let recent = self.recent.get().map(|area| unsafe { area.as_ref() });
        let area = match recent {
            Some(area) if area.map.covers(address) => area,
            _ => self.areas.at_or_below(address)?,
        };
        self.recent.set(Some(area.into()));
        area.map.covers(address).then_some(&area.map)
    }

    /// The map that describes `address`, which is among the blocks beyond the region's `first` map.
    pub(super) fn map_or_new(&self, first: &Area, address: usize) -> &Map {
        self.map(address).unwrap_or_else(|| {
            let start = address - (address - first.map.end()) % SPAN;
            let place = self.take_place();
            // SAFETY: the place is vacant, aligned, and has room for the tables after the area. No
            // area describes this stretch yet.
            unsafe {
                place.write(Area {
                    children: [const { Cell::new(None) }; 2],
                    start,
                    map: Map::new(place.add(1).cast(), start / PAGE, PAGES, false),
                    region: first.region,
                });
                self.areas.insert(place.as_ref());
                &place.as_ref().map
            }
        })
    }

    /// A vacant place next to the run, which then includes it.
    fn take_place(&self) -> NonNull<Area> {
        let ((low, high), (start, end)) = (self.run.get(), self.window.get());
        if high < end {
            self.run.set((low, high + PLACE));
            area_at(high)
        } else {
            debug_assert!(low > start, "the window has a place for each area");
            self.run.set((low - PLACE, high));
            area_at(low - PLACE)
        }
    }

    /// Moves the area at `from` to `to`.
    ///
    /// # Safety
    ///
    /// The first is one of this row's, and the second is a vacant place.
    unsafe fn relocate(&self, from: NonNull<Area>, mut to: NonNull<Area>) {
        self.recent.set(None);
        // SAFETY: the caller promises an area of this row and a vacant place. Both are whole
        // places, so they do not overlap.
        unsafe {
            self.areas.remove(from.as_ref().start);
            from.cast::<u8>().copy_to_nonoverlapping(to.cast(), PLACE);
            to.as_mut().map = from.as_ref().map.moved_to(to.add(1).cast());
            self.areas.insert(to.as_ref());
        }
    }

    /// Forgets the last area that starts at or below `address`, if it is `unneeded`, and says
    /// whether it did. No area is waiting to be brought in.
    pub(super) fn forget(&self, address: usize, unneeded: impl Fn(&Area) -> bool) -> bool {
        let Some(area) = self
            .areas
            .at_or_below(address)
            .filter(|area| unneeded(area))
        else {
            return false;
        };
        let (hole, start) = (area_at((&raw const *area).addr()), area.start);
        let (low, high) = self.run.get();
        self.areas.remove(start);
        self.recent.set(None);
        self.run.set((low, high - PLACE));
        if hole != area_at(high - PLACE) {
            // SAFETY: the run's last place holds an area, and the hole is vacant now.
            unsafe { self.relocate(area_at(high - PLACE), hole) };
        }
        true
    }

    /// Moves the places to `window`, and returns those of the areas that are left outside it.
    ///
    /// # Safety
    ///
    /// The window is unused memory of the region, but for this row, and has a place for every area
    /// that the blocks can need. The places returned stay untouched until they are brought in.
    pub(super) unsafe fn move_window(
        &self,
        window: Range<usize>,
    ) -> impl Iterator<Item = usize> + use<> {
        let (low, high) = self.run.get();
        let staying = (low.max(window.start), high.min(window.end));
        self.window.set((window.start, window.end));
        self.run.set(if staying.0 < staying.1 {
            staying
        } else {
            (window.end, window.end)
        });
        let below = low..high.min(window.start);
        below
            .step_by(PLACE)
            .chain((low.max(window.end)..high).step_by(PLACE))
    }

    /// Moves the area at `place` into the window.
    ///
    /// # Safety
    ///
    /// The latest [`Row::move_window`] returned that place, and it is brought in once.
    pub(super) unsafe fn bring_in(&self, place: usize) {
        // SAFETY: the caller names an area of this row, and the window has a place for it.
        unsafe { self.relocate(area_at(place), self.take_place()) }
    }
}
