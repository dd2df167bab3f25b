//! A heap that grows by mapping page frames, and unmaps them when it shrinks.
//!
//! [`FrameSource`] is what a kernel would write. Here [`Machine`] plays the kernel's frame
//! allocator and page table, so that it runs anywhere: `cargo run --example frame_source`.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex, MutexGuard};

use umalloc::platform::Portable;
use umalloc::source::{Policy, Source};
use umalloc::{HeapOn, Reclaim};

/// Bytes in a page, and in a frame.
const PAGE: usize = 4096;
/// Frames of physical memory.
const FRAMES: usize = 1024;
/// Pages of address space set aside for the heap.
const WINDOW: usize = 4096;

/// A kernel's frame allocator, and its page table for the heap's window.
struct Machine {
    /// The window's first page.
    window: NonNull<u8>,
    /// The free frames, in no order.
    frames: Vec<usize>,
    /// The frame behind each page of the window.
    table: Vec<Option<usize>>,
}

// SAFETY: the window belongs to the machine, not to a thread.
unsafe impl Send for Machine {}

impl Machine {
    /// A machine with nothing mapped.
    fn new() -> Self {
        let layout = Layout::from_size_align(WINDOW * PAGE, PAGE).expect("a valid layout");
        // SAFETY: the layout is not empty.
        let window = NonNull::new(unsafe { std::alloc::alloc(layout) }).expect("address space");
        Self {
            window,
            frames: (0..FRAMES).collect(),
            table: vec![None; WINDOW],
        }
    }

    /// The first of `count` unmapped pages in a row.
    fn find_pages(&self, count: usize) -> Option<usize> {
        self.table
            .windows(count)
            .position(|pages| pages.iter().all(Option::is_none))
    }

    /// Puts any free frame behind `page`, if there is one. A kernel writes a page table entry.
    fn map(&mut self, page: usize) -> Option<()> {
        self.table[page] = Some(self.frames.pop()?);
        Some(())
    }

    /// Frees the frame behind `page`. A kernel first clears the entry and flushes all TLBs.
    fn unmap(&mut self, page: usize) {
        self.frames.extend(self.table[page].take());
    }
}

/// Lends runs of pages, each page backed by a frame from anywhere.
///
/// In a kernel whose interrupt handlers allocate, the lock must mask interrupts: a handler may
/// need to grow the heap while the code that it interrupted is in here.
struct FrameSource(LazyLock<Mutex<Machine>>);

impl FrameSource {
    /// Takes the lock.
    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().expect("no holder panics")
    }
}

// SAFETY: a chunk's pages were unmapped, so nobody else has them, and stay mapped until `release`.
unsafe impl Source for FrameSource {
    fn acquire(&self, layout: Layout) -> Option<NonNull<[u8]>> {
        if layout.align() > PAGE || layout.size() == 0 {
            return None;
        }
        let (mut machine, count) = (self.machine(), layout.size().div_ceil(PAGE));
        let first = machine.find_pages(count)?;
        for page in first..first + count {
            if machine.map(page).is_none() {
                // Out of frames. Undo the rest, and the heap will ask for less.
                (first..page).for_each(|page| machine.unmap(page));
                return None;
            }
        }
        // SAFETY: the page is in the window.
        let start = unsafe { machine.window.add(first * PAGE) };
        Some(NonNull::slice_from_raw_parts(start, count * PAGE))
    }

    unsafe fn release(&self, chunk: NonNull<[u8]>, _layout: Layout) {
        let mut machine = self.machine();
        let first = (chunk.addr().get() - machine.window.addr().get()) / PAGE;
        (first..first + chunk.len() / PAGE).for_each(|page| machine.unmap(page));
    }

    fn policy(&self) -> Policy {
        // Only a wholly free chunk goes back, so smaller chunks return frames sooner.
        let policy = Policy::new().chunk_sizes(16 * PAGE, 256 * PAGE);
        // Leave this out if your frame allocator or page table allocates from this heap.
        policy.never_uses_heap()
    }
}

/// The heap. A kernel makes it the `#[global_allocator]`, on its own platform.
static HEAP: HeapOn<Portable, FrameSource> =
    HeapOn::with_source(FrameSource(LazyLock::new(|| Mutex::new(Machine::new()))));

/// Prints and returns the number of free frames.
fn report(when: &str) -> usize {
    let free = HEAP.source().machine().frames.len();
    println!(
        "{when:<12} {free:>4} free frames, {:>7} bytes in use",
        HEAP.totals().used
    );
    free
}

fn main() {
    report("at boot");
    let layout = Layout::new::<[u64; 48]>();
    // SAFETY: the layout is not empty.
    let allocate = || Some(unsafe { HEAP.alloc(layout) }).filter(|block| !block.is_null());
    let blocks: Vec<_> = std::iter::from_fn(allocate).collect();
    assert_eq!(report("exhausted"), 0);

    for block in blocks {
        // SAFETY: the block was allocated above, with this layout.
        unsafe { HEAP.dealloc(block, layout) };
    }
    report("all freed");
    HEAP.reclaim(Reclaim::DrainCpu);
    assert_eq!(report("reclaimed"), FRAMES);
}

#[test]
fn every_frame_is_used_and_comes_back() {
    main();
}
