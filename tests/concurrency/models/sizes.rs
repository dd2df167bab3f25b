//! A live block's size, which a free without one reads from the address map without the lock.

use std::alloc::GlobalAlloc;
use std::ptr::NonNull;

use umalloc::platform::{Pinned, model};
use umalloc::source::NoSource;
use umalloc::{HeapOn, Reclaim};

use crate::support::two_cpus::{TwoCpus, on_second_cpu};
use crate::support::{KIB, MIB, layout};

/// The size of a slab, and its alignment.
const SLAB: usize = 32 * KIB;
/// The bytes that a leaf of the map describes.
const SPAN: usize = 256 * KIB;
/// The bytes that a word of a leaf describes. A region's spans start at a multiple of this.
const WORD_SPAN: usize = 64 * size_of::<usize>();
/// A size that has no buckets in these small heaps. Such a block is cut from the start of the shortest
/// range that holds it.
const BLOCK: usize = 2048;
/// The largest size that slabs have. The two ends of such an item are in different words of the map.
const ITEM: usize = 1024;
/// What fresh memory is full of. Read as a word of the map, it shows a slab of small items.
const DIRT: usize = 0x1d;

/// A heap, and the memory that its regions are made of.
struct Machine {
    heap: HeapOn<TwoCpus<Pinned>, NoSource, 2>,
    /// The memory, which starts at a multiple of [`SLAB`].
    memory: NonNull<[u8]>,
}

// SAFETY: the pointer is only used to make regions, and the heap is `Sync`.
unsafe impl Sync for Machine {}

impl Machine {
    /// The byte at `offset` in the memory.
    fn at(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.memory.len());
        self.memory.cast::<u8>().as_ptr().wrapping_add(offset)
    }

    /// Adds the memory from `start` to `end` as a region.
    fn add(&self, start: usize, end: usize) {
        let len = self.at(end).addr() - self.at(start).addr();
        // SAFETY: the memory outlives the heap, which refuses what it has already.
        unsafe { self.heap.add_region(self.at(start), len) }.unwrap();
    }

    /// Allocates `size` bytes for good, and returns their offset in the memory.
    fn alloc(&self, size: usize) -> usize {
        let block = self
            .heap
            .try_alloc(layout(size, 16), umalloc::AllocFlags::empty());
        block.unwrap().addr().get().wrapping_sub(self.at(0).addr())
    }

    /// The live block at `offset`, which may be in another region than the memory's.
    fn block(&self, offset: usize) -> NonNull<u8> {
        let address = self.at(0).addr().wrapping_add(offset);
        NonNull::new(std::ptr::with_exposed_provenance_mut(address)).unwrap()
    }

    /// The size of the live block at `offset`. The first call offers its region to the look-up.
    fn size(&self, offset: usize) -> usize {
        // SAFETY: the models pass only live blocks.
        unsafe { self.heap.usable_size(self.block(offset)) }
    }

    /// Checks that the block at `offset` has `size` bytes, whenever `change` runs on the other CPU.
    fn keeps_size(&self, offset: usize, size: usize, change: impl FnOnce() + Send) {
        let (read, change) = (|| self.size(offset), || on_second_cpu(change));
        // SAFETY: the memory is initialised, and only this heap uses it.
        assert_eq!(unsafe { model::race(self.memory, read, change) }.0, size);
        assert_eq!(self.size(offset), size);
        self.heap.check().unwrap();
    }

    /// Returns the only live item of a new slab at the offset `slab`: the one that has `byte`.
    fn lone_item(&self, slab: usize, byte: usize) -> usize {
        let (item, others): (Vec<_>, _) = (0..64)
            .map(|_| self.alloc(ITEM))
            .partition(|&item| byte.wrapping_sub(item) < ITEM);
        for other in others {
            // SAFETY: it is live, and is not used again.
            unsafe {
                self.heap
                    .dealloc(self.block(other).as_ptr(), layout(ITEM, 16))
            };
        }
        self.heap.reclaim(Reclaim::DrainCpu);
        assert_eq!((self.slabs(), item[0] / SLAB), (1, slab / SLAB));
        item[0]
    }

    /// How many slabs the heap has.
    fn slabs(&self) -> usize {
        self.heap.zones().map(|zone| zone.slabs).sum()
    }

    /// Dissolves the slabs, by trying to take back the region at `start`.
    fn dissolve(&self, start: usize) {
        self.heap.remove_region(self.at(start)).unwrap_err();
    }

    /// Adds a slab's worth of memory to the region that ends at `end`, which outgrows its map.
    fn extend(&self, end: usize) {
        let len = self.at(end + SLAB).addr() - self.at(end).addr();
        // SAFETY: that is more of the same memory, and no model has another region there.
        unsafe { self.heap.extend(self.at(end), len) }.unwrap();
    }
}

/// Runs `scenario` for every schedule with one preemption, which is enough since a reader may also
/// see any earlier part of a change. It has `bytes` of dirty memory and a heap that has none of it.
/// If the heap is `ample`, it has a region elsewhere that is long enough for it to make slabs.
fn explore(bytes: usize, ample: bool, scenario: fn(&Machine)) {
    model::explore(1, move || {
        let mut dirt = vec![DIRT; (bytes + SLAB) / size_of::<usize>()];
        let mut elsewhere = Vec::<u8>::with_capacity(if ample { 5 * MIB } else { 0 });
        let start = dirt.as_mut_ptr().cast::<u8>();
        let start = NonNull::new(start.wrapping_add(start.align_offset(SLAB))).unwrap();
        let machine = Machine {
            heap: HeapOn::new(),
            memory: NonNull::slice_from_raw_parts(start, bytes),
        };
        if ample {
            // SAFETY: nothing else uses that memory, and it outlives the heap.
            unsafe { machine.heap.add_region(elsewhere.as_mut_ptr(), 5 * MIB) }.unwrap();
        }
        scenario(&machine);
    });
}

#[test]
fn lookup_against_a_larger_region_that_takes_its_entry() {
    explore(40 * KIB, false, |machine| {
        machine.add(0, 4 * KIB);
        let block = machine.alloc(BLOCK);
        machine.size(block);
        machine.add(4 * KIB, 40 * KIB);
        let other = machine.alloc(2 * BLOCK);
        // So the wrong region's map would show a block there too.
        assert_eq!(other % WORD_SPAN, block % WORD_SPAN);
        machine.keeps_size(block, BLOCK, || assert_eq!(machine.size(other), 2 * BLOCK));
    });
}

#[test]
fn lookup_never_finds_the_region_that_had_the_memory_before() {
    explore(8 * KIB, false, |machine| {
        machine.add(0, 8 * KIB);
        // SAFETY: the block is live. Once its region is removed, that memory is the model's.
        unsafe {
            machine.heap.free(machine.block(machine.alloc(BLOCK)));
            machine.heap.remove_region(machine.at(0)).unwrap();
            // Following the old map now crashes.
            machine.at(0).write_bytes(0, KIB);
        }
        machine.add(KIB, 8 * KIB);
        let [block, other] = [BLOCK; 2].map(|size| machine.alloc(size));
        machine.keeps_size(block, BLOCK, || assert_eq!(machine.size(other), BLOCK));
    });
}

#[test]
fn lookup_against_the_removal_of_another_region() {
    explore(10 * KIB, false, |machine| {
        machine.add(0, 4 * KIB);
        machine.add(4 * KIB, 10 * KIB);
        let [block, other] = [BLOCK; 2].map(|size| machine.alloc(size));
        machine.size(block);
        // SAFETY: it is live, and is not used again.
        unsafe { machine.heap.free(machine.block(other)) };
        machine.keeps_size(block, BLOCK, || {
            let len = machine.heap.remove_region(machine.at(4 * KIB)).unwrap();
            // SAFETY: that memory is the model's again.
            unsafe { machine.at(4 * KIB).write_bytes(0, len) };
        });
    });
}

#[test]
fn map_against_the_zeroing_of_a_blank_leaf() {
    explore(2 * SPAN + 64 * KIB, false, |machine| {
        machine.add(0, 2 * SPAN + 64 * KIB);
        // No mark is in the second span. A slab around the next block would start there.
        let long = machine.alloc(2 * SPAN);
        let (block, size) = (machine.alloc(40_000), 40_000);
        assert!(block / SLAB * SLAB < long / WORD_SPAN * WORD_SPAN + 2 * SPAN);
        machine.size(block);
        machine.keeps_size(block, size, || {
            let (long, old) = (machine.block(long).as_ptr(), layout(2 * SPAN, 16));
            // SAFETY: the block is live, and has that layout.
            let shrunk = unsafe { machine.heap.realloc(long, old, SPAN + SPAN / 2) };
            assert_eq!(shrunk, long);
        });
    });
}

/// The start and the end of a region with room for one slab, at the offset [`SLAB`], and little else.
const ONE_SLAB: (usize, usize) = (SLAB - 8 * KIB, 2 * SLAB + KIB);

#[test]
fn map_against_the_dissolving_of_the_slab() {
    explore(3 * SLAB, true, |machine| {
        machine.add(ONE_SLAB.0, ONE_SLAB.1);
        let item = machine.lone_item(SLAB, SLAB + 4 * KIB);
        machine.size(item);
        machine.keeps_size(item, ITEM, || machine.dissolve(ONE_SLAB.0));
        assert_eq!(machine.slabs(), 0);
    });
}

#[test]
fn map_against_a_slab_that_dissolves_while_its_region_is_longer() {
    explore(4 * SLAB, true, |machine| {
        let (start, end) = ONE_SLAB;
        machine.add(start, end);
        let item = machine.lone_item(SLAB, SLAB + 4 * KIB);
        machine.size(item);
        machine.keeps_size(item, ITEM, || {
            machine.extend(end);
            machine.dissolve(start);
            (machine.heap.shrink_region(machine.at(end + SLAB), SLAB)).unwrap();
        });
        assert_eq!(machine.slabs(), 0);
    });
}

/// An extended region's new map shares the whole leaves with the old one, and copies the last.
#[test]
fn map_against_an_extension_that_parts_the_two_ends_of_an_item() {
    explore(SPAN + 3 * SLAB, true, |machine| {
        let (start, end) = (20 * KIB, SPAN + SLAB + KIB);
        machine.add(start, end);
        let first = machine.alloc(SPAN - SLAB);
        let item = machine.lone_item(SPAN, first / WORD_SPAN * WORD_SPAN + SPAN - 1);
        machine.keeps_size(item, ITEM, || {
            // So a reader may miss the look-up once, and then find the map that is about to go.
            machine.size(item);
            machine.extend(end);
            machine.dissolve(start);
        });
        assert_eq!(machine.slabs(), 0);
    });
}
