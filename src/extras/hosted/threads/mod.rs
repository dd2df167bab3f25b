//! The hosted platform: threads as CPUs. Each has a port, from its first request to its end.

mod exit;
#[cfg(loom)]
pub(super) mod model;
mod ports;

use core::ptr;
use std::io::Write;
use std::time::Duration;

use super::{HEAP, fork, os};
use crate::platform::guard::{Access, Port, Ports};
#[cfg(loom)]
use crate::platform::model::half_barrier as compiler_fence;
use crate::platform::sync::Ordering;
#[cfg(not(loom))]
use crate::platform::sync::compiler_fence;
use crate::platform::{Fault, Guard, Platform};
#[cfg(loom)]
use model::barrier_on_all_threads;
#[cfg(not(loom))]
use os::barrier_on_all_threads;

/// The platform of [`HostedHeap`](super::HostedHeap), which is the only heap that it works for.
#[derive(Debug)]
pub struct Threads;

/// Runs in the child of a fork, where the other threads are gone.
extern "C" fn in_child() {
    fork::open_in_child(|| {
        ports::vacate_others();
        HEAP.core().forget_other_tasks();
    });
}

// SAFETY: the guard is not `Pinned`, so that promise is not needed; targets with `std` have
// compare-and-swap; and nothing unwinds. Only the first mask may use the heap, as it registers the
// fork handlers, and it does so before any lock or guard is held.
unsafe impl Platform for Threads {
    type Guard = PerThread;
    type Interrupts = fork::Pass;

    #[inline]
    unsafe fn mask_interrupts() -> fork::Pass {
        fork::enter(in_child)
    }

    #[inline]
    unsafe fn restore_interrupts(pass: fork::Pass) {
        fork::leave(pass);
    }

    fn task() -> Option<usize> {
        ports::thread_number()
    }

    fn relax() {
        std::thread::yield_now();
    }

    fn wait() -> bool {
        std::thread::sleep(Duration::from_millis(1));
        true
    }

    fn fatal(fault: &Fault) -> ! {
        // The process is about to abort, so a failed write changes nothing.
        let _ = writeln!(std::io::stderr(), "{fault}");
        std::process::abort()
    }
}

/// The pinned guard for threads: a thread is a CPU that nothing else runs on.
#[derive(Debug)]
pub struct PerThread;

impl Guard for PerThread {}

// SAFETY: only a port's thread enters it, and never twice, as nothing interrupts it to allocate.
// Another thread closes the port and makes every thread run a full barrier. After that, either the
// port is seen not to be ready, or the owner's next hit finds it closed; the owner needs only to keep
// its store and load in order. The release store of `ready` publishes its work. A thread's port starts
// closed, so its gate is never null.
// The ports are the hosted heap's, so any other heap with this guard finds none and has no caches.
unsafe impl Access for PerThread {
    const PINS: bool = false;

    #[inline(always)] // This and the next two are a hit, which calls nothing.
    fn find<P: Platform>(ports: &Ports) -> Option<&Port> {
        ptr::addr_eq(ports, HEAP.ports()).then(|| &ports::current().port)
    }

    #[inline(always)]
    fn try_enter<P: Platform>(port: &Port) -> bool {
        port.ready.store(false, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        true
    }

    #[inline(always)]
    unsafe fn leave(port: &Port) {
        port.ready.store(true, Ordering::Release);
    }

    fn attach<P: Platform>(ports: &Ports) -> Option<&Port> {
        Self::find::<P>(ports)?;
        Some(&ports::own().or_else(ports::claim)?.port)
    }

    fn try_seize<P: Platform>(port: &Port) -> bool {
        // Relaxed: the allocator's lock guards the flag.
        if !port.quiet.load(Ordering::Relaxed) {
            port.close();
            let is_closed = barrier_on_all_threads();
            // Acquire: pairs with `leave`, so the owner's last hit is seen.
            let is_quiet = is_closed && port.ready.load(Ordering::Acquire);
            port.quiet.store(is_quiet, Ordering::Relaxed);
        }
        port.quiet.load(Ordering::Relaxed)
    }

    fn can_seize() -> bool {
        os::has_barrier()
    }

    fn all(ports: &Ports) -> impl Iterator<Item = &Port> {
        let all = ptr::addr_eq(ports, HEAP.ports()).then(ports::all);
        all.into_iter().flatten().map(|it| &it.port)
    }
}
