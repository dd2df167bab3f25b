//! Timer handlers that allocate and free in the classes that the interrupted code is using.

use umalloc::platform::Platform;
use umalloc::{HeapOn, Reclaim, Totals};

use crate::support::{Lender, MIB, Shadow, assert_all_returned, on_both_guards, sim};

/// The sizes that both sides use.
const SIZES: [usize; 4] = [24, 360, 4096, 40_000];

fn a_handler_runs_between_any_two_locks_and_inside_the_source<P: Platform>() {
    let heap = HeapOn::<P, _>::with_source(Lender::new(2 * MIB));
    let (mut theirs, mut rng) = (Shadow::new(&heap), fastrand::Rng::with_seed(8));
    let mut served = 0;
    let mut handler = || match rng.usize(..16) {
        nth @ 0..4 => served += usize::from(theirs.alloc(SIZES[nth], 8).is_some()),
        4..9 if theirs.count() > 0 => theirs.free(rng.usize(..theirs.count())),
        _ => {}
    };
    sim::with_handler(&mut handler, true, || {
        let mut ours = Shadow::new(&heap);
        for level in [Reclaim::Trim, Reclaim::Drain, Reclaim::DrainCpu] {
            for size in SIZES {
                (0..300).map_while(|_| ours.alloc(size, 8)).for_each(drop);
            }
            ours.clear();
            heap.reclaim(level);
        }
    });
    assert!(served > 1000, "{served}");
    theirs.clear();
    assert_all_returned(&heap, Totals::default());
}

on_both_guards!(a_handler_runs_between_any_two_locks_and_inside_the_source);

/// Real interrupts, which land on any instruction.
#[cfg(target_os = "linux")]
mod signals {
    use std::cell::Cell;
    use std::{mem, ptr};

    use super::*;
    use crate::support::{Arena, Block, layout};

    /// Runs `work` while a timer signals this thread.
    fn with_timer(work: impl FnOnce()) {
        extern "C" fn on_signal(_: libc::c_int) {
            sim::interrupt();
        }

        // SAFETY: zeroes are valid for these C structures, and the timer is live until deleted.
        unsafe {
            libc::signal(libc::SIGURG, on_signal as *const () as libc::sighandler_t);
            let (mut event, mut timer) = (mem::zeroed::<libc::sigevent>(), mem::zeroed());
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGURG;
            event.sigev_notify_thread_id = libc::gettid();
            assert_eq!(
                libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer),
                0
            );
            let mut times = mem::zeroed::<libc::itimerspec>();
            times.it_value.tv_nsec = 200_000;
            times.it_interval = times.it_value;
            assert_eq!(libc::timer_settime(timer, 0, &times, ptr::null_mut()), 0);
            work();
            libc::timer_delete(timer);
        }
    }

    /// Frees the block in a random place, or else puts one there. It uses no other allocator.
    fn toggle<P: Platform>(
        heap: &HeapOn<P>,
        places: &mut [Option<Block>],
        rng: &mut fastrand::Rng,
    ) {
        let index = rng.usize(..places.len());
        match places[index].take() {
            Some(block) => block.free(heap),
            // The two sides' sizes share a class, and differ so that their contents do.
            None => places[index] = Block::new(heap, layout(353 + places.len() % 32, 8), false),
        }
    }

    fn a_handler_lands_on_any_instruction<P: Platform>() {
        let (_arena, heap) = Arena::with_heap::<P>(MIB);
        let (before, ticks) = (heap.totals(), Cell::new(0));
        let (mut ours, mut theirs) = ([const { None }; 200], [const { None }; 9]);
        let [mut our_rng, mut their_rng] = [1, 2].map(fastrand::Rng::with_seed);
        toggle(&heap, &mut ours, &mut our_rng);
        let mut handler = || {
            toggle(&heap, &mut theirs, &mut their_rng);
            ticks.set(ticks.get() + 1);
        };
        sim::with_handler(&mut handler, false, || {
            with_timer(|| {
                while std::hint::black_box(&ticks).get() < 2000 {
                    toggle(&heap, &mut ours, &mut our_rng);
                }
            });
        });
        ours.into_iter()
            .chain(theirs)
            .flatten()
            .for_each(|block| block.free(&heap));
        assert_all_returned(&heap, before);
    }

    on_both_guards!(a_handler_lands_on_any_instruction);
}
