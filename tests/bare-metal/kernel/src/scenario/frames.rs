//! Frames, runs and DMA blocks, taken beside a heap that borrows from the same allocator.

use alloc::vec::Vec;
use core::ptr;

use umalloc::frames::{DmaConfig, DmaPool, Request, Run};

use super::counter::Counter;
use super::worker::Worker;
use crate::heap::{FRAME, FRAMES, HEAP, Platform};

/// Frames that handlers got.
static SERVED: Counter = Counter::new();

/// Frames that each hold a mark, which is checked as they are freed.
struct Marked(Run<'static, Platform>, u64);

impl Marked {
    /// Writes `mark` to each frame of `run`.
    fn new(run: Run<'static, Platform>, mark: u64) -> Self {
        let marked = Self(run, mark);
        // SAFETY: the frames are ours, and RAM is mapped at its physical address.
        (marked.words()).for_each(|word| unsafe { word.write_volatile(mark) });
        marked
    }

    /// The first word of each frame.
    fn words(&self) -> impl Iterator<Item = *mut u64> {
        let addresses = (self.0.address() as usize..).step_by(FRAME);
        (addresses.take(self.0.count() as usize)).map(ptr::with_exposed_provenance_mut)
    }
}

impl Drop for Marked {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        let is_intact = (self.words()).all(|word| unsafe { word.read_volatile() } == self.1);
        assert!(is_intact, "{:?} was handed out twice", self.0);
    }
}

/// The timer handler's part: a few frames, and now and then more than a bucket holds.
pub fn on_tick(tick: usize) {
    let take = |_| Some(Marked::new(FRAMES.alloc().ok()?, tick as u64));
    let count = if tick.is_multiple_of(64) { 70 } else { 2 };
    let frames: arrayvec::ArrayVec<_, 70> = (0..count).map_while(take).collect();
    SERVED.add(frames.len());
}

/// Churns frames and runs, and then fills a DMA pool.
pub fn run(worker: &mut Worker) {
    let mut held = Vec::new();
    let (rng, most) = (&mut worker.rng, worker.plan.budget / FRAME / 2 + 1);
    for _ in 0..5000 {
        if held.len() >= most || rng.u8(..50) == 0 {
            held.truncate(rng.usize(..=held.len() / 2));
        }
        let run = match rng.u8(..8) {
            0 => FRAMES.alloc_run(Request::frames(rng.u64(2..10)).boundary(64 << 10)),
            1 => FRAMES.alloc_run(Request::frames(1).lasting()),
            _ => FRAMES.alloc(),
        };
        held.push(Marked::new(run.expect("free frames"), rng.u64(..)));
        let (last, other) = (held.len() - 1, rng.usize(..held.len()));
        held.swap(last, other);
    }
    drop(held);
    dma(worker.index as u8);
}

/// Fills blocks through their virtual addresses, and reads them as a device would.
fn dma(fill: u8) {
    let config = DmaConfig::new(48).align(16).boundary(256).below(1 << 32);
    let pool = DmaPool::new(FRAMES, &HEAP, config).expect("a valid pool");
    let blocks: Vec<_> = (0..200).map(|_| pool.alloc().expect("a block")).collect();
    for (block, number) in blocks.iter().zip(0..) {
        // SAFETY: the block is ours.
        unsafe { block.as_ptr().cast::<[u8; 48]>().write([fill ^ number; 48]) };
    }
    for (block, number) in blocks.iter().zip(0..) {
        let bus = block.bus_address() as usize;
        // SAFETY: the block is ours, and RAM is mapped at its physical address.
        let seen = unsafe { ptr::with_exposed_provenance::<[u8; 48]>(bus).read_volatile() };
        assert!(seen == [fill ^ number; 48] && bus % 256 <= 256 - 48 && bus < 1 << 32);
    }
}

/// Checks the allocator, and reports what handlers got. Nothing else may be using it.
pub fn finish() {
    FRAMES.check().expect("a consistent frame allocator");
    println!("frames allocated by handlers: {}", SERVED.get());
}
