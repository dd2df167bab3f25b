//! Pooled stacks: every task is on one, freed ones are used again, and an overflow faults.

use core::hint::black_box;

use arrayvec::ArrayVec;
use umalloc::frames::Stack;

use super::worker::Worker;
use crate::stack::tasks::{self, PAGES, STACKS, WINDOW};

/// Takes and frees stacks on all CPUs, with reclaims in between, and sees that all come back.
pub fn run(worker: &mut Worker) {
    let local = (&raw const *worker).addr() as u64;
    assert!(WINDOW.contains(&local), "a task is not on a pooled stack");
    worker.meet();
    let pages = PAGES.totals().used;
    worker.meet();

    // Each round interrupts every CPU, so many tasks make few.
    for round in 0..(48 / worker.plan.workers).clamp(2, 20) {
        // One more than the cache keeps, so that some are unmapped as they are dropped.
        let take = |_| STACKS.alloc().expect("a stack");
        let stacks: ArrayVec<_, 5> = (0..5).map(take).collect();
        let ends = stacks
            .iter()
            .map(|it| [it.bottom(), it.top().wrapping_sub(8)]);
        let words = ends.flatten().map(<*mut u8>::cast::<usize>);
        // SAFETY: the stacks are mapped and ours.
        unsafe {
            (words.clone()).for_each(|word| word.write_volatile(word.addr() + round));
            // With a stale translation, this task would lose its writes as it moved to another CPU.
            crate::arch::wait_for_interrupt();
            words.for_each(|word| assert_eq!(word.read_volatile(), word.addr() + round));
        }
        drop(stacks);
        if round % 8 == worker.index % 8 {
            STACKS.reclaim(2);
        }
    }

    worker.one_does(|| {
        let top = STACKS.alloc().expect("a stack").top();
        let frames = tasks::frames();
        assert_eq!(STACKS.alloc().expect("the same stack").top(), top);
        assert_eq!(tasks::frames(), frames, "a freed stack was mapped again");
        assert!(STACKS.reclaim(0) > 0 && tasks::frames() < frames);
        assert_eq!(PAGES.totals().used, pages);
    });
}

/// A task that recurses for ever, after it has said where its guard is.
pub extern "C" fn overflow() -> ! {
    /// Calls itself, with a stack frame that cannot be optimised away.
    fn descend(above: &[u8; 200]) -> u8 {
        let own = black_box(*above);
        black_box(descend as fn(&[u8; 200]) -> u8)(&own) ^ own[0]
    }

    let start = [0; 200];
    // A stack and its guard are aligned to their size, so any address in it gives its top.
    let top = (start.as_ptr().addr()).next_multiple_of(2 * size_of::<crate::stack::Stack>());
    // SAFETY: it is this task's stack, which `tasks::new` gave up, and the handle is given up again.
    let stack = unsafe { Stack::from_raw(&STACKS, core::ptr::with_exposed_provenance_mut(top)) };
    let guard = stack.guard();
    _ = stack.into_raw();
    println!("guard: {:#x} {:#x}", guard.start, guard.end);
    descend(&start);
    unreachable!("the stack has no end")
}
