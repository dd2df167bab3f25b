//! A pinned platform in which threads are tasks, and a lock for each CPU stands in for pinning.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use umalloc::platform::{Pinned, Platform};

/// The number of CPUs.
pub const CPUS: usize = 4;

/// Whether a task is pinned to each CPU.
static TAKEN: [AtomicBool; CPUS] = [const { AtomicBool::new(false) }; CPUS];

thread_local! {
    /// This task's CPU.
    static CPU: Cell<usize> = const { Cell::new(0) };
    /// How deeply it is pinned.
    static PINS: Cell<usize> = const { Cell::new(0) };
    /// The locks that it holds.
    static LOCKS: Cell<usize> = const { Cell::new(0) };
    /// The locks that it has ever taken.
    pub static LOCKS_TAKEN: Cell<usize> = const { Cell::new(0) };
    /// What it does in place of sleeping. Without this it cannot wait.
    pub static SLEEP: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Moves this task to `cpu`.
pub fn migrate(cpu: usize) {
    assert_eq!(PINS.get(), 0, "a pinned task cannot move");
    CPU.set(cpu % CPUS);
}

/// Whether this task holds no lock and no guard of a heap on this platform.
pub fn holds_nothing() -> bool {
    (LOCKS.get(), PINS.get()) == (0, 0)
}

/// The platform.
pub struct Tasks;

// SAFETY: between `pin` and `unpin` a task has its CPU's lock, and `migrate` refuses to move it.
unsafe impl Platform for Tasks {
    type Guard = Pinned;
    type Interrupts = ();

    unsafe fn mask_interrupts() {
        LOCKS.set(LOCKS.get() + 1);
        LOCKS_TAKEN.set(LOCKS_TAKEN.get() + 1);
    }

    unsafe fn restore_interrupts((): ()) {
        LOCKS.set(LOCKS.get() - 1);
    }

    fn cpu() -> Option<usize> {
        Some(CPU.get())
    }

    fn pin() {
        if PINS.replace(PINS.get() + 1) == 0 {
            // Acquire: pairs with the store of the CPU's previous task.
            while TAKEN[CPU.get()].swap(true, Ordering::Acquire) {
                thread::yield_now();
            }
        }
    }

    unsafe fn unpin() {
        if PINS.replace(PINS.get() - 1) == 1 {
            // Release: see `pin`.
            TAKEN[CPU.get()].store(false, Ordering::Release);
        }
    }

    fn task() -> Option<usize> {
        Some(CPU.with(|cpu| std::ptr::from_ref(cpu).addr()))
    }

    fn relax() {
        thread::yield_now();
    }

    fn wait() -> bool {
        assert!(holds_nothing(), "a request sleeps with a lock or guard");
        SLEEP.get().map(|sleep| sleep()).is_some()
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        let home = CPU.get();
        for cpu in (0..CPUS).filter(|&cpu| cpu != home) {
            migrate(cpu);
            work();
        }
        migrate(home);
    }
}
