//! Memory for the allocators that manage a fixed region.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use anyhow::{Context, Result};

/// The size of a page.
pub const PAGE: usize = 4096;

/// Regions start one page after a multiple of this, so that results do not depend on where the
/// system put them and no allocator gets more alignment than firmware would give it.
const ANCHOR: usize = 2 << 20;

/// Untouched, page-aligned memory from the system, freed on drop.
#[derive(Debug)]
pub struct Region {
    /// The system's block, which starts one page before the region.
    block: NonNull<u8>,
    /// The layout of `block`.
    layout: Layout,
}

impl Region {
    /// Takes `size` bytes.
    pub fn new(size: usize) -> Self {
        Self::try_new(size as u64).expect("the workloads' regions fit")
    }

    /// Takes `size` bytes, if the system has them.
    pub fn try_new(size: u64) -> Result<Self> {
        let take = || {
            let whole = usize::try_from(size).ok()?.checked_add(PAGE)?;
            let layout = Layout::from_size_align(whole, ANCHOR).ok()?;
            // SAFETY: the layout is not empty.
            let block = NonNull::new(unsafe { System.alloc(layout) })?;
            Some(Self { block, layout })
        };
        take().with_context(|| format!("this machine cannot give a region of {size} bytes"))
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.block.as_ptr().wrapping_add(PAGE)
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.layout.size() - PAGE
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the block with this layout.
        unsafe { System.dealloc(self.block.as_ptr(), self.layout) }
    }
}
