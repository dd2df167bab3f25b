//! A region's header, and the areas whose maps describe it.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::map::{Map, Mark, Prefix};
use super::marks::Marks;
use super::row::Row;
use super::{PAGE, QUANTUM, RegionError};

/// A stretch of one region with its own [`Map`]; a node of a directory.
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

/// A chunk exactly as a source lent it.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    /// What the source returned.
    pub(super) chunk: NonNull<[u8]>,
    /// What it was asked for.
    pub(super) layout: Layout,
}

/// Where a region came from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The heap's owner added it, and may extend, shrink or remove it.
    Added,
    /// A source lent it, and gets it back.
    Loan(Loan),
    /// A [`contiguous`](super::Policy::contiguous) source gave it, and later chunks may join it.
    Gift,
}

/// What a new region's memory is like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fresh {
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
    /// The zeroed start of that area's map.
    pub(super) prefix: Cell<Prefix>,
    /// The address of the first block.
    pub(super) first: usize,
    /// The address after the last block.
    pub(super) limit: Cell<usize>,
    /// The address of the last byte given.
    pub(super) last: Cell<usize>,
    /// The areas for the memory that `extend` added.
    pub(super) row: Row,
    /// Memory from here on is known to be zero, but for what a free range keeps in it.
    pub(super) untouched: Cell<usize>,
    /// The untouched memory is [`Fresh::OnDemand`].
    pub(super) on_demand: bool,
    /// Where it came from.
    pub(super) origin: Origin,
    /// Its end is being moved.
    pub(super) busy: Cell<bool>,
    /// One very large block has it to itself, and its free ranges are set aside.
    pub(super) lone: Cell<bool>,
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

    /// A size for a chunk, wherever it lies, in which `size` bytes aligned to `align` surely fit.
    pub(super) fn chunk_size_for(size: usize, align: usize) -> Option<usize> {
        let blocks = size.checked_add(align.max(QUANTUM))?;
        // The tables also cover the pages that they lie in, which are well under a 32nd of the
        // chunk.
        let pages = blocks / PAGE + blocks / PAGE / 32 + 4;
        let chunk = blocks
            .checked_add(Self::overhead(pages))?
            .checked_next_multiple_of(PAGE)?;
        (chunk <= isize::MAX as usize).then_some(chunk)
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
    pub(super) unsafe fn build(&self, origin: Origin, fresh: Fresh) -> NonNull<Region> {
        let zeroed = fresh != Fresh::Dirty;
        self.memory.as_ptr().expose_provenance();
        // SAFETY: the caller gives the heap the planned memory. The header and the tables end
        // before `first`, inside the memory, and are aligned to a quantum and a word.
        unsafe {
            let region = self.memory.add(self.header - self.start()).cast::<Region>();
            let map = Map::new(region.add(1).cast(), self.header / PAGE, self.pages, zeroed);
            region.write(Region {
                area: Area {
                    children: [const { Cell::new(None) }; 2],
                    start: self.start(),
                    map,
                    region,
                },
                prefix: Cell::new(map.prefix(zeroed)),
                first: self.first,
                limit: Cell::new(aligned_end(self.last)),
                last: Cell::new(self.last),
                row: Row::new(),
                untouched: Cell::new(if zeroed { self.first } else { usize::MAX }),
                on_demand: fresh == Fresh::OnDemand,
                origin,
                busy: Cell::new(false),
                lone: Cell::new(false),
                idle: Cell::new(false),
            });
            region
        }
    }
}

impl Region {
    /// Whether `address` is among the blocks.
    #[inline]
    pub(super) fn holds(&self, address: usize) -> bool {
        (self.first..self.limit.get()).contains(&address)
    }

    /// Whether `len` bytes at `start` are among the blocks, and start on a quantum.
    #[inline]
    pub(super) fn spans(&self, start: usize, len: usize) -> bool {
        self.holds(start) && len <= self.limit.get() - start && start.is_multiple_of(QUANTUM)
    }

    /// Ends the blocks at `limit`. Unless that is a page boundary, it is marked as a block's start,
    /// so that the last block's length can be read from the next mark, as any other's is.
    pub(super) fn set_limit(&self, limit: usize) {
        self.limit.set(limit);
        if !limit.is_multiple_of(PAGE) {
            self.set_mark(limit, Mark::Block);
        }
    }

    /// All the bytes that the region was given.
    pub(super) fn len(&self) -> usize {
        self.last.get() - self.area.start + 1
    }
}
