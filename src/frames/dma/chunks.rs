//! A pool's records of its chunks. They lie in the heap, out of the device's reach.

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
/// Each chunk in either list is a live block of the pool's heap, with the [`layout`](Self::layout),
/// and is used only through this value. The open list has exactly those with a free block.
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

// SAFETY: by the invariant, the records go wherever this value goes.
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
        // SAFETY: the layout is not empty. Zeroes are a record without links, and clear bits.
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
        // SAFETY: the caller owns the record, which has this layout.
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
    /// It is one of these chunks.
    unsafe fn open_up(&mut self, chunk: Chunk) -> (&mut Record, &mut [usize]) {
        // SAFETY: by the invariant it is live, has this many words after it, and is used only
        // through `self`, which stays borrowed.
        unsafe {
            let bits = chunk.add(1).cast().as_ptr();
            let bits = slice::from_raw_parts_mut(bits, self.blocks.div_ceil(BITS));
            (&mut *chunk.as_ptr(), bits)
        }
    }

    /// Every chunk, and its address.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Chunk, u64)> {
        // SAFETY: listed chunks are live, and `self` stays borrowed.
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
        // SAFETY: the caller gives it to us.
        let record = unsafe { &mut *chunk.as_ptr() };
        record.older = self.newest.replace(chunk);
        if record.used < self.blocks {
            record.next_open = self.open.replace(chunk);
        }
    }

    /// Takes a free block, and returns its chunk, the chunk's address and its index.
    pub(super) fn take(&mut self) -> Option<(Chunk, u64, usize)> {
        let (chunk, blocks) = (self.open?, self.blocks);
        // SAFETY: it is listed.
        let (record, bits) = unsafe { self.open_up(chunk) };
        // It has a free block, so its lowest clear bit is one.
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
    /// It is one of these chunks.
    pub(super) unsafe fn is_used(&mut self, chunk: Chunk, index: usize) -> bool {
        // SAFETY: the contract is the same.
        unsafe { self.open_up(chunk) }.1[index / BITS] >> (index % BITS) & 1 != 0
    }

    /// Frees the block with this `index` in `chunk`.
    ///
    /// # Safety
    ///
    /// It is one of these chunks, and the block is in use.
    pub(super) unsafe fn put(&mut self, chunk: Chunk, index: usize) {
        let (open, blocks) = (self.open, self.blocks);
        // SAFETY: the caller says that it is ours.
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
            // SAFETY: it has left its lists, and the pool is the same.
            unsafe {
                let is_idle = chunk.as_ref().used == 0;
                if is_idle { &mut idle } else { &mut *self }.add(chunk);
            }
        }
        idle
    }

    /// Takes out the newest chunk, of lists that are being taken apart.
    pub(super) fn pop(&mut self) -> Option<Chunk> {
        let chunk = self.newest?;
        // SAFETY: it is listed. INVARIANT: no block is taken from these lists again.
        (self.newest, self.open) = (unsafe { chunk.as_ref() }.older, None);
        Some(chunk)
    }
}
