//! Which CPUs run, and calls from one to the others.

use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use spin::mutex::SpinMutex;

use crate::machine::MAX_CPUS;
use crate::{arch, scheduler};

/// How many CPUs have started.
static ONLINE: AtomicUsize = AtomicUsize::new(0);

/// Held for the whole of a call, so that there is one at a time.
static CALLING: SpinMutex<()> = SpinMutex::new(());
/// The function of the call under way, on its caller's stack.
static FUNCTION: AtomicPtr<&(dyn Fn() + Sync)> = AtomicPtr::new(ptr::null_mut());
/// For each CPU, whether it has yet to finish running [`FUNCTION`].
static ASKED: [AtomicBool; MAX_CPUS] = [const { AtomicBool::new(false) }; MAX_CPUS];

/// Counts this CPU as started. Its interrupt controller must be ready.
pub fn come_online() {
    // Release: whoever counts this CPU may interrupt it.
    ONLINE.fetch_add(1, Ordering::Release);
}

/// How many CPUs have started.
pub fn online() -> usize {
    // Acquire: see `come_online`.
    ONLINE.load(Ordering::Acquire)
}

/// Sleeps until `done`, looking again after each interrupt. Interrupts must be unmasked.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    while !done() {
        arch::wait_for_interrupt();
    }
}

/// Runs `function` in an interrupt handler on every other CPU, and waits for them all.
///
/// Interrupts must be unmasked: two CPUs that call at once have to serve each other.
pub fn call_others(function: &(dyn Fn() + Sync)) {
    // CPU 0 sets the scenarios up before it starts the others.
    if online() <= 1 {
        return;
    }
    let cpus = crate::machine().cpus.len();
    wait_until(|| online() == cpus);

    // Pinned, "every other CPU" keeps its meaning, and the lock's holder is never switched out.
    scheduler::pin();
    let calling = CALLING.lock();
    let this_cpu = arch::cpu_number();
    let others = || {
        (0..cpus)
            .filter(|&cpu| cpu != this_cpu)
            .map(|cpu| &ASKED[cpu])
    };

    // Relaxed: the Release stores below publish it, and all that `function` reads.
    FUNCTION.store((&raw const function).cast_mut().cast(), Ordering::Relaxed);
    others().for_each(|asked| asked.store(true, Ordering::Release));
    arch::interrupt_others();
    // Acquire: what `function` did on the others has happened, and they no longer use it.
    wait_until(|| others().all(|asked| !asked.load(Ordering::Acquire)));

    drop(calling);
    scheduler::unpin();
}

/// Runs `function` on every CPU, where nothing moves it. Interrupts must be unmasked.
pub fn call_all(function: &(dyn Fn() + Sync)) {
    // Pinned, so that this task's CPU is the one that the others leave out.
    scheduler::pin();
    call_others(function);
    function();
    scheduler::unpin();
}

/// Runs the function that another CPU asked this one to, if there is one.
pub fn serve_call() {
    let asked = &ASKED[arch::cpu_number()];
    // The orderings pair with those in `call_others`.
    if asked.load(Ordering::Acquire) {
        // SAFETY: the caller keeps the function alive until this CPU clears its flag.
        let function = unsafe { *FUNCTION.load(Ordering::Relaxed) };
        function();
        asked.store(false, Ordering::Release);
    }
}
