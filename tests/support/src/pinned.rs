//! The simulated machine with real threads as its tasks. A lock for each CPU stands in for pinning.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use umalloc::platform::{Pinned, Platform};

use crate::sim::{self, PinnedSim};
pub use crate::sim::{CPUS, holds_nothing};

/// Whether a task is pinned to each CPU.
static TAKEN: [AtomicBool; CPUS] = [const { AtomicBool::new(false) }; CPUS];

/// The word that each CPU lends the heap. Relaxed: the CPU's lock orders its tasks.
static WORDS: [AtomicUsize; CPUS] = [const { AtomicUsize::new(0) }; CPUS];

thread_local! {
    /// What this task does in place of sleeping. Without this it cannot wait.
    pub static SLEEP: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Moves this task to `cpu`.
pub fn migrate(cpu: usize) {
    assert!(!sim::is_pinned(), "a pinned task cannot move");
    sim::move_to(cpu % CPUS);
}

/// This task's CPU.
fn here() -> usize {
    PinnedSim::cpu().expect("a task is always on a CPU")
}

/// The platform.
pub struct Tasks;

// SAFETY: between `pin` and `unpin` a task has its CPU's lock, and `migrate` refuses to move it.
// Only `set_heap_word` writes a word.
unsafe impl Platform for Tasks {
    type Guard = Pinned;
    type Interrupts = usize;

    const HEAP_WORDS: usize = CPUS;

    unsafe fn mask_interrupts() -> usize {
        // SAFETY: the contract is the same.
        unsafe { PinnedSim::mask_interrupts() }
    }

    unsafe fn restore_interrupts(saved: usize) {
        // SAFETY: the contract is the same.
        unsafe { PinnedSim::restore_interrupts(saved) }
    }

    fn cpu() -> Option<usize> {
        Some(here())
    }

    fn heap_word() -> usize {
        assert!(sim::is_pinned(), "a word is read by a task that may move");
        WORDS[here()].load(Ordering::Relaxed)
    }

    unsafe fn set_heap_word(word: usize) {
        assert!(
            sim::is_pinned(),
            "a word is written by a task that may move"
        );
        WORDS[here()].store(word, Ordering::Relaxed);
    }

    fn pin() {
        // Acquire: pairs with the store of the CPU's previous task.
        while !sim::is_pinned() && TAKEN[here()].swap(true, Ordering::Acquire) {
            thread::yield_now();
        }
        PinnedSim::pin();
    }

    unsafe fn unpin() {
        // SAFETY: the contract is the same.
        unsafe { PinnedSim::unpin() };
        if !sim::is_pinned() {
            // Release: see `pin`.
            TAKEN[here()].store(false, Ordering::Release);
        }
    }

    fn task() -> Option<usize> {
        Some(SLEEP.with(|local| std::ptr::from_ref(local).addr()))
    }

    fn relax() {
        thread::yield_now();
    }

    fn wait() -> bool {
        assert!(holds_nothing(), "a request sleeps with a lock or guard");
        SLEEP.get().map(|sleep| sleep()).is_some()
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        PinnedSim::cross_call(work);
    }
}
