//! A directory: areas, ordered by address.
//!
//! It is a treap whose links are in the areas and whose priorities are hashes of their addresses,
//! so it needs no memory of its own and no recursion, and its expected depth is logarithmic.

use core::cell::Cell;
use core::ptr::NonNull;

use super::region::Area;

/// A link to a subtree.
type Link = Cell<Option<NonNull<Area>>>;

/// The area behind `link`.
fn follow(link: &Link) -> Option<&Area> {
    // SAFETY: every link is a directory's, whose invariant keeps each linked area alive.
    link.get().map(|area| unsafe { area.as_ref() })
}

/// The priority of the area that starts at `start`.
fn priority(start: usize) -> u32 {
    let mut hash = (start as u64 >> 32) as u32 ^ start as u32;
    for _ in 0..2 {
        hash = (hash ^ hash >> 15).wrapping_mul(0x9e37_79b9);
    }
    hash
}

/// A set of areas. It is used only under the extent lock.
///
/// # Invariants
///
/// Every linked area is alive, and no two start at one address.
pub(super) struct Directory {
    /// The area with the highest priority.
    root: Link,
}

impl Directory {
    /// An empty directory.
    pub(super) const fn new() -> Self {
        Self {
            root: Cell::new(None),
        }
    }

    /// The last area that starts at or below `address`.
    pub(super) fn at_or_below(&self, address: usize) -> Option<&Area> {
        let (mut link, mut best) = (&self.root, None);
        while let Some(area) = follow(link) {
            let is_below = area.start <= address;
            best = if is_below { Some(area) } else { best };
            link = &area.children[usize::from(is_below)];
        }
        best
    }

    /// The first area that starts at or above `address`.
    pub(super) fn at_or_above(&self, address: usize) -> Option<&Area> {
        let (mut link, mut best) = (&self.root, None);
        while let Some(area) = follow(link) {
            if area.start >= address {
                best = Some(area);
            }
            link = &area.children[usize::from(area.start < address)];
        }
        best
    }

    /// The first link on the way to `start` that is empty, or whose area `stops` the search.
    fn descend(&self, start: usize, stops: impl Fn(&Area) -> bool) -> &Link {
        let mut link = &self.root;
        while let Some(area) = follow(link).filter(|area| !stops(area)) {
            link = &area.children[usize::from(area.start < start)];
        }
        link
    }

    /// Links `area`.
    ///
    /// # Safety
    ///
    /// It starts where no linked area does, and stays alive until it is unlinked.
    pub(super) unsafe fn insert(&self, area: &Area) {
        let rank = priority(area.start);
        let link = self.descend(area.start, |other| priority(other.start) < rank);
        // Split the displaced subtree into the new area's two children.
        let rest = Cell::new(link.replace(Some(area.into())));
        let mut ends = [&area.children[0], &area.children[1]];
        while let Some(other) = follow(&rest) {
            let side = usize::from(other.start > area.start);
            ends[side].set(Some(other.into()));
            ends[side] = &other.children[1 - side];
            rest.set(ends[side].get());
        }
        ends.iter().for_each(|end| end.set(None));
    }

    /// Unlinks the area that starts at `start`.
    pub(super) fn remove(&self, start: usize) {
        let mut link = self.descend(start, |area| area.start == start);
        let Some(area) = follow(link) else { return };
        // Merge its two children into its place.
        let sides = &area.children;
        while let (Some(low), Some(high)) = (follow(&sides[0]), follow(&sides[1])) {
            let side = usize::from(priority(high.start) > priority(low.start));
            let winner = [low, high][side];
            link.set(Some(winner.into()));
            link = &winner.children[1 - side];
            sides[side].set(link.get());
        }
        link.set(sides[0].get().or(sides[1].get()));
    }
}
