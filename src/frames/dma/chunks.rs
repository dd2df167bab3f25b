//! A pool's records of its chunks. A chunk is a run of frames that is cut into blocks. The records
//! lie in the heap, out of the device's reach.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::slice;

/// Blocks in a word of bits.
const BITS: usize = usize::BITS as usize;

/// The record of a chunk. A bit for each block follows it, set while the block is in use.
#[repr(C)]
pub(super) struct Record {
    /// The chunk's physical address.
    address: u64,
    /// Its blocks in use.
    used: usize,
    /// The chunk that was added before this one.
    older: Option<Chunk>,
    /// The next chunk with a free block, if this has one.
    next_open: Option<Chunk>,
}

/// A pointer to a record and its bits.
pub(super) type Chunk = NonNull<Record>;

/// All chunks of a pool.
///
/// # Invariants
///
/// Each listed record is a live allocation of the pool's heap, with the [`layout`](Self::layout)
/// for `blocks`, and is used only through this value. The open list has only chunks with a free
/// block. It has all of them, unless [`pop`](Self::pop) has been called.
pub(super) struct Chunks {
    /// Blocks in a chunk.
    blocks: usize,
    /// The head of the list of all.
    newest: Option<Chunk>,
    /// The head of the list of those with a free block.
    open: Option<Chunk>,
    /// Blocks in use.
    pub(super) used: usize,
}

// SAFETY: records are plain data, and by the type's invariant only the holder of this value uses
// them.
unsafe impl Send for Chunks {}

impl Chunks {
    /// No chunks yet, of `blocks` blocks each.
    pub(super) const fn new(blocks: usize) -> Self {
        Self {
            blocks,
            newest: None,
            open: None,
            used: 0,
        }
    }

    /// The layout of a record with bits for `blocks` blocks, which are at most 65,536.
    fn layout(blocks: usize) -> Layout {
        let size = size_of::<Record>() + blocks.div_ceil(BITS) * size_of::<usize>();
        Layout::from_size_align(size, align_of::<Record>()).expect("a few KiB at most")
    }

    /// A record for a chunk of `blocks` free blocks at `address`, if `heap` has room.
    pub(super) fn make(heap: &dyn GlobalAlloc, address: u64, blocks: usize) -> Option<Chunk> {
        // SAFETY: the layout holds a `Record`, so its size is not 0, and the write is in bounds.
        // Zeroes are a valid record with no links and no block in use.
        unsafe {
            let chunk = NonNull::new(heap.alloc_zeroed(Self::layout(blocks)))?.cast::<Record>();
            (*chunk.as_ptr()).address = address;
            Some(chunk)
        }
    }

    /// Frees the record of `chunk`, and returns the chunk's address.
    ///
    /// # Safety
    ///
    /// It is from [`make`](Self::make) with this `heap` and `blocks`, and is in no list.
    pub(super) unsafe fn unmake(heap: &dyn GlobalAlloc, chunk: Chunk, blocks: usize) -> u64 {
        // SAFETY: the caller promises that `make` allocated the record from `heap` for `blocks`, so
        // with this layout, and that no list leads to it.
        unsafe {
            let address = chunk.as_ref().address;
            heap.dealloc(chunk.as_ptr().cast(), Self::layout(blocks));
            address
        }
    }

    /// The record and the bits of `chunk`.
    ///
    /// # Safety
    ///
    /// `chunk` is in this value's list.
    unsafe fn open_up(&mut self, chunk: Chunk) -> (&mut Record, &mut [usize]) {
        // SAFETY: the caller promises that the chunk is listed. By the type's invariant its record
        // is then live, is followed by this many words, and is used only through `self`, which the
        // result borrows.
        unsafe {
            let bits = chunk.add(1).cast().as_ptr();
            let bits = slice::from_raw_parts_mut(bits, self.blocks.div_ceil(BITS));
            (&mut *chunk.as_ptr(), bits)
        }
    }

    /// Every chunk, and its address.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Chunk, u64)> {
        // SAFETY: only listed chunks are visited. By the type's invariant their records are live,
        // and they cannot change while `self` is borrowed.
        let record = |chunk: Chunk| unsafe { chunk.as_ref() };
        core::iter::successors(self.newest, move |&chunk| record(chunk).older)
            .map(move |chunk| (chunk, record(chunk).address))
    }

    /// Adds `chunk`.
    ///
    /// # Safety
    ///
    /// It is from [`make`](Self::make) with the pool's heap and number of blocks, and is in no list.
    pub(super) unsafe fn add(&mut self, chunk: Chunk) {
        // SAFETY: the caller promises that the record is from `make` and in no list, so it is live
        // and nothing else uses it.
        let record = unsafe { &mut *chunk.as_ptr() };
        record.older = self.newest.replace(chunk);
        if record.used < self.blocks {
            record.next_open = self.open.replace(chunk);
        }
    }

    /// Takes a free block, and returns its chunk, the chunk's address and its index.
    pub(super) fn take(&mut self) -> Option<(Chunk, u64, usize)> {
        let (chunk, blocks) = (self.open?, self.blocks);
        // SAFETY: the chunk heads the open list, and every open chunk is in the list of all.
        let (record, bits) = unsafe { self.open_up(chunk) };
        // The bits past the last block are clear too. But the chunk has a free block, so its lowest
        // clear bit is a real one.
        let word = bits.iter().position(|&word| word != usize::MAX)?;
        let bit = bits[word].trailing_ones() as usize;
        bits[word] |= 1 << bit;
        record.used += 1;
        let address = record.address;
        if record.used == blocks {
            self.open = record.next_open;
        }
        self.used += 1;
        Some((chunk, address, word * BITS + bit))
    }

    /// Whether the block with this `index` in `chunk` is in use.
    ///
    /// # Safety
    ///
    /// `chunk` is in this value's list.
    pub(super) unsafe fn is_used(&mut self, chunk: Chunk, index: usize) -> bool {
        // SAFETY: the caller promises that the chunk is in this value's list.
        unsafe { self.open_up(chunk) }.1[index / BITS] >> (index % BITS) & 1 != 0
    }

    /// Frees the block with this `index` in `chunk`.
    ///
    /// # Safety
    ///
    /// `chunk` is in this value's list, and the caller owns the block and gives it up.
    pub(super) unsafe fn put(&mut self, chunk: Chunk, index: usize) {
        let (open, blocks) = (self.open, self.blocks);
        // SAFETY: the caller promises that the chunk is in this value's list.
        let (record, bits) = unsafe { self.open_up(chunk) };
        bits[index / BITS] ^= 1 << (index % BITS);
        record.used -= 1;
        if record.used + 1 == blocks {
            record.next_open = open;
            self.open = Some(chunk);
        }
        self.used -= 1;
    }

    /// Takes out the chunks with no block in use, and returns them.
    pub(super) fn split_off_idle(&mut self) -> Self {
        let mut idle = Self::new(self.blocks);
        let mut all = core::mem::replace(self, Self::new(idle.blocks));
        self.used = all.used;
        while let Some(chunk) = all.pop() {
            // SAFETY: by the type's invariant the record is live and from `make`, and `pop` has
            // unlisted it. Both new lists are for the same heap and number of blocks.
            unsafe {
                let is_idle = chunk.as_ref().used == 0;
                if is_idle { &mut idle } else { &mut *self }.add(chunk);
            }
        }
        idle
    }

    /// Unlists the newest chunk, and returns it. This also empties the open list, so it is only for
    /// taking the whole value apart.
    pub(super) fn pop(&mut self) -> Option<Chunk> {
        let chunk = self.newest?;
        // SAFETY: the chunk is listed, so by the type's invariant its record is live. INVARIANT:
        // the open list is emptied, so it cannot lead to an unlisted chunk.
        (self.newest, self.open) = (unsafe { chunk.as_ref() }.older, None);
        Some(chunk)
    }
}
