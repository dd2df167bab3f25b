//! The heap that a kernel gets, in a process: the pinned guard on a region, with threads as CPUs.
//!
//! A thread-local stands for a CPU's own data, and costs one load as that does. A thread is never
//! preempted by another that has its number, and takes no interrupts, so pinning and masking are
//! empty here. A kernel adds its own costs for those, as it does to a locked heap's.

use std::cell::Cell;
use std::sync::Mutex;

use umalloc::HeapOn;
use umalloc::platform::{Pinned, Platform};
use umalloc::source::NoSource;

/// The most threads that have a number at once. Any others go past the caches.
const CPUS: usize = 256;

/// The heap's type.
pub type PinnedHeap = HeapOn<ThreadCpus, NoSource, CPUS>;

/// Which numbers live threads have. The lock orders one owner of a number before the next.
static TAKEN: Mutex<[bool; CPUS]> = Mutex::new([false; CPUS]);

/// A thread's hold on a CPU number. The next thread to get it inherits the cache, as a task does.
struct Number(Option<usize>);

impl Number {
    /// The lowest number that no live thread has.
    fn take() -> Self {
        let mut taken = TAKEN.lock().expect("no holder panics");
        let number = taken.iter().position(|&is_taken| !is_taken);
        if let Some(number) = number {
            taken[number] = true;
        }
        Self(number)
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        WORD.set(0);
        if let Some(number) = self.0 {
            TAKEN.lock().expect("no holder panics")[number] = false;
        }
    }
}

thread_local! {
    /// This thread's number, from its first miss to its end.
    static NUMBER: Number = Number::take();
    /// The word that this thread lends the heap.
    static WORD: Cell<usize> = const { Cell::new(0) };
}

/// The platform.
pub struct ThreadCpus;

// SAFETY: no two live threads have one number, and a thread's word is cleared before its number is
// given up. Nothing interrupts a thread to allocate, and only the system's heap is used here.
unsafe impl Platform for ThreadCpus {
    type Guard = Pinned;
    type Interrupts = ();

    const HEAP_WORDS: usize = CPUS;

    unsafe fn mask_interrupts() {}

    unsafe fn restore_interrupts((): ()) {}

    #[inline]
    fn cpu() -> Option<usize> {
        NUMBER.try_with(|number| number.0).ok()?
    }

    #[inline(always)]
    fn heap_word() -> usize {
        WORD.get()
    }

    #[inline]
    unsafe fn set_heap_word(word: usize) {
        WORD.set(word);
    }

    fn relax() {
        // Unlike a CPU with interrupts masked, a thread may be preempted while it holds a lock.
        std::thread::yield_now();
    }
}
