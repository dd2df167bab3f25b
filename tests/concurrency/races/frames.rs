//! Threads that use every shared part of a frame allocator at once.

use std::cell::UnsafeCell;
use std::sync::Mutex;

use umalloc::frames::{FrameConfig, Request};
use umalloc::platform::Portable;

use crate::frame_ledger::{FRAME, FrameLedger};
use crate::support::on_threads;

/// Frames in all. They are few, so that requests are refused and look into other buckets.
const FRAMES: u64 = 1500;

/// A plain word for each frame, which only the allocator keeps from two threads at once.
struct Contents(Vec<UnsafeCell<u64>>);

// SAFETY: only the owner of a frame uses its word.
unsafe impl Sync for Contents {}

impl Contents {
    /// The word of the frame at `address`.
    fn word(&self, address: u64) -> *mut u64 {
        self.0[(address / FRAME) as usize].get()
    }
}

#[test]
fn threads_trade_frames_and_runs_while_ranges_are_added() {
    let ledger = FrameLedger::<Portable>::new(FrameConfig::new().counted(), FRAMES, 0..300);
    let contents = Contents((0..FRAMES).map(|_| UnsafeCell::new(0)).collect());
    let shelves = [const { Mutex::new(None) }; 64];
    let shared = ledger.frames.alloc().unwrap().share().unwrap();
    on_threads(4, &|number| {
        let seed = number as u64;
        let (mut random, mut own) = (fastrand::Rng::with_seed(seed), Vec::new());
        for round in 0..20_000 {
            if seed > 0 && round == 2000 * seed {
                ledger.add(400 * seed - 100..400 * seed + 300);
            }
            let count = if round % 16 == 0 {
                random.u64(2..100)
            } else {
                1
            };
            let request = Request::frames(count);
            let request = [request.lasting(), request, request, request][random.usize(..4)];
            if let Some(address) = ledger.take_as(request, count) {
                // SAFETY: the frame is ours.
                unsafe { *contents.word(address) += 1 };
                own.push((address, count));
            }
            if round % 64 == 0 {
                let shelf = &shelves[random.usize(..shelves.len())];
                let traded = std::mem::replace(&mut *shelf.lock().unwrap(), own.pop());
                own.extend(traded);
                drop(shared.clone());
            }
            if random.usize(..60) == 0 {
                own.drain(..).for_each(|(at, count)| ledger.put(at, count));
            }
        }
    });
    drop(shared.into_unique().unwrap());
    assert_eq!(ledger.frames.totals().total, FRAMES);
    ledger.audit();
}
