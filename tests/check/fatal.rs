//! A platform whose fatal hook hands the fault to the test, and heaps on it.

use std::alloc::Layout;
use std::cell::{Cell, OnceCell};
use std::sync::mpsc::{self, Sender};
use std::thread;

use umalloc::HeapOn;
use umalloc::platform::{Fault, Hinted, Platform};

thread_local! {
    /// Where this thread's fault goes, with the number of locks held.
    static REPORT: OnceCell<Sender<(Fault, usize)>> = const { OnceCell::new() };
    /// Locks held, since each masks interrupts.
    static LOCKS: Cell<usize> = const { Cell::new(0) };
    /// The number of the CPU that this thread plays.
    pub static CPU: Cell<usize> = const { Cell::new(0) };
}

/// Reports a fault to [`fault_of`], and stops its thread for good.
pub struct Watched;

unsafe impl Platform for Watched {
    type Guard = Hinted;
    type Interrupts = ();

    unsafe fn mask_interrupts() {
        LOCKS.set(LOCKS.get() + 1);
    }

    unsafe fn restore_interrupts((): ()) {
        LOCKS.set(LOCKS.get() - 1);
    }

    fn cpu() -> Option<usize> {
        Some(CPU.get())
    }

    fn fatal(fault: &Fault) -> ! {
        let Some(report) = REPORT.with(|report| report.get().cloned()) else {
            eprintln!("unexpected: {fault}");
            std::process::abort()
        };
        let _ = report.send((*fault, LOCKS.get()));
        loop {
            thread::park();
        }
    }
}

/// A heap whose faults can be watched.
pub type Heap = HeapOn<Watched>;

/// A heap of `bytes` that lives for ever.
pub fn heap(bytes: usize) -> &'static Heap {
    let heap = Box::leak(Box::new(Heap::new()));
    heap.add_memory(vec![0; bytes].leak()).unwrap();
    heap
}

/// `size` bytes aligned to 8.
pub fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// The fault that `misuse` ends in, which must be reported with no lock held.
pub fn fault_of(misuse: impl FnOnce()) -> Fault {
    /// A closure on its way to another thread.
    struct Lent(Box<dyn FnOnce()>);
    unsafe impl Send for Lent {}

    // This thread waits until the other has ended or stopped for good, so borrows are safe there.
    let misuse: Box<dyn FnOnce() + '_> = Box::new(misuse);
    let misuse =
        Lent(unsafe { std::mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(misuse) });
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        REPORT.with(|report| report.set(sender)).unwrap();
        let whole = misuse;
        whole.0();
    });
    let (fault, locks) = receiver.recv().expect("the misuse went unnoticed");
    assert_eq!(locks, 0, "{fault} was reported under a lock");
    fault
}
