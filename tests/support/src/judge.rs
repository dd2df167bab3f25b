//! Checks the heap's promise at each refusal: once every cache in reach is empty, no free range
//! holds the request's size class, or its size if it has none, at the alignment asked for.
//!
//! There are three witnesses. `largest_free` is the heap's own word. A larger block that the heap
//! serves next shows where a free range was. The gaps between live blocks ask the heap nothing
//! about its free ranges.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::ops::Range;

use umalloc::platform::Platform;
use umalloc::size_class::SizeClass;
use umalloc::source::Source;
use umalloc::{HeapOn, PictureCell, Reclaim};

use super::layout;

/// Free ranges start and end at multiples of this.
const QUANTUM: usize = 16;
/// The most blocks that are asked for, to see where the largest free ranges lie.
const PROBES: usize = 8;

/// The caches that a request can empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// All: the guard is the hinted one, or only one CPU has used the heap.
    AllCpus,
    /// The depots and its own.
    ThisCpu,
}

/// The end of the live block at each address.
pub type Live = BTreeMap<usize, usize>;

/// Judges the refusals of a heap that holds nothing but the blocks of one shadow.
pub struct Judge<'a, P: Platform, S: Source> {
    heap: &'a HeapOn<P, S>,
    /// The caches that its requests can empty.
    reach: Reach,
    /// The bytes that its source would still lend.
    credit: &'a dyn Fn() -> usize,
    /// Refusals so far.
    refusals: usize,
}

/// The bytes that a free range needs for a block of `request`.
fn need(request: Layout) -> usize {
    let size = SizeClass::of(request.size()).map_or(request.size(), SizeClass::size);
    size.next_multiple_of(QUANTUM)
}

/// The lowest and the highest place for `request` in `range`, if it has any.
fn places(range: Range<usize>, request: Layout) -> Option<[Range<usize>; 2]> {
    let (need, align) = (need(request), request.align().max(QUANTUM));
    let lowest = range.start.next_multiple_of(align);
    let highest = range.end.checked_sub(need)? / align * align;
    (lowest <= highest).then(|| [lowest, highest].map(|start| start..start + need))
}

/// Says whether a block of `heap` may be a slab's item, with more of that slab on either side.
pub fn slab_test<P: Platform, S: Source>(heap: &HeapOn<P, S>) -> impl Fn(&Range<usize>) -> bool {
    let with_slabs = heap.zones().filter(|zone| zone.slabs > 0);
    let sizes: Vec<_> = with_slabs.map(|zone| zone.size).collect();
    move |block| sizes.contains(&block.len())
}

impl<'a, P: Platform, S: Source> Judge<'a, P, S> {
    /// A judge of `heap`, whose source would still lend `credit` bytes.
    pub fn new(heap: &'a HeapOn<P, S>, reach: Reach, credit: &'a dyn Fn() -> usize) -> Self {
        Self {
            heap,
            reach,
            credit,
            refusals: 0,
        }
    }

    /// Panics unless the heap was right to refuse `request` just now. `grown` is the block that
    /// was to grow to it, which is not among the `live` ones.
    pub fn refused(&mut self, request: Layout, grown: Option<Range<usize>>, live: &Live) {
        let (heap, need) = (self.heap, need(request));
        // A sixteenth and a few pages are more than a chunk's header and map.
        let chunk = (need + request.align()) / 16 * 17 + (16 << 10);
        assert!((self.credit)() < chunk, "{request:?}: the source has room");
        self.ask_for_the_largest_free(request);

        // The rest is slow. So where there is no sign of a cached item, most refusals go without it.
        self.refusals += 1;
        if self.refusals % 4 != 1 && heap.zones().all(|zone| zone.cached == 0) {
            return;
        }
        match self.reach {
            Reach::AllCpus => {
                heap.reclaim(Reclaim::DrainCpu);
                self.search_the_gaps(request, grown, live);
            }
            Reach::ThisCpu => {
                heap.flush_this_cpu();
                heap.reclaim(Reclaim::Drain);
            }
        }
        self.ask_for_the_largest_free(request);
        self.probe(request);
    }

    /// Panics if the largest free range holds `request` wherever it lies.
    fn ask_for_the_largest_free(&self, request: Layout) {
        let (totals, padding) = (self.heap.totals(), request.align().saturating_sub(QUANTUM));
        assert!(
            totals.largest_free < need(request) + padding,
            "{request:?} was refused with {totals:?}"
        );
    }

    /// Takes the largest free ranges, and panics if `request` fits in one.
    fn probe(&self, request: Layout) {
        let mut taken = Vec::new();
        while taken.len() < PROBES {
            let largest = layout(self.heap.totals().largest_free, 8);
            if largest.size() < need(request) {
                break;
            }
            // SAFETY: the layout is not empty.
            let block = unsafe { self.heap.alloc(largest) };
            assert!(
                !block.is_null(),
                "the largest free, {largest:?}, is refused"
            );
            let found = places(block.addr()..block.addr() + largest.size(), request);
            assert_eq!(found, None, "{request:?} was refused");
            taken.push((block, largest));
        }
        for (block, layout) in taken {
            // SAFETY: the block was allocated above, with this layout.
            unsafe { self.heap.dealloc(block, layout) };
        }
    }

    /// Panics if `request` fits between two live blocks. With every cache empty, all that the heap
    /// hands out there is free, unless one of the two is in a slab.
    fn search_the_gaps(&self, request: Layout, grown: Option<Range<usize>>, live: &Live) {
        let may_be_in_a_slab = slab_test(self.heap);
        let mut walls: Vec<_> = live.iter().map(|(&start, &end)| start..end).collect();
        // A block outside slabs can grow over its own place.
        if let Some(block) = grown.clone().filter(&may_be_in_a_slab) {
            walls.insert(walls.partition_point(|it| it.start < block.start), block);
        }
        walls.insert(0, 0..0);
        walls.push(usize::MAX..usize::MAX);
        let is_the_heaps = |place: &Range<usize>| {
            // Every region's header is longer than this step, so none can hide in a place.
            let mut samples = place.clone().step_by(4 * QUANTUM).chain([place.end - 1]);
            // The map of extended memory lies among the blocks.
            let mut cell = [PictureCell::default()];
            samples.all(|at| self.heap.contains(std::ptr::without_provenance::<u8>(at))) && {
                (self.heap.picture()).sample(place.start as u64, place.len() as u64, &mut cell);
                cell[0].metadata == 0
            }
        };
        for pair in walls.windows(2) {
            if pair.iter().any(&may_be_in_a_slab) {
                continue;
            }
            // A gap may span regions, so look beside each block that is known to be in one.
            let mut gaps = vec![pair[0].end..pair[1].start; 1];
            if let Some(block) = grown.as_ref().filter(|it| gaps[0].contains(&it.start)) {
                gaps.extend([pair[0].end..block.end, block.start..pair[1].start]);
            }
            let places = gaps.into_iter().filter_map(|gap| places(gap, request));
            let found = places.flatten().find(is_the_heaps);
            assert!(
                found.is_none(),
                "{request:?} was refused, growing {grown:x?}, but {found:x?} is free"
            );
        }
    }
}
