//! A simulated machine, on which each thread chooses its CPU number and its interrupt handler.
//!
//! A test must not give two threads that share a pinned heap the same number at once.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use umalloc::platform::{Fault, Guard, Hinted, Pinned, Platform};

/// The CPUs that a cross-call visits.
pub const CPUS: usize = 4;

/// Hears of a fault.
type FatalHook = Box<dyn FnOnce(&Fault)>;

thread_local! {
    /// This CPU's number.
    static CPU: Cell<Option<usize>> = const { Cell::new(Some(0)) };
    /// How deeply interrupts are masked.
    static MASKED: Cell<usize> = const { Cell::new(0) };
    /// How deeply the CPU is pinned.
    static PINNED: Cell<usize> = const { Cell::new(0) };
    /// The interrupt handler, unless it is running.
    static HANDLER: Cell<Option<*mut dyn FnMut()>> = const { Cell::new(None) };
    /// An interrupt is due at every call into the platform.
    static STORM: Cell<bool> = const { Cell::new(false) };
    /// This thread plays every CPU, so it can answer cross-calls.
    static ALONE: Cell<bool> = const { Cell::new(true) };
    /// Cross-calls made so far.
    static CROSS_CALLS: Cell<usize> = const { Cell::new(0) };
    /// The return addresses that the platform reports for this thread.
    pub static STACK: Cell<&'static [usize]> = const { Cell::new(&[]) };
    /// Locks taken so far.
    static LOCKS: Cell<usize> = const { Cell::new(0) };
    /// Turns of waiting loops so far.
    static SPINS: Cell<usize> = const { Cell::new(0) };
    /// This thread's task number.
    static TASK: Cell<Option<usize>> = const { Cell::new(None) };
    /// What a fault runs.
    static FATAL: Cell<Option<FatalHook>> = const { Cell::new(None) };
}

/// What some requests cost.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Locks taken.
    pub locks: usize,
    /// Turns of a waiting loop.
    pub spins: usize,
}

/// The machine, with guard `G`.
pub struct Sim<G>(PhantomData<G>);
/// The machine with the hinted guard.
pub type HintedSim = Sim<Hinted>;
/// The machine with the pinned guard.
pub type PinnedSim = Sim<Pinned>;

// SAFETY: a thread changes its number only between calls to the heap or in a cross-call, and the
// tests keep numbers apart. A handler runs to its end, and a panic in one fails the test.
unsafe impl<G: Guard> Platform for Sim<G> {
    type Guard = G;
    type Interrupts = usize;

    unsafe fn mask_interrupts() -> usize {
        window();
        LOCKS.set(LOCKS.get() + 1);
        let saved = MASKED.replace(MASKED.get() + 1);
        compiler_fence(Ordering::SeqCst);
        saved
    }

    unsafe fn restore_interrupts(saved: usize) {
        compiler_fence(Ordering::SeqCst);
        assert_eq!(MASKED.replace(saved), saved + 1, "masking does not nest");
        window();
    }

    fn cpu() -> Option<usize> {
        window();
        CPU.get()
    }

    fn pin() {
        PINNED.set(PINNED.get() + 1);
    }

    unsafe fn unpin() {
        PINNED.set(PINNED.get() - 1);
    }

    fn task() -> Option<usize> {
        TASK.get()
    }

    fn relax() {
        SPINS.set(SPINS.get() + 1);
        std::thread::yield_now();
    }

    fn cross_call(work: &(dyn Fn() + Sync)) {
        assert!(holds_nothing(), "a cross-call under a lock");
        CROSS_CALLS.set(CROSS_CALLS.get() + 1);
        let others = (0..CPUS).filter(|&cpu| ALONE.get() && CPU.get() != Some(cpu));
        others.for_each(|cpu| on_cpu(Some(cpu), work));
    }

    fn return_addresses(addresses: &mut [usize]) {
        std::iter::zip(addresses, STACK.get()).for_each(|(place, &address)| *place = address);
    }

    fn fatal(fault: &Fault) -> ! {
        let Some(hook) = FATAL.take() else {
            eprintln!("{fault}");
            std::process::abort()
        };
        hook(fault);
        loop {
            std::thread::park();
        }
    }
}

/// Runs `work` as the CPU numbered `cpu`.
pub fn on_cpu<R>(cpu: Option<usize>, work: impl FnOnce() -> R) -> R {
    let before = CPU.replace(cpu);
    let result = work();
    CPU.set(before);
    result
}

/// Runs `work` as the task numbered `task`.
pub fn as_task<R>(task: Option<usize>, work: impl FnOnce() -> R) -> R {
    let before = TASK.replace(task);
    let result = work();
    TASK.set(before);
    result
}

/// What `work` costs.
pub fn cost(work: impl FnOnce()) -> Cost {
    let (locks, spins) = (LOCKS.get(), SPINS.get());
    work();
    Cost {
        locks: LOCKS.get() - locks,
        spins: SPINS.get() - spins,
    }
}

/// Moves this thread to the CPU numbered `cpu`.
pub fn move_to(cpu: usize) {
    CPU.set(Some(cpu));
}

/// Makes this thread one CPU among others, which a cross-call does not reach.
pub fn become_cpu(cpu: Option<usize>) {
    CPU.set(cpu);
    ALONE.set(false);
}

/// Whether this CPU holds no lock and is not pinned.
pub fn holds_nothing() -> bool {
    !is_masked() && !is_pinned()
}

/// Whether this thread is pinned to its CPU.
pub fn is_pinned() -> bool {
    PINNED.get() > 0
}

/// Whether interrupts are masked, as they are under every lock.
pub fn is_masked() -> bool {
    MASKED.get() > 0
}

/// The cross-calls that this thread has made.
pub fn cross_calls() -> usize {
    CROSS_CALLS.get()
}

/// Has this thread's next fault run `hook`, and then halt the thread.
pub fn on_fatal(hook: impl FnOnce(&Fault) + 'static) {
    FATAL.set(Some(Box::new(hook)));
}

/// Runs `work` with an interrupt `handler`. In a `storm` it runs at every [`window`].
pub fn with_handler(handler: &mut dyn FnMut(), storm: bool, work: impl FnOnce()) {
    /// Removes the handler, even after a panic.
    struct Installed;

    impl Drop for Installed {
        fn drop(&mut self) {
            HANDLER.set(None);
        }
    }

    // SAFETY: only the lifetime changes, and the pointer is removed before that ends.
    let handler = unsafe { std::mem::transmute::<&mut dyn FnMut(), *mut dyn FnMut()>(handler) };
    let _installed = Installed;
    HANDLER.set(Some(handler));
    STORM.set(storm);
    work();
}

/// A place where a storm interrupts.
pub fn window() {
    if STORM.get() {
        interrupt();
    }
}

/// Runs the handler, unless interrupts are masked or it is running.
pub fn interrupt() {
    if let Some(handler) = (!is_masked()).then(|| HANDLER.take()).flatten() {
        // SAFETY: `with_handler` is still running, and the pointer was taken, so it is unique.
        unsafe { (*handler)() };
        HANDLER.set(Some(handler));
    }
}
