//! Threads that play numbered CPUs, for the examples. A kernel uses `Kernel<C>` in their place.

use std::cell::Cell;
use std::thread;

use umalloc::platform::{Hinted, Platform};

/// How many CPUs there are.
pub const CPUS: usize = 4;

thread_local! {
    /// This thread's CPU.
    static CPU: Cell<usize> = const { Cell::new(0) };
}

/// The platform.
pub struct Cpus;

// SAFETY: the hinted guard needs no promise, and nothing here unwinds or allocates.
unsafe impl Platform for Cpus {
    type Guard = Hinted;
    type Interrupts = ();

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    fn cpu() -> Option<usize> {
        Some(CPU.get())
    }
}

/// Runs `work` on every CPU at once, with its number, and returns the results.
pub fn on_each<R: Send>(work: impl Fn(usize) -> R + Sync) -> [R; CPUS] {
    let run = |cpu| {
        CPU.set(cpu);
        work(cpu)
    };
    thread::scope(|scope| {
        std::array::from_fn(|cpu| scope.spawn(move || run(cpu))).map(|cpu| cpu.join().unwrap())
    })
}
