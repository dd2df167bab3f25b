//! A handler that allocates and frees, between any two instructions of the allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use umalloc::platform::{Guard, Hinted, Pinned, Platform};
use umalloc::source::{Policy, Source};
use umalloc::{AllocFlags, HeapOn, Reclaim, Zone, ZoneConfig, uma_zalloc, uma_zfree};

use crate::support::fatal::layout;
use crate::support::stepper::{Stepped, at_every_point, storm};
use crate::support::{Block, Lender, assert_all_comes_back};

/// What the interrupted code and the handler both ask for.
const ITEM: Layout = Layout::new::<[u64; 32]>();

/// A lender that masks interrupts around its lock, as a source must.
struct Masking(Lender);

/// Runs `work` with interrupts masked.
fn masked<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: it is undone below.
    let saved = unsafe { Stepped::<Hinted>::mask_interrupts() };
    let result = work();
    // SAFETY: this is the innermost mask.
    unsafe { Stepped::<Hinted>::restore_interrupts(saved) };
    result
}

// SAFETY: the chunks are the lender's.
unsafe impl Source for Masking {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        masked(|| self.0.acquire(layout))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, layout: Layout) {
        // SAFETY: the contract is the same.
        masked(|| unsafe { self.0.release(chunk, layout) });
    }

    fn policy(&self) -> Policy {
        let policy = Policy::new().chunk_sizes(512 << 10, 512 << 10);
        policy.expects(8 << 20)
    }
}

/// A heap, with the blocks that its task and its handler hold.
struct Machine<G: Guard> {
    heap: HeapOn<Stepped<G>, Masking, 1>,
    /// The task's blocks.
    task: RefCell<Vec<Block>>,
    /// The handler's blocks.
    handler: RefCell<Vec<Block>>,
    /// Interrupts so far.
    interrupts: Cell<usize>,
}

impl<G: Guard> Machine<G> {
    /// A machine whose task has allocated `allocs` items, and then freed `frees`.
    fn after(allocs: usize, frees: usize) -> Self {
        let machine = Self {
            heap: HeapOn::with_source(Masking(Lender::new(usize::MAX))),
            task: RefCell::default(),
            handler: RefCell::default(),
            interrupts: Cell::new(0),
        };
        machine.handler.borrow_mut().push(machine.alloc(0));
        (0..allocs).for_each(|mark| machine.keep(machine.alloc(mark as u8 | 1)));
        (0..frees).for_each(|_| machine.free(machine.newest()));
        machine
    }

    /// Allocates an item.
    fn alloc(&self, mark: u8) -> Block {
        Block::marked(&self.heap, ITEM, mark).expect("a request failed with memory free")
    }

    /// Frees a block.
    fn free(&self, block: Block) {
        block.free(&self.heap);
    }

    /// Gives `block` to the task.
    fn keep(&self, block: Block) {
        self.task.borrow_mut().push(block);
    }

    /// The task's newest block.
    fn newest(&self) -> Block {
        self.task.borrow_mut().pop().unwrap()
    }

    /// Times that the items' bucket has gone to the depot.
    fn trips(&self) -> usize {
        self.heap.zones().map(|zone| zone.depot_trips).sum()
    }

    /// The handler: takes two items and frees its oldest, or frees nearly all once it has many.
    fn interrupt(&self) {
        let count = self.interrupts.replace(self.interrupts.get() + 1) as u8;
        let blocks = &mut *self.handler.borrow_mut();
        blocks.extend([2, 4].map(|mark| self.alloc(count.wrapping_mul(4).wrapping_add(mark))));
        let spare = if blocks.len() > 150 { 150 } else { 1 };
        blocks.drain(..spare).for_each(|block| self.free(block));
    }

    /// Checks and frees every block, and sees that nothing is left.
    fn finish(&self) {
        let blocks = self.task.take().into_iter().chain(self.handler.take());
        blocks.for_each(|block| self.free(block));
        assert_all_comes_back(&self.heap);
    }

    /// Interrupts one allocation of `layout` at every point.
    fn step_alloc(&self, layout: Layout, handler: &dyn Fn(), undisturbed: impl FnOnce()) {
        // SAFETY: the layout is not empty.
        let alloc = || unsafe { self.heap.alloc(layout) };
        let points = at_every_point(alloc, handler, |start| {
            // SAFETY: the block is fresh.
            let block = unsafe { Block::adopt(start, layout, 0xff) };
            self.keep(block.expect("the interrupted request failed"));
            self.verify(undisturbed);
        });
        assert!(points > 3);
    }

    /// Interrupts one free at every point.
    fn step_free(&self, handler: &dyn Fn(), undisturbed: impl FnOnce()) {
        let start = self.newest().into_raw().as_ptr();
        // SAFETY: the block is live, and has this layout.
        let free = || unsafe { self.heap.dealloc(start, ITEM) };
        assert!(at_every_point(free, handler, |()| self.verify(undisturbed)) > 3);
    }

    /// Ends a run. If no handler ran, `undisturbed` checks that it took the path that was meant.
    fn verify(&self, undisturbed: impl FnOnce()) {
        if self.interrupts.get() == 0 {
            undisturbed();
        }
        // An item that is both live and cached would be handed out again now.
        (0..3).for_each(|_| self.interrupt());
        self.finish();
    }
}

/// A hit of each kind, with a handler that allocates, and with one that also flushes the cache.
fn hits<G: Guard>() {
    for flushes in [false, true] {
        for frees in [false, true] {
            let machine = Machine::<G>::after(8, 4);
            let handler = || {
                if flushes {
                    machine.heap.reclaim(Reclaim::DrainCpu);
                }
                machine.interrupt();
            };
            let trips = machine.trips();
            let hit = || assert_eq!(machine.trips(), trips);
            match frees {
                true => machine.step_free(&handler, hit),
                false => machine.step_alloc(ITEM, &handler, hit),
            }
        }
    }
}

/// How many times `operation` can run on `machine` before one goes to the depot.
fn runs_before_trip<G: Guard>(machine: Machine<G>, operation: impl Fn(&Machine<G>)) -> usize {
    let trips = machine.trips();
    let runs = (0..).position(|_| {
        operation(&machine);
        machine.trips() > trips
    });
    machine.finish();
    runs.unwrap()
}

/// An allocation that finds the bucket empty, and fills it from the keg.
fn refill<G: Guard>() {
    let alloc = |machine: &Machine<G>| machine.keep(machine.alloc(1));
    let machine = Machine::<G>::after(8 + runs_before_trip(Machine::after(8, 0), alloc), 0);
    let trips = machine.trips();
    let missed = || assert!(machine.trips() > trips);
    machine.step_alloc(ITEM, &|| machine.interrupt(), missed);
}

/// A free that finds the bucket full, and spills it.
fn drain<G: Guard>() {
    let free = |machine: &Machine<G>| machine.free(machine.newest());
    let machine = Machine::<G>::after(300, runs_before_trip(Machine::after(300, 0), free));
    let trips = machine.trips();
    let missed = || assert!(machine.trips() > trips);
    machine.step_free(&|| machine.interrupt(), missed);
}

/// An allocation that goes to the source.
#[test]
fn growth() {
    let machine = Machine::<Pinned>::after(8, 4);
    let calls = machine.heap.source().0.calls();
    let grew = || assert!(machine.heap.source().0.calls() > calls);
    let huge = Layout::new::<[u8; 600 << 10]>();
    machine.step_alloc(huge, &|| machine.interrupt(), grew);
}

/// The handler after every instruction of a zone's first use, of requests, and of a flush.
fn interrupts_without_pause<G: Guard>() {
    let machine = Machine::<G>::after(8, 0);
    let zone = Zone::new(&machine.heap, ZoneConfig::new("stepped", 40).limit(64));
    let use_zone = |mark: u8| {
        let item = uma_zalloc(&zone, AllocFlags::empty()).unwrap();
        // SAFETY: the item is fresh, has this layout, and is freed once.
        unsafe {
            let block = Block::adopt(item.as_ptr(), Layout::new::<[u64; 5]>(), mark);
            block.unwrap().into_raw();
            uma_zfree(&zone, item);
        }
    };
    let task = || {
        use_zone(1);
        for mark in [3, 5, 7] {
            let block = machine.alloc(mark);
            machine.free(machine.newest());
            machine.free(block);
        }
        machine.heap.flush_this_cpu();
    };
    let handler = || {
        machine.interrupt();
        if machine.interrupts.get() > 2000 {
            use_zone(2);
        }
    };
    assert!(storm(task, &handler) > 2000);
    zone.destroy().unwrap();
    machine.finish();
}

for_each_guard!(hits, refill, drain, interrupts_without_pause);

#[test]
fn the_last_block_keeps_its_size_while_its_region_is_extended() {
    /// The region ends in the middle of a page.
    const END: usize = (64 << 10) + 2048;

    let mut memory = vec![0_u8; 256 << 10];
    let start = memory.as_mut_ptr();
    let start = start.wrapping_add(start.align_offset(4096));
    let heap = HeapOn::<Stepped<Pinned>>::new();
    // SAFETY: the memory outlives the heap, no layout is empty, and the last block stays live.
    unsafe {
        heap.add_region(start, END).unwrap();
        assert!(!heap.alloc(layout(heap.totals().free - 256)).is_null());
        let last = NonNull::new(heap.alloc(layout(256))).unwrap();
        assert_eq!(last.as_ptr().add(256), start.add(END));
        let handler = || {
            heap.extend(start.add(END), 64 << 10).unwrap();
            assert!(heap.alloc(layout(40_000)) >= start.add(END));
        };
        let size = || heap.usable_size(last);
        // The first call takes the lock, and the second does not.
        for _ in 0..2 {
            let points = at_every_point(size, &handler, |size| assert_eq!(size, 256));
            assert!(points > 3);
        }
    }
}
