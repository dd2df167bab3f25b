//! A handler that takes and frees frames, stacks and DMA blocks, between any two instructions of
//! the code that does the same.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::ops::Range;

use umalloc::frames::{
    DmaConfig, DmaPool, FrameConfig, Frames, Mapper, Request, StackConfig, Stacks,
};
use umalloc::platform::{Guard, Pinned};
use umalloc::source::Source;
use umalloc::{HeapOn, HookError};

use crate::frame_ledger::{FRAME, FrameLedger};
use crate::support::stepper::{Stepped, at_every_point, storm};

/// The frames that a miss brings: the caller's, and those for the bucket.
const REFILL: usize = 97;

/// An allocator on one CPU.
type Ledger<G> = FrameLedger<Stepped<G>>;

/// An allocator of 600 frames, of which `allocs` have been taken and then `frees` freed.
fn after<G: Guard>(allocs: usize, frees: usize) -> (Ledger<G>, Vec<u64>) {
    let ledger = Ledger::new(FrameConfig::new(), 1200, 100..700);
    let mut held: Vec<_> = (0..allocs).map(|_| ledger.take(1).unwrap()).collect();
    (held.drain(allocs - frees..)).for_each(|frame| ledger.put(frame, 1));
    (ledger, held)
}

/// Interrupts `work` at every point, with a handler that goes through the buckets, takes a run, and
/// keeps some frames. Undisturbed, `work` must be a hit or not, as `is_hit` says.
fn disturb<G: Guard, R>(
    ledger: &Ledger<G>,
    is_hit: bool,
    work: impl FnOnce() -> R,
    done: impl FnOnce(R),
) {
    // It tells of the free frames outside buckets, which only a hit leaves as they are.
    let (policy, was_interrupted) = (ledger.frames.policy(), Cell::new(false));
    let handler = || {
        was_interrupted.set(true);
        let [first, _kept, run] = [1, 1, 5].map(|count| ledger.take(count).unwrap());
        ledger.put(first, 1);
        ledger.put(run, 3);
    };
    let points = at_every_point(work, &handler, |result| {
        assert!(was_interrupted.get() || (ledger.frames.policy() == policy) == is_hit);
        done(result);
        ledger.audit();
    });
    assert!(points > 5);
}

/// Interrupts a free at every point.
fn step_free<G: Guard>(ledger: &Ledger<G>, is_hit: bool, address: u64, count: u64) {
    ledger.note(address, count, false);
    // SAFETY: nothing is behind the frames.
    let free = || unsafe { ledger.frames.free(address, count) };
    disturb(ledger, is_hit, free, Result::unwrap);
}

/// Hits, the refill of an empty bucket, and the drain of a full one.
fn singles<G: Guard>() {
    for (is_hit, allocs) in [(true, 8), (false, REFILL)] {
        let ledger = after::<G>(allocs, 0).0;
        let alloc = || ledger.frames.alloc().unwrap().into_raw();
        disturb(&ledger, is_hit, alloc, |frame| ledger.note(frame, 1, true));
    }
    // Taking the 188 frames of the highest tier leaves the bucket empty, and it has room for 108.
    for (is_hit, frees) in [(true, 0), (false, 108)] {
        let (ledger, held) = after::<G>(188, frees);
        step_free(&ledger, is_hit, held[0], 1);
    }
}

/// A run over two words of bits, which the handler's may cut into, and its free.
#[test]
fn a_run_and_its_free() {
    let (ledger, seventy) = (after::<Pinned>(1, 0).0, Request::frames(70));
    let alloc = || ledger.frames.alloc_run(seventy).unwrap().into_raw();
    disturb(&ledger, false, alloc, |run| ledger.note(run, 70, true));
    let ledger = after::<Pinned>(1, 0).0;
    step_free(&ledger, false, ledger.take(70).unwrap(), 70);
}

/// A handler adds a range, and so changes the tree of ranges, while a free is searching it.
#[test]
fn a_range_is_added_during_a_free() {
    let ledger = after::<Pinned>(1, 0).0;
    ledger.add(0..50);
    ledger.add(700..1000);
    let low = ledger.frames.alloc_run(Request::frames(1).at(0));
    let (work, handler) = (|| drop(low.unwrap()), || ledger.add(1000..1200));
    assert!(at_every_point(work, &handler, |()| ledger.audit()) > 0);
}

/// A mapper for a window of real memory. The frame of each page is in the window's first page.
struct Window(usize);

impl Window {
    /// The place for the frame of `page`.
    fn entry(&self, page: usize) -> *mut u64 {
        std::ptr::with_exposed_provenance_mut(self.0 + (page - self.0) / FRAME as usize * 8)
    }
}

// SAFETY: the window is always there, and each entry has one user.
unsafe impl Mapper for Window {
    unsafe fn map(&self, page: usize, frame: u64) -> Result<(), HookError> {
        // SAFETY: the caller owns the page, and so its entry.
        unsafe { self.entry(page).write(frame) };
        Ok(())
    }

    unsafe fn unmap(&self, page: usize) -> u64 {
        // SAFETY: as in `map`.
        unsafe { self.entry(page).read() }
    }

    fn flush(&self, _addresses: Range<usize>) {}
}

/// The handler after every instruction, while stacks and DMA blocks are made, freed and reclaimed.
#[test]
fn stacks_and_dma_blocks() {
    let layout = Layout::from_size_align(1 << 20, 4096).unwrap();
    // SAFETY: the layout is not empty.
    let [ram, window] = [(); 2].map(|()| unsafe { std::alloc::alloc(layout) }.expose_provenance());
    let ledger = Ledger::<Pinned>::new(FrameConfig::new(), 256, 0..256);
    let pages = Frames::<_, 0>::new(FrameConfig::new());
    let heap = HeapOn::<Stepped<Pinned>>::new();
    heap.add_memory(vec![0_u8; 16 << 10].leak()).unwrap();
    // SAFETY: the RAM and the window are never freed, and are used for nothing else.
    let stacks = unsafe {
        ledger.frames.set_direct_map(ram, u64::MAX).unwrap();
        let addresses = window as u64 + FRAME..window as u64 + (1 << 20);
        pages.add([addresses], [], vec![0_u8; 1024].leak()).unwrap();
        let config = StackConfig::new(4096).keep(1);
        Stacks::new(&ledger.frames, &pages, Window(window), config)
    };
    let pool = DmaPool::new(&ledger.frames, &heap, DmaConfig::new(2048)).unwrap();

    let take = |mark: u8| {
        let (stack, block) = (stacks.alloc().unwrap(), pool.alloc().unwrap());
        let bytes = [stack.bottom(), block.as_ptr().as_ptr().cast()];
        // SAFETY: the stack and the block are ours.
        _ = bytes.map(|byte| unsafe { byte.write_volatile(mark) });
        // The closure owns both, and checks them as it ends.
        move || {
            // SAFETY: as above.
            assert_eq!(bytes.map(|byte| unsafe { byte.read_volatile() }), [mark; 2]);
            drop((stack, block));
        }
    };
    let task = || {
        let [first, second] = [0, 1].map(take);
        first();
        second();
        stacks.reclaim(0);
    };
    let (held, count) = (RefCell::new(None), Cell::new(0_u8));
    let handler = || {
        count.set(count.get().wrapping_add(1));
        let older = held.replace((count.get() % 3 != 0).then(|| take(count.get() | 2)));
        older.into_iter().for_each(|finish| finish());
        if count.get() % 16 == 0 {
            stacks.reclaim(0);
        }
    };
    assert!(storm(task, &handler) > 500);
    drop(held);
    drop((stacks, pool));
    assert_eq!((pages.totals().used, pages.check()), (0, Ok(())));
    ledger.audit();
}

for_each_guard!(singles);
