//! The platform over the `critical-section` crate.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use critical_section::RawRestoreState;
use umalloc::platform::CriticalSection;

use crate::support::{Arena, MIB, Shadow, assert_all_returned};

/// A thread is in the critical section.
static TAKEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How often this thread has entered and left the section.
    static CROSSINGS: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// A re-entrant lock.
struct Section;
critical_section::set_impl!(Section);

// SAFETY: the outermost entry takes a lock, with acquire ordering, and the last exit releases it.
unsafe impl critical_section::Impl for Section {
    unsafe fn acquire() -> RawRestoreState {
        let (entered, left) = CROSSINGS.get();
        while entered == left && TAKEN.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        CROSSINGS.set((entered + 1, left));
    }

    unsafe fn release((): RawRestoreState) {
        let (entered, left) = CROSSINGS.get();
        CROSSINGS.set((entered, left + 1));
        if entered == left + 1 {
            TAKEN.store(false, Ordering::Release);
        }
    }
}

#[test]
fn threads_share_a_heap_and_every_section_is_left() {
    let (_arena, heap) = Arena::with_heap::<CriticalSection>(MIB);
    let before = heap.totals();
    // A caller may be in a section of its own.
    critical_section::with(|_| Shadow::new(&heap).alloc_many(100, 360));
    crate::threads::churn(&heap, &[None; 2]);
    assert_all_returned(&heap, before);
    let (entered, left) = CROSSINGS.get();
    assert!(entered > 10 && entered == left, "{entered} and {left}");
}
