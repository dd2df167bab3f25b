//! Raw memory for an allocator under test.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;

use umalloc::platform::Platform;
use umalloc::source::Source;
use umalloc::{HeapOn, RegionError, ShrinkError};

use super::{PAGE, layout};

/// What a new arena is filled with, so that nothing can lean on zeroes.
const DIRT: u8 = 0xa5;

/// Memory from the system.
pub struct Ram(*mut u8, Layout);

// SAFETY: it is only memory.
unsafe impl Send for Ram {}
// SAFETY: as above.
unsafe impl Sync for Ram {}

impl Ram {
    /// `bytes` of it, aligned to 2 MiB, with any contents.
    pub fn new(bytes: u64) -> Self {
        Self::of(layout(bytes as usize, 2 << 20))
    }

    /// A block of `layout`.
    fn of(layout: Layout) -> Self {
        // SAFETY: no test asks for none.
        let start = unsafe { System.alloc(layout) };
        assert!(!start.is_null());
        Self(start, layout)
    }

    /// Its addresses.
    pub fn addresses(&self) -> Range<u64> {
        let start = self.0.expose_provenance() as u64;
        start..start + self.1.size() as u64
    }

    /// Sets every byte.
    pub fn fill(&self, byte: u8) {
        // SAFETY: the memory is ours, and the tests do not use it meanwhile.
        unsafe { self.0.write_bytes(byte, self.1.size()) };
    }

    /// A copy of it, once it has been filled.
    pub fn bytes(&self) -> Vec<u8> {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(self.0, self.1.size()) }.to_vec()
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { System.dealloc(self.0, self.1) };
    }
}

/// Page-aligned, dirty memory. It must outlive every use of the heaps that are given part of it.
pub struct Arena(Ram);

impl Arena {
    /// `len` bytes.
    pub fn new(len: usize) -> Self {
        let ram = Ram::of(layout(len, PAGE));
        ram.fill(DIRT);
        Self(ram)
    }

    /// Its length.
    fn len(&self) -> usize {
        self.0.1.size()
    }

    /// A new heap over `len` bytes, with their arena.
    pub fn with_heap<P: Platform>(len: usize) -> (Self, HeapOn<P>) {
        let (arena, heap) = (Self::new(len), HeapOn::new());
        arena.give(&heap, 0..len).unwrap();
        (arena, heap)
    }

    /// The byte at `offset`.
    pub fn at(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.len());
        self.0.0.wrapping_add(offset)
    }

    /// Adds `part` to `heap` as a region.
    pub fn give(
        &self,
        heap: &HeapOn<impl Platform, impl Source>,
        part: Range<usize>,
    ) -> Result<(), RegionError> {
        assert!(part.end <= self.len());
        // SAFETY: the part is in the arena, and tests give it to one heap at a time.
        unsafe { heap.add_region(self.at(part.start), part.len()) }
    }

    /// Adds `part` to the region of `heap` that ends where it starts.
    pub fn extend(
        &self,
        heap: &HeapOn<impl Platform, impl Source>,
        part: Range<usize>,
    ) -> Result<(), RegionError> {
        assert!(part.end <= self.len());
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
            assert!(start + len <= self.len());
            self.at(start).write_bytes(DIRT, len);
            Ok(len)
        }
    }

    /// The bytes in the pages that have been written to.
    pub fn written(&self) -> usize {
        let pages = (0..self.len()).step_by(PAGE);
        pages
            .filter(|&at| !self.is_untouched(at..at + PAGE))
            .count()
            * PAGE
    }

    /// Whether nothing has been written to `part`.
    pub fn is_untouched(&self, part: Range<usize>) -> bool {
        assert!(part.end <= self.len());
        // SAFETY: the part is in the arena, and nobody is writing to it.
        let bytes = unsafe { std::slice::from_raw_parts(self.at(part.start), part.len()) };
        bytes
            .chunks(PAGE)
            .all(|page| *page == [DIRT; PAGE][..page.len()])
    }
}
