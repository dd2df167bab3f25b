//! How many huge pages a `Memory` has left after heap and frames have been busy together.

use std::alloc::{GlobalAlloc, Layout};
use std::{iter, ptr};

use anyhow::{Result, ensure};
use umalloc::Memory;
use umalloc::frames::Request;
use umalloc::platform::Guard;
use umalloc_measure::peers::{OnRegion, direct_map};
use umalloc_measure::play::Player;
use umalloc_measure::region::PAGE;
use umalloc_measure::trace::Trace;

use crate::recorded::Recorded;

/// The bytes of RAM. The largest pair of traces fills about three quarters.
pub const RAM: usize = 256 << 20;

/// The bytes of a huge page.
const HUGE: u64 = 2 << 20;

/// The turns that the two traces take.
const TURNS: usize = 10_000;

/// The frames of a `Memory`, as an allocator that a page trace can be played on.
struct Pages<'a, G: Guard> {
    /// Their owner.
    memory: &'a Memory<Recorded<G>>,
    /// The offset of its direct map.
    offset: usize,
}

// SAFETY: a block is a run of frames that covers the layout and has its alignment. The direct map,
// whose provenance is exposed, keeps that up to a huge page, and no player of this private
// type relies on more: it writes one byte.
unsafe impl<G: Guard> GlobalAlloc for Pages<'_, G> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let request = Request::bytes(layout.size() as u64).align(layout.align() as u64);
        let Ok(run) = self.memory.frames().alloc_run(request) else {
            return ptr::null_mut();
        };
        ptr::with_exposed_provenance_mut(run.into_raw() as usize + self.offset)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (address, count) = (block.addr() - self.offset, layout.size().div_ceil(PAGE));
        // SAFETY: the caller gives up a block from `alloc`, which is this run.
        let freed = unsafe { self.memory.frames().free(address as u64, count as u64) };
        freed.expect("the run is live");
    }
}

/// Plays a `heap` trace and a `pages` trace side by side under the guard `G`, and frees all that they
/// leave. Gives the huge pages that can then be had, as a percentage of those of an unused `Memory`.
pub fn percent_left<G: Guard>(heap: &Trace, pages: &Trace) -> Result<f64> {
    let owner = OnRegion::<Memory<Recorded<G>>>::new(RAM);
    let (memory, offset) = (owner.heap(), direct_map(owner.region()));
    let frames = Pages { memory, offset };
    let mut players = (Player::new(memory, heap), Player::new(&frames, pages));
    for left in (1..=TURNS).rev() {
        let refused = players.0.play_one_of(left).1 + players.1.play_one_of(left).1;
        ensure!(
            refused == 0,
            "{} and {} were refused memory",
            heap.name,
            pages.name
        );
    }
    drop(players);
    let unused = OnRegion::<Memory<Recorded<G>>>::new(RAM);
    Ok(100. * huge_pages(memory) as f64 / huge_pages(unused.heap()) as f64)
}

/// How many huge pages `memory` gives before it refuses one.
fn huge_pages<G: Guard>(memory: &Memory<Recorded<G>>) -> usize {
    let take = || {
        memory
            .frames()
            .alloc_run(Request::bytes(HUGE).align(HUGE))
            .ok()
    };
    Vec::from_iter(iter::from_fn(take)).len()
}
