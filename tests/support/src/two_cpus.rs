//! The platform of the loom models, whose threads have loom's thread-local storage.

use std::cell::Cell;
use std::marker::PhantomData;

use umalloc::platform::{Guard, Platform, model};

loom::thread_local! {
    /// This thread's CPU.
    static CPU: Cell<usize> = Cell::new(0);
}

/// Two CPUs with the guard `G`.
pub struct TwoCpus<G>(PhantomData<G>);

// SAFETY: no two threads that run at once have one number.
unsafe impl<G: Guard> Platform for TwoCpus<G> {
    type Guard = G;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn cpu() -> Option<usize> {
        Some(CPU.with(Cell::get))
    }

    fn relax() {
        model::yield_now();
    }
}

/// Runs `work` as the second CPU.
pub fn on_second_cpu<R>(work: impl FnOnce() -> R) -> R {
    CPU.with(|cpu| cpu.set(1));
    let result = work();
    CPU.with(|cpu| cpu.set(0));
    result
}
