//! How much of a region an allocator can fill. Nothing here depends on time.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use fastrand::Rng;
use serde::Serialize;

use umalloc_hosted_tests::sizes::spread;

/// Fills of one heap that a figure is the mean of.
pub const ROUNDS: usize = 5;

/// A column of the space table.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Case {
    /// The region's size in bytes.
    pub region: usize,
    /// The largest request.
    pub largest: u32,
}

/// The columns of the space table.
pub const CASES: [Case; 6] = [
    Case::new(16 << 10, 256),
    Case::new(100 << 10, 1 << 10),
    Case::new(1 << 20, 4 << 10),
    Case::new(16 << 20, 128),
    Case::new(16 << 20, 1 << 10),
    Case::new(64 << 20, 64 << 10),
];

/// The order in which a full heap is emptied between rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emptying {
    /// As the blocks come.
    Unsorted,
    /// By address. It changes no figure of an allocator that coalesces at once, and saves those
    /// with a linear free from taking quadratic time.
    ByAddress,
}

impl Case {
    /// A column.
    const fn new(region: usize, largest: u32) -> Self {
        Self { region, largest }
    }

    /// Allocates three times for each random free until `heap`, a fresh one on
    /// [`Self::region`] bytes, first refuses. Gives the requested live bytes as a percentage of
    /// the region, averaged over [`ROUNDS`] on the same heap.
    pub fn fill(self, heap: &dyn GlobalAlloc, emptying: Emptying) -> f64 {
        let rng = &mut Rng::with_seed(0);
        let mut total = 0;
        for _ in 0..ROUNDS {
            let mut live = Vec::new();
            for request in 1.. {
                let layout = layout(spread(rng, 8, self.largest) as usize, 8);
                // SAFETY: the size is not zero.
                let Some(block) = NonNull::new(unsafe { heap.alloc(layout) }) else {
                    break;
                };
                live.push((block, layout));
                if request % 3 == 0 {
                    let (block, layout) = live.swap_remove(rng.u32(..live.len() as u32) as usize);
                    // SAFETY: the block was live with this layout.
                    unsafe { heap.dealloc(block.as_ptr(), layout) };
                }
            }
            if emptying == Emptying::ByAddress {
                live.sort_unstable_by_key(|&(block, _)| block);
            }
            for (block, layout) in live {
                total += layout.size() as u64;
                // SAFETY: as above.
                unsafe { heap.dealloc(block.as_ptr(), layout) };
            }
        }
        100. * total as f64 / (ROUNDS * self.region) as f64
    }
}

/// A layout that is known to be valid.
fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).expect("a small size and a power of two")
}

#[cfg(test)]
mod tests {
    use umalloc::Heap;

    use super::*;
    use crate::peers::{Buddy, OnRegion};
    use crate::region::PAGE;

    /// Fills a heap with blocks of `layout`, and frees them in random order. Gives the percentage
    /// that they filled, at their usable size.
    fn fill_with(owner: &OnRegion<Heap>, layout: Layout) -> f64 {
        let heap = owner.heap();
        // SAFETY: no size is zero.
        let allocate = || NonNull::new(unsafe { heap.alloc(layout) });
        let mut live: Vec<_> = std::iter::from_fn(allocate).collect();
        Rng::with_seed(0).shuffle(&mut live);
        let mut usable = 0;
        for block in live {
            // SAFETY: the block is live with this layout.
            unsafe {
                usable += heap.usable_size(block);
                heap.dealloc(block.as_ptr(), layout);
            }
        }
        100. * usable as f64 / owner.region().size() as f64
    }

    #[test]
    fn mixed_sizes_fill_the_heap() {
        for (case, floor) in CASES.into_iter().zip([75., 85., 88., 84., 90., 94.]) {
            let owner = OnRegion::<Heap>::new(case.region);
            let filled = case.fill(owner.heap(), Emptying::Unsorted);
            assert!(filled >= floor, "{case:?}: {filled:.1}%");
        }
    }

    #[test]
    fn blocks_of_one_size_fill_the_heap() {
        let sizes = [
            360, 8, 70_000, 24, 32_768, 64, 2_049, 16, 20_000, 100, 5_000, 1_000,
        ];
        let layouts = sizes.map(|size| layout(size, 8)).into_iter();
        let reused = OnRegion::new(8 << 20);
        fill_with(&reused, layout(48, 8));
        for layout in layouts.chain([layout(PAGE, PAGE)]) {
            let fresh = fill_with(&OnRegion::new(8 << 20), layout);
            let again = fill_with(&reused, layout);
            assert!(
                fresh >= 95. && again >= 80.,
                "{layout:?}: {fresh:.1}%, then {again:.1}%"
            );
        }
    }

    #[test]
    fn powers_of_two_fill_three_quarters() {
        let owner = OnRegion::<Buddy>::new(CASES[2].region);
        let filled = CASES[2].fill(owner.heap(), Emptying::ByAddress);
        assert!((74.0..76.0).contains(&filled), "{filled}");
    }
}
