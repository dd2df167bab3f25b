//! Tests of this layer alone, and plain memory for those of the layers above.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::vec::Vec;

use super::{Extents, Owner, PAGE, Purpose, RegionError, Release, ShrinkError, Source, padded};
use crate::platform::{FaultKind, Pinned, Platform};

std::thread_local! {
    /// The CPU that this thread plays.
    static CPU: core::cell::Cell<usize> = const { core::cell::Cell::new(0) };
}

/// CPUs that take turns on a test's thread, with the guard `G`.
pub(crate) struct Turns<G = crate::platform::Hinted>(core::marker::PhantomData<G>);

// SAFETY: each heap is used by one thread, which changes its CPU only between calls.
unsafe impl<G: crate::platform::Guard> Platform for Turns<G> {
    type Guard = G;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn cpu() -> Option<usize> {
        Some(CPU.get())
    }
}

/// The same, where no CPU can empty another's cache.
pub(crate) type PinnedTurns = Turns<Pinned>;

/// Runs `work` as the second CPU.
pub(crate) fn on_second_cpu<R>(work: impl FnOnce() -> R) -> R {
    CPU.set(1);
    let result = work();
    CPU.set(0);
    result
}

/// Dirty memory on a page boundary.
pub(crate) struct Arena(NonNull<u8>, Layout);

impl Arena {
    /// `len` new bytes.
    fn new(len: usize) -> Self {
        let layout = Layout::from_size_align(len, PAGE).unwrap();
        // SAFETY: no test asks for 0 bytes, and the block has `len`.
        unsafe {
            let start = NonNull::new(std::alloc::alloc(layout)).unwrap();
            start.write_bytes(0xa5, len);
            Self(start, layout)
        }
    }

    /// `len` new bytes, as a region of `extents`.
    ///
    /// # Safety
    ///
    /// The extents are not used after the result is dropped.
    pub(crate) unsafe fn given_to(extents: &Extents, len: usize) -> Self {
        let arena = Self::new(len);
        // SAFETY: the memory is new, and the caller keeps it.
        unsafe { extents.add::<Turns>(arena.0.as_ptr(), len) }.unwrap();
        arena
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { std::alloc::dealloc(self.0.as_ptr(), self.1) };
    }
}

/// A source over the system's allocator. It counts the chunks on loan; relaxed, for one thread.
#[derive(Default)]
pub(crate) struct Lender(AtomicUsize);

impl Lender {
    /// The chunks on loan.
    pub(crate) fn chunks(&self) -> usize {
        self.0.load(Relaxed)
    }
}

// SAFETY: each chunk is a block of the system's, with the layout that was asked for.
unsafe impl Source for Lender {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        // SAFETY: a chunk is never empty.
        let start = NonNull::new(unsafe { std::alloc::alloc(layout) })?;
        self.0.fetch_add(1, Relaxed);
        Some(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        self.0.fetch_sub(1, Relaxed);
        // SAFETY: the chunk came from `acquire`, with this layout.
        unsafe { std::alloc::dealloc(chunk.as_ptr().cast(), layout) };
    }
}

/// Checks `extents`, and gives the bytes in their blocks.
pub(crate) fn taken(extents: &Extents) -> usize {
    extents.lock::<Turns>().check().unwrap().taken
}

/// Runs `test` on extents with one region of `len` bytes.
pub(crate) fn with_extents(len: usize, test: impl FnOnce(&Extents)) {
    let extents = Extents::new();
    // SAFETY: the arena outlasts the test.
    let _arena = unsafe { Arena::given_to(&extents, len) };
    test(&extents);
}

/// The address of a new block.
fn alloc(extents: &Extents, size: usize, align: usize) -> Option<usize> {
    let block = extents.lock::<Turns>().alloc(size, align)?;
    Some(block.start.addr().get())
}

/// Frees a block, and says whether there was one.
fn free(extents: &Extents, start: usize, size: usize) -> bool {
    // SAFETY: these tests never use a block's memory.
    unsafe { extents.lock::<Turns>().free(start, size) }
}

/// What holds `address`, which must be the same with and without the lock.
fn owner(extents: &Extents, address: usize) -> Result<Owner, FaultKind> {
    // SAFETY: no region goes away meanwhile.
    let owner = unsafe { extents.owner::<Turns>(address) };
    assert_eq!(owner, extents.owner_under_lock::<Turns>(address));
    owner
}

#[test]
fn blocks_are_aligned_apart_and_known_by_address_and_merge_when_freed() {
    with_extents(1 << 20, |extents| {
        let whole = extents.longest_range::<Turns>();
        let shapes = [8, 16, 24, 1000, PAGE, 3 * PAGE + 8].into_iter();
        let shapes = shapes.flat_map(|size| [8, 64, PAGE].map(|align| (size, align)));
        let mut blocks = Vec::new();
        for (size, align) in shapes {
            let start = alloc(extents, size, align).unwrap();
            assert!(start.is_multiple_of(align));
            blocks.push((start, size));
        }
        blocks.sort_unstable();
        assert!(blocks.is_sorted_by(|low, high| low.0 + low.1 <= high.0));
        let bytes = blocks.iter().map(|&(_, size)| padded(size));
        assert_eq!(taken(extents), bytes.sum());
        for &(start, size) in (blocks.iter().step_by(2)).chain(blocks[1..].iter().step_by(2)) {
            assert_eq!(owner(extents, start), Ok(Owner::Block(size)));
            assert!(free(extents, start, size));
        }
        assert_eq!(taken(extents), 0);
        assert_eq!(extents.longest_range::<Turns>(), whole);
    });
}

#[test]
fn a_free_of_what_is_no_block_is_refused_and_changes_nothing() {
    with_extents(64 << 10, |extents| {
        let [first, freed, _] = [(); 3].map(|()| alloc(extents, 64, 8).unwrap());
        assert!(free(extents, freed, 64));
        for (start, size) in [(freed, 64), (first + 16, 48), (first, 32), (PAGE, 64)] {
            assert!(!free(extents, start, size));
        }
        assert_eq!(owner(extents, freed), Err(FaultKind::DoubleFree));
        assert_eq!(owner(extents, first + 16), Err(FaultKind::InteriorPointer));
        assert_eq!(owner(extents, PAGE), Err(FaultKind::ForeignPointer));
        assert_eq!(taken(extents), 128);
    });
}

#[test]
fn a_block_resizes_in_place_as_far_as_its_neighbour() {
    with_extents(64 << 10, |extents| {
        let (first, count) = (extents.lock::<Turns>().alloc_run(256, 16, 3)).unwrap();
        let start = first.addr().get();
        // SAFETY: the block is this test's, and its memory is not used.
        let resize = |old, new| unsafe { extents.lock::<Turns>().resize(start, old, new) };
        assert!(count == 3 && !resize(256, 272));
        assert!(free(extents, start + 256, 256));
        assert!(resize(256, 512) && !resize(512, 528) && resize(512, 24));
        assert_eq!(owner(extents, start), Ok(Owner::Block(24)));
        assert_eq!(taken(extents), padded(24) + 256);
    });
}

#[test]
fn a_search_finds_the_one_range_that_barely_fits() {
    with_extents(256 << 10, |extents| {
        let blocks = [5008, 4992, 4992, 4992].map(|size| {
            let start = alloc(extents, size, 8).unwrap();
            alloc(extents, 16, 8).unwrap();
            (start, size)
        });
        while alloc(extents, 16, 8).is_some() {}
        assert!(blocks.iter().all(|block| free(extents, block.0, block.1)));
        assert!(!extents.search::<Turns>(5024, 8));
        assert!(extents.search::<Turns>(5008, 8));
        assert_eq!(alloc(extents, 5008, 8), Some(blocks[0].0));
    });
}

#[test]
fn a_slab_ends_as_blocks_for_its_live_items_and_free_ranges_between() {
    with_extents(64 << 10, |extents| {
        let slab = extents.lock::<Turns>().alloc_slab(2 * PAGE, 8).unwrap();
        let start = slab.addr().get();
        let live = [64, 128, PAGE - 32, 2 * PAGE - 64].map(|offset| start + offset);
        extents.lock::<Turns>().tag_slab(start, live[3], 7);
        let in_slab = Owner::Slab {
            start: slab,
            tag: 7,
        };
        assert_eq!(live.map(|item| owner(extents, item)), [Ok(in_slab); 4]);
        let (bounds, mut items) = ((start, 2 * PAGE, live[3]), live.into_iter());
        // SAFETY: the slab is this test's, and the items lie on quanta behind its start.
        let count = unsafe { (extents.lock::<Turns>()).end_slab(bounds, &mut || items.next(), 64) };
        assert_eq!((count, taken(extents)), (4, 4 * 64));
        assert_eq!(
            live.map(|item| owner(extents, item)),
            [Ok(Owner::Block(64)); 4]
        );
    });
}

#[test]
fn a_region_is_added_once_and_leaves_only_when_it_is_free() {
    let extents = &Extents::new();
    // SAFETY: the arena outlasts every use.
    let arena = unsafe { Arena::given_to(extents, 16 * PAGE) };
    // SAFETY: this is refused.
    let again = unsafe { extents.add::<Turns>(arena.0.as_ptr().add(PAGE), PAGE) };
    assert_eq!(again, Err(RegionError::Overlaps));
    let (start, block) = (arena.0.addr().get(), alloc(extents, 64, 8).unwrap());
    assert!(extents.remove::<Turns>(start).is_err() && free(extents, block, 64));
    assert_eq!(extents.remove::<Turns>(start), Ok(16 * PAGE));
    assert_eq!(
        extents.remove::<Turns>(start),
        Err(ShrinkError::NoSuchRegion)
    );
    assert_eq!((extents.size(), alloc(extents, 8, 8)), ((0, 0), None));
}

#[test]
fn a_chunk_holds_the_block_that_it_was_borrowed_for_and_goes_back_when_free() {
    for (size, align) in [(8, 8), (100_000, 8), (PAGE, 16 * PAGE)] {
        let (extents, source) = (&Extents::new(), &Lender::default());
        let need = Layout::from_size_align(size, align).unwrap();
        (extents.grow::<Turns, _>(source, need, &Purpose::New)).unwrap();
        assert!(extents.search::<Turns>(size, align));
        let block = alloc(extents, size, align).unwrap();
        extents.release::<Turns, _>(source, Release::ALL);
        assert!(source.chunks() == 1 && free(extents, block, size));
        extents.release::<Turns, _>(source, Release::Idle);
        assert_eq!(source.chunks(), 1, "it has only just become free");
        extents.release::<Turns, _>(source, Release::Idle);
        assert_eq!((source.chunks(), extents.size()), (0, (0, 0)));
    }
}

#[test]
fn a_close_call_strains_the_extents_until_memory_comes_back() {
    with_extents(1 << 20, |extents| {
        extents.lock::<Turns>().note_request(64);
        assert!(!extents.is_strained());
        let block = alloc(extents, 100 << 10, 8).unwrap();
        let rest = extents.longest_range::<Turns>() - PAGE;
        assert!(extents.search::<Turns>(rest, 8));
        let filler = alloc(extents, rest, 8).unwrap();
        extents.lock::<Turns>().note_request(100 << 10);
        assert!(extents.is_strained());
        assert!(free(extents, block, 100 << 10) && free(extents, filler, rest));
        assert!(!extents.is_strained());
    });
}
