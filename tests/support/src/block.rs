//! Live blocks that notice when anything else writes to them.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use crate::{layout, pattern};

/// A live block, filled with a [`pattern`]. Nothing here uses another allocator.
///
/// A test passes each method the heap that the block came from.
#[derive(Debug)]
pub struct Block {
    /// Its first byte.
    pub start: NonNull<u8>,
    /// What it was asked for with.
    pub layout: Layout,
    /// Picks its pattern.
    mark: usize,
}

// SAFETY: the value owns the block, and any thread may free it.
unsafe impl Send for Block {}

impl Block {
    /// Allocates and fills a block, after checking that it is aligned, and zero if `zeroed`.
    pub fn new(heap: &impl GlobalAlloc, layout: Layout, zeroed: bool) -> Option<Self> {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty.
        let start = unsafe {
            if zeroed {
                heap.alloc_zeroed(layout)
            } else {
                heap.alloc(layout)
            }
        };
        let mut block = Self {
            start: NonNull::new(start)?,
            layout,
            mark: start.addr() / 8 + layout.size(),
        };
        let is_as_asked = !zeroed || pattern::is_zero(block.bytes(layout.size()));
        assert!(is_as_asked, "{block:?} is not zero");
        block.fill();
        Some(block)
    }

    /// Allocates a block with the pattern of `mark`. Blocks with different marks notice even when
    /// they have the very same place.
    pub fn marked(heap: &impl GlobalAlloc, layout: Layout, mark: u8) -> Option<Self> {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty, and the block is fresh.
        unsafe { Self::adopt(heap.alloc(layout), layout, mark) }
    }

    /// Takes over the live block at `start`, unless that is null, and fills it.
    ///
    /// # Safety
    ///
    /// It has `layout`, and is the caller's.
    pub unsafe fn adopt(start: *mut u8, layout: Layout, mark: u8) -> Option<Self> {
        let mut block = Self {
            start: NonNull::new(start)?,
            layout,
            mark: mark.into(),
        };
        block.fill();
        Some(block)
    }

    /// The first `len` bytes, which have been written.
    fn bytes(&self, len: usize) -> &[u8] {
        assert!(len <= self.layout.size());
        // SAFETY: the block is ours and that long, and callers ask only for what was written.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), len) }
    }

    /// Checks the alignment, and writes the contents.
    pub(crate) fn fill(&mut self) {
        let is_aligned = self.address().is_multiple_of(self.layout.align());
        assert!(is_aligned, "{self:?} is misaligned");
        // SAFETY: the block is ours, and has this size.
        unsafe { pattern::write(self.start, self.layout.size(), self.mark) };
    }

    /// Checks the first `len` bytes.
    pub(crate) fn check(&self, len: usize) {
        let is_intact = pattern::holds(self.bytes(len), self.mark);
        assert!(is_intact, "{self:?} lost its contents");
    }

    /// The address of the first byte.
    pub fn address(&self) -> usize {
        self.start.addr().get()
    }

    /// Reallocates the block, and says whether that worked. The contents must survive either way.
    pub fn resize(&mut self, heap: &impl GlobalAlloc, size: usize) -> bool {
        let (kept, resized) = (self.layout.size(), layout(size, self.layout.align()));
        self.check(kept);
        // SAFETY: the block is this heap's, with this layout, and the new size is a valid one.
        let moved = NonNull::new(unsafe { heap.realloc(self.start.as_ptr(), self.layout, size) });
        if let Some(start) = moved {
            (self.start, self.layout) = (start, resized);
        }
        self.check(kept.min(self.layout.size()));
        self.fill();
        moved.is_some()
    }

    /// Checks the block, and gives it up.
    pub fn into_raw(self) -> NonNull<u8> {
        self.check(self.layout.size());
        self.start
    }

    /// Checks and frees the block.
    pub fn free(self, heap: &impl GlobalAlloc) {
        let layout = self.layout;
        // SAFETY: the block is this heap's, with this layout.
        unsafe { heap.dealloc(self.into_raw().as_ptr(), layout) }
    }
}
