//! A pool's records of its chunks. A chunk is a run of frames that is cut into blocks. The records
//! lie in the heap, out of the device's reach, which a zone's slab headers and free ranges are not.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::iter;
use core::ptr::NonNull;

/// Blocks in a word of bits.
const BITS: usize = usize::BITS as usize;

/// The record of a chunk. A bit for each block follows it, set while the block is in use.
#[repr(C)]
struct Record {
    /// The chunk's physical address.
    address: u64,
    /// Its blocks in use.
    used: Cell<usize>,
    /// The chunk before it in its list.
    previous: Cell<Option<Chunk>>,
    /// The chunk after it.
    next: Cell<Option<Chunk>>,
}

/// A pointer to a record and its bits.
///
/// # Invariants
///
/// The record is a live allocation from [`make`](Self::make). Its cells are used under its pool's
/// lock, or by the one caller that has it while it is in no list.
#[derive(Clone, Copy)]
pub(super) struct Chunk(NonNull<Record>);

// SAFETY: a record is plain data, and by the invariant only one CPU at a time uses its cells.
unsafe impl Send for Chunk {}

impl Chunk {
    /// The layout of a record with bits for `blocks` blocks, which are at most 65,536.
    fn layout(blocks: usize) -> Layout {
        let size = size_of::<Record>() + blocks.div_ceil(BITS) * size_of::<usize>();
        Layout::from_size_align(size, align_of::<Record>()).expect("a few KiB at most")
    }

    /// A record of `blocks` free blocks at `address`, if `heap` has room.
    pub(super) fn make(heap: &dyn GlobalAlloc, blocks: usize, address: u64) -> Option<Self> {
        // SAFETY: the layout holds a `Record`, so its size is not 0. INVARIANT: zeroes are a valid
        // record with no links and no block in use.
        unsafe {
            let mut record =
                NonNull::new(heap.alloc_zeroed(Self::layout(blocks)).cast::<Record>())?;
            record.as_mut().address = address;
            Some(Self(record))
        }
    }

    /// The chunk's physical address.
    pub(super) fn address(self) -> u64 {
        self.record().address
    }

    /// Frees the record.
    ///
    /// # Safety
    ///
    /// It was made with this `heap` and `blocks`, and no copy of this value is used again.
    pub(super) unsafe fn unmake(self, heap: &dyn GlobalAlloc, blocks: usize) {
        // SAFETY: the caller promises that `make` allocated it from `heap` with this layout.
        unsafe { heap.dealloc(self.0.as_ptr().cast(), Self::layout(blocks)) };
    }

    /// The record.
    fn record(&self) -> &Record {
        // SAFETY: by the invariant it is live, and its address is not written again.
        unsafe { self.0.as_ref() }
    }

    /// The word with the bit of the block numbered `index`.
    ///
    /// # Safety
    ///
    /// The chunk has such a block.
    unsafe fn word(&self, index: usize) -> &Cell<usize> {
        // SAFETY: the caller promises that the word is among those after the record, for which the
        // invariant holds too.
        unsafe { self.0.add(1).cast().add(index / BITS).as_ref() }
    }
}

/// A block, by its place in the records.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// Its chunk.
    pub(super) chunk: Chunk,
    /// Its number in the chunk.
    pub(super) index: usize,
}

/// All chunks of a pool.
///
/// # Invariants
///
/// Each listed record was made for `blocks` blocks, and has one of them in use, and is in the list that
/// its count says.
pub(super) struct Chunks {
    /// Blocks in a chunk.
    blocks: usize,
    /// The first of the chunks with a free block, and the first of the full ones.
    lists: [Option<Chunk>; 2],
    /// Blocks in use.
    pub(super) used: usize,
}

impl Chunks {
    /// No chunks yet, of `blocks` blocks each.
    pub(super) fn new(blocks: usize) -> Self {
        let (lists, used) = ([None; 2], 0);
        Self {
            blocks,
            lists,
            used,
        }
    }

    /// The start of the list in which `chunk` belongs.
    fn list_of(&mut self, chunk: Chunk) -> &mut Option<Chunk> {
        &mut self.lists[usize::from(chunk.record().used.get() == self.blocks)]
    }

    /// Takes `chunk` out of its list.
    fn unlist(&mut self, chunk: Chunk) {
        let (previous, next) = (chunk.record().previous.take(), chunk.record().next.get());
        match previous {
            Some(previous) => previous.record().next.set(next),
            None => *self.list_of(chunk) = next,
        }
        next.inspect(|next| next.record().previous.set(previous));
    }

    /// Adds `chunk`, which is in no list, to the one in which it belongs.
    fn list(&mut self, chunk: Chunk) {
        let next = self.list_of(chunk).replace(chunk);
        chunk.record().next.set(next);
        next.inspect(|next| next.record().previous.set(Some(chunk)));
    }

    /// Takes out any chunk, for a pool that is being dropped.
    pub(super) fn pop(&mut self) -> Option<Chunk> {
        self.lists[0]
            .or(self.lists[1])
            .inspect(|&first| self.unlist(first))
    }

    /// Takes a free block, if there is one.
    pub(super) fn take(&mut self) -> Option<Block> {
        let chunk = self.lists[0]?;
        self.unlist(chunk);
        // SAFETY: a chunk of that list has a free block, and it has just been unlisted.
        Some(unsafe { self.take_from(chunk) })
    }

    /// Takes a block of `chunk`, and lists the chunk.
    ///
    /// # Safety
    ///
    /// It was made for this pool, is in no list, and has a free block.
    pub(super) unsafe fn take_from(&mut self, chunk: Chunk) -> Block {
        let mut index = 0;
        // SAFETY: the caller promises a free block, so the search ends at one, before it comes to the
        // clear bits past the last block.
        unsafe {
            while chunk.word(index).get() == usize::MAX {
                index += BITS;
            }
            index += chunk.word(index).get().trailing_ones() as usize;
            chunk.word(index).update(|word| word | 1 << (index % BITS));
        }
        chunk.record().used.update(|used| used + 1);
        self.used += 1;
        self.list(chunk);
        Block { chunk, index }
    }

    /// Frees a block, and returns whether it was its chunk's last. The chunk is then in no list.
    ///
    /// # Safety
    ///
    /// The block is this pool's. The caller owns it, and gives it up.
    pub(super) unsafe fn put(&mut self, Block { chunk, index }: Block) -> bool {
        self.unlist(chunk);
        // SAFETY: the caller promises that it is a block of the chunk.
        unsafe { chunk.word(index) }.update(|word| word & !(1 << (index % BITS)));
        chunk.record().used.update(|used| used - 1);
        self.used -= 1;
        let was_last = chunk.record().used.get() == 0;
        if !was_last {
            self.list(chunk);
        }
        was_last
    }

    /// The first block for which `index_in` gives a number from its chunk's address, and whether it
    /// is in use.
    pub(super) fn find(&self, index_in: impl Fn(u64) -> Option<usize>) -> Option<(Block, bool)> {
        let list = |first| iter::successors(first, |chunk: &Chunk| chunk.record().next.get());
        self.lists.into_iter().flat_map(list).find_map(|chunk| {
            let index = index_in(chunk.address()).filter(|&index| index < self.blocks)?;
            // SAFETY: by the invariant the chunk has `blocks` blocks.
            let is_used = unsafe { chunk.word(index) }.get() >> (index % BITS) & 1 != 0;
            Some((Block { chunk, index }, is_used))
        })
    }
}
