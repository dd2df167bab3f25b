//! An arena's regions by address: a treap whose links are in their headers, so that any number of
//! them takes no other memory, and a look-up takes logarithmic time.

use core::cell::Cell;

use super::Region;

/// A link to a subtree.
type Link = Cell<Option<&'static Region>>;

/// A region's rank. Higher ones are nearer the root. It is a hash, so the tree's balance does not
/// depend on the order in which regions come.
fn rank(region: &Region) -> u32 {
    let start = region.start as u64;
    let hash = ((start >> 32) as u32 ^ start as u32).wrapping_mul(0x9e37_79b9);
    (hash ^ hash >> 15).wrapping_mul(0x85eb_ca6b)
}

/// A set of regions that do not overlap.
pub(crate) struct Regions(Link);

impl Regions {
    /// None, all zeroes.
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// The last region that starts at or below `address`, and the first that starts above it.
    pub(crate) fn around(&self, address: usize) -> [Option<&'static Region>; 2] {
        let (mut nearest, mut node) = ([None; 2], self.0.get());
        while let Some(region) = node {
            let above = region.start > address;
            nearest[usize::from(above)] = node;
            node = region.children[usize::from(!above)].get();
        }
        nearest
    }

    /// The first region that starts at or above `address`.
    pub(crate) fn from(&self, address: usize) -> Option<&'static Region> {
        self.around(address.saturating_sub(1))[1]
    }

    /// The region whose blocks and free ranges include `address`.
    pub(crate) fn holding(&self, address: usize) -> Option<&'static Region> {
        self.around(address)[0].filter(|region| (region.first..region.top.get()).contains(&address))
    }

    /// That region, unless it is a window that lacks the page.
    pub(crate) fn owning(&self, address: usize) -> Option<&'static Region> {
        self.holding(address).filter(|region| region.owns(address))
    }

    /// Whether any region has some of the bytes from `start` to `last`.
    pub(crate) fn overlaps(&self, start: usize, last: usize) -> bool {
        self.around(last)[0].is_some_and(|region| region.last() >= start)
    }

    /// Adds `new`.
    pub(crate) fn insert(&mut self, new: &'static Region) {
        let mut link = &self.0;
        while let Some(region) = link.get().filter(|region| rank(region) > rank(new)) {
            link = &region.children[usize::from(new.start > region.start)];
        }
        // The subtree whose place it takes is split into its lower and its higher child.
        let (mut rest, mut ends) = (link.replace(Some(new)), new.children.each_ref());
        while let Some(region) = rest {
            let side = usize::from(region.start > new.start);
            ends[side].set(rest);
            ends[side] = &region.children[1 - side];
            rest = ends[side].take();
        }
    }

    /// Removes `old`, which is one of these.
    pub(crate) fn remove(&mut self, old: &Region) {
        let mut link = &self.0;
        while let Some(region) = link.get().filter(|region| region.start != old.start) {
            link = &region.children[usize::from(old.start > region.start)];
        }
        // Its two children are merged into its place.
        let mut sides = old.children.each_ref().map(Cell::get);
        while let [Some(low), Some(high)] = sides {
            let side = usize::from(rank(high) > rank(low));
            link.set(sides[side]);
            link = &[low, high][side].children[1 - side];
            sides[side] = link.get();
        }
        link.set(sides[0].or(sides[1]));
    }
}
