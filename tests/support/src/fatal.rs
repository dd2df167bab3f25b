//! Catching the fault that a misuse of the heap ends in.

use std::alloc::Layout;
use std::sync::mpsc;
use std::thread;

use umalloc::HeapOn;
use umalloc::platform::Fault;

use crate::sim::{self, HintedSim};

/// A heap whose faults [`fault_of`] catches.
pub type Heap = HeapOn<HintedSim>;

/// Such a heap of `bytes`, which lives for ever.
pub fn heap(bytes: usize) -> &'static Heap {
    crate::heap_of(bytes)
}

/// `size` bytes aligned to 8.
pub fn layout(size: usize) -> Layout {
    crate::layout(size, 8)
}

/// The fault that `misuse` ends in on a [`sim::Sim`], which must be reported with no lock held.
pub fn fault_of(misuse: impl FnOnce()) -> Fault {
    /// A closure on its way to another thread.
    struct Lent(Box<dyn FnOnce()>);
    // SAFETY: the thread that made it waits while the other runs it.
    unsafe impl Send for Lent {}

    let misuse: Box<dyn FnOnce() + '_> = Box::new(misuse);
    // SAFETY: only the lifetime changes. This thread waits below until the other has ended or has
    // stopped for good, so nothing is used after its borrow ends.
    let misuse =
        Lent(unsafe { std::mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(misuse) });
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        sim::on_fatal(move |fault| _ = sender.send((*fault, sim::is_masked())));
        let whole = misuse;
        whole.0();
    });
    let (fault, is_locked) = receiver.recv().expect("the misuse went unnoticed");
    assert!(!is_locked, "{fault} was reported under a lock");
    fault
}
