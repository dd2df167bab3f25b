//! Live blocks, each filled with a byte of its own, so that two that overlap are found out.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use umalloc::platform::Platform;
use umalloc::source::Source;
use umalloc::{HeapOn, Reclaim};

/// A live block of some heap.
pub struct Block {
    /// Its first byte.
    start: NonNull<u8>,
    /// Its layout.
    layout: Layout,
    /// What every byte holds.
    fill: u8,
}

// SAFETY: a block owns its bytes, and any thread may free it.
unsafe impl Send for Block {}

impl Block {
    /// Takes over the live block at `start`, unless that is null, and fills it.
    ///
    /// # Safety
    ///
    /// It has `layout`, and is the caller's.
    pub unsafe fn adopt(start: *mut u8, layout: Layout, fill: u8) -> Option<Self> {
        let start = NonNull::new(start)?;
        assert!(start.addr().get().is_multiple_of(layout.align()));
        // SAFETY: by the caller's promise.
        unsafe { start.write_bytes(fill, layout.size()) };
        Some(Self {
            start,
            layout,
            fill,
        })
    }

    /// Allocates a block of `layout`, which is not empty.
    pub fn new(heap: &impl GlobalAlloc, layout: Layout, fill: u8) -> Option<Self> {
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty, and the block is fresh.
        unsafe { Self::adopt(heap.alloc(layout), layout, fill) }
    }

    /// Checks that the first `len` bytes are as they were left.
    fn verify(&self, len: usize) {
        // SAFETY: the block is live, and was filled.
        let bytes = unsafe { std::slice::from_raw_parts(self.start.as_ptr(), len) };
        let intact = bytes[0] == self.fill && bytes[1..] == bytes[..len - 1];
        assert!(intact, "the block at {:p} was overwritten", self.start);
    }

    /// Checks the block, and gives it up.
    pub fn into_raw(self) -> *mut u8 {
        self.verify(self.layout.size());
        self.start.as_ptr()
    }

    /// Resizes the block to `size` bytes, not 0, and says whether that worked.
    ///
    /// # Safety
    ///
    /// It is a block of `heap`.
    pub unsafe fn resize(&mut self, heap: &impl GlobalAlloc, size: usize) -> bool {
        let layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        // SAFETY: by the caller's promise; the result has the new layout.
        unsafe {
            let Some(start) = NonNull::new(heap.realloc(self.start.as_ptr(), self.layout, size))
            else {
                return false;
            };
            self.start = start;
            self.verify(size.min(self.layout.size()));
            start.write_bytes(self.fill, size);
        }
        self.layout = layout;
        true
    }

    /// Checks the block, and frees it.
    ///
    /// # Safety
    ///
    /// It is a block of `heap`.
    pub unsafe fn free(self, heap: &impl GlobalAlloc) {
        let layout = self.layout;
        // SAFETY: by the caller's promise.
        unsafe { heap.dealloc(self.into_raw(), layout) }
    }
}

/// Checks that `heap`, which has only borrowed memory and no live block, gives all of it back.
pub fn assert_all_comes_back<P: Platform, S: Source, const CPUS: usize>(heap: &HeapOn<P, S, CPUS>) {
    heap.check().unwrap();
    heap.reclaim(Reclaim::DrainCpu);
    assert_eq!(heap.totals(), umalloc::Totals::default());
}
