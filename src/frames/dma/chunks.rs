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
    address: Cell<u64>,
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
/// The record is a live allocation from [`make`](Self::make). It is used under its pool's lock, or
/// by the one caller that has it while it is in no list.
#[derive(Clone, Copy)]
pub(super) struct Chunk(NonNull<Record>);

// SAFETY: a record is plain data, and by the invariant only one CPU at a time uses it.
unsafe impl Send for Chunk {}

impl Chunk {
    /// The layout of a record with bits for `blocks` blocks, which are at most 65,536.
    fn layout(blocks: usize) -> Layout {
        let size = size_of::<Record>() + blocks.div_ceil(BITS) * size_of::<usize>();
        Layout::from_size_align(size, align_of::<Record>()).expect("a few KiB at most")
    }

    /// A record of `blocks` free blocks, if `heap` has room.
    pub(super) fn make(heap: &dyn GlobalAlloc, blocks: usize) -> Option<Self> {
        // SAFETY: the layout holds a `Record`, so its size is not 0. INVARIANT: zeroes are a valid
        // record with no links and no block in use.
        NonNull::new(unsafe { heap.alloc_zeroed(Self::layout(blocks)) }.cast()).map(Self)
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
        // SAFETY: by the invariant it is live, and no other CPU is using it.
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
    chunk: Chunk,
    /// That chunk's physical address.
    pub(super) chunk_address: u64,
    /// Its number in the chunk.
    pub(super) index: usize,
}

/// The list of records whose frames have gone back. They are kept so that a free never calls the heap.
pub(super) const SPARE: usize = 0;
/// The list of chunks with a free block, and one in use.
pub(super) const OPEN: usize = 1;
/// The list of chunks with no free block.
pub(super) const FULL: usize = 2;

/// All chunks of a pool.
///
/// # Invariants
///
/// Each listed record was made for `blocks` blocks, and is in the list that its count says.
pub(super) struct Chunks {
    /// Blocks in a chunk.
    blocks: usize,
    /// The first chunk of each list.
    lists: [Option<Chunk>; 3],
    /// Blocks in use.
    pub(super) used: usize,
}

impl Chunks {
    /// No chunks yet, of `blocks` blocks each.
    pub(super) fn new(blocks: usize) -> Self {
        let (lists, used) = ([None; 3], 0);
        Self {
            blocks,
            lists,
            used,
        }
    }

    /// The start of the list in which `chunk` belongs.
    fn list_of(&mut self, chunk: Chunk) -> &mut Option<Chunk> {
        &mut self.lists[match chunk.record().used.get() {
            0 => SPARE,
            used if used < self.blocks => OPEN,
            _ => FULL,
        }]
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

    /// Takes out the first chunk of a `list`.
    pub(super) fn pop(&mut self, list: usize) -> Option<Chunk> {
        self.lists[list].inspect(|&first| self.unlist(first))
    }

    /// Marks a `block` as in use or as free, whichever it was not, and lists its chunk.
    ///
    /// # Safety
    ///
    /// The chunk was made for this pool, is in no list, and has such a block.
    unsafe fn flip(&mut self, Block { chunk, index, .. }: Block) {
        // SAFETY: the caller promises that it is a block of the chunk.
        let (word, record) = (unsafe { chunk.word(index) }, chunk.record());
        let bit = 1 << (index % BITS);
        let change = if word.replace(word.get() ^ bit) & bit == 0 {
            1
        } else {
            -1
        };
        record
            .used
            .set(record.used.get().wrapping_add_signed(change));
        self.used = self.used.wrapping_add_signed(change);
        let next = self.list_of(chunk).replace(chunk);
        record.next.set(next);
        next.inspect(|next| next.record().previous.set(Some(chunk)));
    }

    /// Takes a free block, if there is one.
    pub(super) fn take(&mut self) -> Option<Block> {
        let chunk = self.pop(OPEN)?;
        // SAFETY: an open chunk has a free block, and it has just been unlisted.
        Some(unsafe { self.take_from(chunk, chunk.record().address.get()) })
    }

    /// Takes a block of `chunk`, whose frames are at `chunk_address`, and lists the chunk.
    ///
    /// # Safety
    ///
    /// It was made for this pool, is in no list, and has a free block.
    pub(super) unsafe fn take_from(&mut self, chunk: Chunk, chunk_address: u64) -> Block {
        chunk.record().address.set(chunk_address);
        let mut index = 0;
        // SAFETY: the caller promises a free block, so the search ends at one, before it comes to the
        // clear bits past the last block.
        unsafe {
            while chunk.word(index).get() == usize::MAX {
                index += BITS;
            }
            index += chunk.word(index).get().trailing_ones() as usize;
            let block = Block {
                chunk,
                chunk_address,
                index,
            };
            self.flip(block);
            block
        }
    }

    /// Frees `block`, and returns whether it was its chunk's last, so that the frames must go back.
    ///
    /// # Safety
    ///
    /// The block is this pool's. The caller owns it, and gives it up.
    pub(super) unsafe fn put(&mut self, block: Block) -> bool {
        self.unlist(block.chunk);
        // SAFETY: the caller promises that it is a block of this pool, and its chunk is unlisted.
        unsafe { self.flip(block) };
        block.chunk.record().used.get() == 0
    }

    /// The first block for which `index_in` gives a number from its chunk's address, and whether it
    /// is in use. Chunks whose frames have gone back count, if no other has the block.
    pub(super) fn find(&self, index_in: impl Fn(u64) -> Option<usize>) -> Option<(Block, bool)> {
        let chunks = |first| iter::successors(first, |chunk: &Chunk| chunk.record().next.get());
        self.lists
            .into_iter()
            .rev()
            .flat_map(chunks)
            .find_map(|chunk| {
                let chunk_address = chunk.record().address.get();
                let index = index_in(chunk_address).filter(|&index| index < self.blocks)?;
                // SAFETY: by the invariant the chunk has `blocks` blocks.
                let is_used = unsafe { chunk.word(index) }.get() >> (index % BITS) & 1 != 0;
                Some((
                    Block {
                        chunk,
                        chunk_address,
                        index,
                    },
                    is_used,
                ))
            })
    }
}
