//! A frame allocator that notices a frame with two owners, for the tests of races and interrupts.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use umalloc::frames::{FrameConfig, Frames, Request};
use umalloc::platform::Platform;

pub use crate::support::frames::FRAME;

/// Frames that are only numbers, from 0.
pub struct FrameLedger<P: Platform> {
    /// The allocator.
    pub frames: Frames<P, 2>,
    /// Whether each frame has been handed out. Relaxed, so that it orders nothing for the allocator.
    is_held: Vec<AtomicBool>,
    /// Room for the tables of four ranges, and whether each has been used.
    tables: [(AtomicBool, *mut [u8]); 4],
}

// SAFETY: each room for tables goes to one call of `add`.
unsafe impl<P: Platform> Sync for FrameLedger<P> {}

impl<P: Platform> FrameLedger<P> {
    /// An allocator that may get frames numbered below `end`, and has those in `first`.
    pub fn new(config: FrameConfig, end: u64, first: Range<u64>) -> Self {
        let room = || vec![0xa5; config.table_size(end * FRAME, 1, 2)].into_boxed_slice();
        let ledger = Self {
            frames: Frames::new(config),
            is_held: (0..end).map(|_| AtomicBool::new(false)).collect(),
            tables: [(); 4].map(|()| (AtomicBool::new(false), Box::into_raw(room()))),
        };
        ledger.add(first);
        ledger
    }

    /// Adds the frames with these `numbers`. It uses no heap.
    pub fn add(&self, numbers: Range<u64>) {
        let room = self.tables.iter().find(|it| !it.0.swap(true, Relaxed));
        let range = numbers.start * FRAME..numbers.end * FRAME;
        // SAFETY: nothing is behind the frames, and the room is unused and outlives the allocator.
        unsafe { self.frames.add([range], [], &mut *room.unwrap().1) }.unwrap();
    }

    /// Notes that the `count` frames at `address` have become `held`, or are about to be freed.
    pub fn note(&self, address: u64, count: u64, held: bool) {
        for mark in &self.is_held[(address / FRAME) as usize..][..count as usize] {
            let was_held = mark.swap(held, Relaxed);
            assert_ne!(was_held, held, "{address:#x} has two owners");
        }
    }

    /// Takes one frame through the bucket, or a run of more, unless that is refused.
    pub fn take(&self, count: u64) -> Option<u64> {
        self.take_as(Request::frames(count), count)
    }

    /// Makes a `request` for `count` frames.
    pub fn take_as(&self, request: Request, count: u64) -> Option<u64> {
        let address = self.frames.alloc_run(request).ok()?.into_raw();
        self.note(address, count, true);
        Some(address)
    }

    /// Frees what [`take`](Self::take) gave.
    pub fn put(&self, address: u64, count: u64) {
        self.note(address, count, false);
        // SAFETY: nothing is behind the frames.
        unsafe { self.frames.free(address, count) }.unwrap();
    }

    /// Checks the allocator, and that it hands out exactly the frames that are not held.
    pub fn audit(&self) {
        assert_eq!(self.frames.check(), Ok(()));
        let held = self.is_held.iter().filter(|it| it.load(Relaxed)).count();
        let totals = self.frames.totals();
        assert_eq!(totals.used, held as u64);
        let rest = std::iter::from_fn(|| self.take(1)).count();
        assert_eq!(rest as u64, totals.free);
    }
}

impl<P: Platform> Drop for FrameLedger<P> {
    fn drop(&mut self) {
        for (_, room) in &self.tables {
            // SAFETY: `new` made the box, and the allocator is not used again.
            drop(unsafe { Box::from_raw(*room) });
        }
    }
}
