//! A region's header, and the areas whose maps describe it.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::map::Map;
use super::{PAGE, QUANTUM, RegionError};

/// A stretch of one region with its own [`Map`]; a node of the directory.
///
/// A region's first area is in its header and never moves. Those that `extend` adds lie at the
/// region's end, move when it does, and are used only under the extent lock.
pub(super) struct Area {
    /// The directory's links to lower and higher areas. Under the extent lock.
    pub(super) children: [Cell<Option<NonNull<Area>>>; 2],
    /// The first address of the stretch.
    pub(super) start: usize,
    /// The tables.
    pub(super) map: Map,
    /// The region that the stretch is part of.
    pub(super) region: NonNull<Region>,
}

impl Area {
    /// The region that this area is part of.
    #[inline]
    pub(super) fn region(&self) -> &Region {
        // SAFETY: an area lives in its region's memory, so the region is alive.
        unsafe { self.region.as_ref() }
    }
}

/// A chunk exactly as a source lent it.
#[derive(Clone, Copy)]
pub(crate) struct Loan {
    /// What the source returned.
    pub(super) chunk: NonNull<[u8]>,
    /// What it was asked for.
    pub(super) layout: Layout,
}

/// What a new region's memory is like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fresh {
    /// It may hold anything.
    Dirty,
    /// It is zero.
    Zero,
    /// It is zero, and its pages cost nothing until they are touched.
    OnDemand,
}

/// The header at the start of a region. Its cells are used only under the extent lock.
///
/// A region is laid out as: this header, the first area's tables, the blocks from `first` to
/// `limit`, and the areas that `extend` added.
pub(super) struct Region {
    /// The area for the memory that the region began with.
    pub(super) area: Area,
    /// The pointer that the region was given with, from which all others are derived.
    memory: NonNull<u8>,
    /// The address of the first block.
    pub(super) first: usize,
    /// The address after the last block.
    pub(super) limit: Cell<usize>,
    /// The address of the last byte given.
    pub(super) last: Cell<usize>,
    /// Areas that `extend` added.
    pub(super) extra_areas: Cell<usize>,
    /// Memory from here on is known to be zero, but for what a free range keeps in it.
    pub(super) untouched: Cell<usize>,
    /// The untouched memory is [`Fresh::OnDemand`].
    on_demand: bool,
    /// Who gets the region back, if it is a chunk.
    pub(super) loan: Option<Loan>,
    /// An `extend` is under way.
    pub(super) extending: Cell<bool>,
    /// The chunk was wholly free at the last trim, and has not been used since.
    pub(super) idle: Cell<bool>,
}

/// The address of the last of `len` bytes at `start`.
pub(super) fn last_address(start: usize, len: usize) -> Result<usize, RegionError> {
    if start == 0 {
        return Err(RegionError::Null);
    }
    let span = len.checked_sub(1).ok_or(RegionError::TooSmall)?;
    let last = start.checked_add(span).ok_or(RegionError::Wraps)?;
    if len > isize::MAX as usize {
        return Err(RegionError::TooLarge);
    }
    Ok(last)
}

/// The last quantum boundary in memory that ends with the byte at `last`. At the top of the
/// address space that gives up one quantum, so that no block's end wraps.
pub(super) fn aligned_end(last: usize) -> usize {
    last.saturating_add(1) & !(QUANTUM - 1)
}

/// Where a region's parts would go. Making one writes nothing.
pub(super) struct Plan {
    /// The region's pointer.
    memory: NonNull<u8>,
    /// The address of the last byte.
    pub(super) last: usize,
    /// The address of the header.
    header: usize,
    /// Pages that the blocks touch, at most.
    pages: usize,
    /// The address of the first block.
    first: usize,
}

impl Plan {
    /// Lays out `len` bytes at `memory`.
    pub(super) fn new(memory: *mut u8, len: usize) -> Result<Self, RegionError> {
        let last = last_address(memory.addr(), len)?;
        let memory = NonNull::new(memory).ok_or(RegionError::Null)?;
        let end = aligned_end(last);
        let fit = || {
            let header = memory.addr().get().checked_next_multiple_of(QUANTUM)?;
            let pages = end.div_ceil(PAGE).checked_sub(header / PAGE)?;
            let first = header.checked_add(Self::overhead(pages))?;
            (first < end).then_some(Self {
                memory,
                last,
                header,
                pages,
                first,
            })
        };
        fit().ok_or(RegionError::TooSmall)
    }

    /// The bytes before the first block of a region that touches `pages` pages.
    const fn overhead(pages: usize) -> usize {
        (size_of::<Region>() + Map::bytes(pages)).next_multiple_of(QUANTUM)
    }

    /// A size for a chunk, wherever it lies, in which a block of `layout` is sure to fit.
    pub(super) fn chunk_size_for(layout: Layout) -> Option<usize> {
        let blocks = layout.size().checked_add(layout.align().max(QUANTUM))?;
        // The tables describe themselves too, and are well under a 32nd of the whole.
        let pages = blocks / PAGE + blocks / PAGE / 32 + 4;
        blocks
            .checked_add(Self::overhead(pages))?
            .checked_next_multiple_of(PAGE)
    }

    /// The address of the first byte.
    pub(super) fn start(&self) -> usize {
        self.memory.addr().get()
    }

    /// Writes the header. Of the tables, that touches one bit for each 128 KiB.
    ///
    /// # Safety
    ///
    /// The planned memory is the heap's alone, until the region is removed.
    pub(super) unsafe fn build(&self, loan: Option<Loan>, fresh: Fresh) -> NonNull<Region> {
        // SAFETY: the header and the tables end before `first`, inside the memory, and are
        // aligned to a quantum and a word.
        unsafe {
            let region = self.memory.add(self.header - self.start()).cast::<Region>();
            let map = Map::new(region.add(1).cast(), self.header / PAGE, self.pages);
            region.write(Region {
                area: Area {
                    children: [const { Cell::new(None) }; 2],
                    start: self.start(),
                    map,
                    region,
                },
                memory: self.memory,
                first: self.first,
                limit: Cell::new(aligned_end(self.last)),
                last: Cell::new(self.last),
                extra_areas: Cell::new(0),
                untouched: Cell::new(match fresh {
                    Fresh::Dirty => usize::MAX,
                    Fresh::Zero | Fresh::OnDemand => self.first,
                }),
                on_demand: fresh == Fresh::OnDemand,
                loan,
                extending: Cell::new(false),
                idle: Cell::new(false),
            });
            region
        }
    }
}

impl Region {
    /// A pointer to `address`, which is in this region, with the region's provenance.
    #[inline]
    pub(super) fn pointer(&self, address: usize) -> NonNull<u8> {
        // SAFETY: no region includes address 0.
        unsafe { NonNull::new_unchecked(self.memory.as_ptr().with_addr(address)) }
    }

    /// Whether `address` is among the blocks.
    #[inline]
    pub(super) fn holds(&self, address: usize) -> bool {
        (self.first..self.limit.get()).contains(&address)
    }

    /// Whether a block that ends at `end` would have the source map pages that were never used.
    #[inline]
    pub(super) fn would_map(&self, end: usize) -> bool {
        self.on_demand && end > self.untouched.get()
    }

    /// All the bytes that the region was given.
    pub(super) fn len(&self) -> usize {
        self.last.get() - self.area.start + 1
    }
}
