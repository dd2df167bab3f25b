//! Raw memory for a heap under test.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;

use umalloc::platform::Platform;
use umalloc::source::Source;
use umalloc::{HeapOn, RegionError, ShrinkError};

use super::{PAGE, layout};

/// What a new arena is filled with, so that nothing can lean on zeroes.
const DIRT: u8 = 0xa5;

/// Page-aligned, dirty memory. It must outlive every use of the heaps that are given part of it.
pub struct Arena {
    /// The first byte.
    start: *mut u8,
    /// How it was allocated.
    layout: Layout,
}

// SAFETY: it only hands out pointers.
unsafe impl Sync for Arena {}

impl Arena {
    /// `len` bytes.
    pub fn new(len: usize) -> Self {
        let layout = layout(len, PAGE);
        // SAFETY: no test asks for an empty arena.
        let start = unsafe { System.alloc(layout) };
        assert!(!start.is_null());
        // SAFETY: the block has this length.
        unsafe { start.write_bytes(DIRT, len) };
        Self { start, layout }
    }

    /// A new heap over `len` bytes, with their arena.
    pub fn with_heap<P: Platform>(len: usize) -> (Self, HeapOn<P>) {
        let (arena, heap) = (Self::new(len), HeapOn::new());
        arena.give(&heap, 0..len).unwrap();
        (arena, heap)
    }

    /// The byte at `offset`.
    pub fn at(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.layout.size());
        self.start.wrapping_add(offset)
    }

    /// Adds `part` to `heap` as a region.
    pub fn give(
        &self,
        heap: &HeapOn<impl Platform, impl Source>,
        part: Range<usize>,
    ) -> Result<(), RegionError> {
        assert!(part.end <= self.layout.size());
        // SAFETY: the part is in the arena, and tests give it to one heap at a time.
        unsafe { heap.add_region(self.at(part.start), part.len()) }
    }

    /// Adds `part` to the region of `heap` that ends where it starts.
    pub fn extend(
        &self,
        heap: &HeapOn<impl Platform, impl Source>,
        part: Range<usize>,
    ) -> Result<(), RegionError> {
        assert!(part.end <= self.layout.size());
        // SAFETY: as in `give`, and one pointer is valid for the whole arena.
        unsafe { heap.extend(self.at(part.start), part.len()) }
    }

    /// Takes `part` back from the end of a region of `heap`, and makes it look untouched.
    pub fn take_back(
        &self,
        heap: &HeapOn<impl Platform, impl Source>,
        part: Range<usize>,
    ) -> Result<(), ShrinkError> {
        // SAFETY: the part is in the arena, and is ours again once the heap has let go of it.
        unsafe {
            heap.shrink_region(self.at(part.end), part.len())?;
            self.at(part.start).write_bytes(DIRT, part.len());
        }
        Ok(())
    }

    /// Takes the region at `start` back from `heap`, makes it look untouched, and returns its length.
    pub fn remove(
        &self,
        heap: &HeapOn<impl Platform, impl Source>,
        start: usize,
    ) -> Result<usize, ShrinkError> {
        // SAFETY: as in `take_back`.
        unsafe {
            let len = heap.remove_region(self.at(start))?;
            assert!(start + len <= self.layout.size());
            self.at(start).write_bytes(DIRT, len);
            Ok(len)
        }
    }

    /// The bytes in the pages that have been written to.
    pub fn written(&self) -> usize {
        let pages = (0..self.layout.size()).step_by(PAGE);
        pages
            .filter(|&at| !self.is_untouched(at..at + PAGE))
            .count()
            * PAGE
    }

    /// Whether nothing has been written to `part`.
    pub fn is_untouched(&self, part: Range<usize>) -> bool {
        assert!(part.end <= self.layout.size());
        // SAFETY: the part is in the arena, and nobody is writing to it.
        let bytes = unsafe { std::slice::from_raw_parts(self.at(part.start), part.len()) };
        bytes
            .chunks(PAGE)
            .all(|page| *page == [DIRT; PAGE][..page.len()])
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { System.dealloc(self.start, self.layout) }
    }
}
