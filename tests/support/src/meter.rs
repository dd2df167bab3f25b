//! A platform that counts what requests cost.

use std::cell::Cell;
use std::marker::PhantomData;

use umalloc::platform::Platform;

thread_local! {
    /// What this thread's requests have cost so far.
    static SPENT: Cell<Cost> = const { Cell::new(Cost { locks: 0, spins: 0 }) };
    /// This thread's task number.
    static TASK: Cell<Option<usize>> = const { Cell::new(None) };
}

/// What some requests cost.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Locks taken.
    pub locks: usize,
    /// Turns of a waiting loop.
    pub spins: usize,
}

/// The platform `P`, with counts and a choice of task numbers, and without a cross-call.
pub struct Metered<P>(PhantomData<P>);

// SAFETY: all that the contract covers is left to `P`.
unsafe impl<P: Platform> Platform for Metered<P> {
    type Guard = P::Guard;
    type Interrupts = P::Interrupts;

    unsafe fn mask_interrupts() -> P::Interrupts {
        let mut spent = SPENT.get();
        spent.locks += 1;
        SPENT.set(spent);
        // SAFETY: the contract is the same.
        unsafe { P::mask_interrupts() }
    }

    unsafe fn restore_interrupts(saved: P::Interrupts) {
        // SAFETY: the contract is the same.
        unsafe { P::restore_interrupts(saved) }
    }

    fn cpu() -> Option<usize> {
        P::cpu()
    }

    fn pin() {
        P::pin();
    }

    unsafe fn unpin() {
        // SAFETY: the contract is the same.
        unsafe { P::unpin() }
    }

    fn task() -> Option<usize> {
        TASK.get()
    }

    fn relax() {
        let mut spent = SPENT.get();
        spent.spins += 1;
        SPENT.set(spent);
        P::relax();
    }
}

/// What `work` costs on heaps of a [`Metered`] platform.
pub fn cost(work: impl FnOnce()) -> Cost {
    let before = SPENT.get();
    work();
    Cost {
        locks: SPENT.get().locks - before.locks,
        spins: SPENT.get().spins - before.spins,
    }
}

/// Runs `work` as the task numbered `task`.
pub fn as_task<R>(task: Option<usize>, work: impl FnOnce() -> R) -> R {
    let before = TASK.replace(task);
    let result = work();
    TASK.set(before);
    result
}
