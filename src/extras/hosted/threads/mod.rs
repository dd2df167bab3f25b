//! The hosted platform: threads as CPUs. Each has a cache, from its first request to its end.

mod caches;
mod exit;
#[cfg(loom)]
pub(super) mod model;

use core::ptr;
use std::io::Write;
use std::time::Duration;

use super::{HEAP, fork, os};
use crate::platform::guard::{Access, Cache, Cpus};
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
        caches::vacate_others();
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
        caches::thread_number()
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

// SAFETY: only a cache's thread enters it, and never twice, as nothing interrupts it to allocate.
// Another thread closes the cache and makes every thread run a full barrier. After that, either the
// cache is seen not to be ready, or the owner's next hit finds it closed; the owner needs only to keep
// its store and load in order. The release store of `ready` publishes its work. A thread's cache starts
// closed, so its `buckets` is never null.
// The caches are the hosted heap's, so any other heap with this guard has none.
unsafe impl Access for PerThread {
    const PINS: bool = false;

    #[inline(always)] // This and the next two are a hit, which calls nothing.
    fn find<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        ptr::addr_eq(cpus, HEAP.cpus()).then(|| &caches::current().cache)
    }

    #[inline(always)]
    fn try_enter<P: Platform>(cache: &Cache) -> bool {
        cache.ready.store(false, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        true
    }

    #[inline(always)]
    unsafe fn leave(cache: &Cache) {
        cache.ready.store(true, Ordering::Release);
    }

    fn attach<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        Self::find::<P>(cpus)?;
        Some(&caches::own().or_else(caches::claim)?.cache)
    }

    fn try_seize<P: Platform>(cache: &Cache) -> bool {
        // Relaxed: the allocator's lock guards the flag.
        if !cache.quiet.load(Ordering::Relaxed) {
            cache.close();
            let is_closed = barrier_on_all_threads();
            // Acquire: pairs with `leave`, so the owner's last hit is seen.
            let is_quiet = is_closed && cache.ready.load(Ordering::Acquire);
            cache.quiet.store(is_quiet, Ordering::Relaxed);
        }
        cache.quiet.load(Ordering::Relaxed)
    }

    fn can_seize() -> bool {
        os::has_barrier()
    }

    fn all(cpus: &Cpus) -> impl Iterator<Item = &Cache> {
        let all = ptr::addr_eq(cpus, HEAP.cpus()).then(caches::all);
        all.into_iter().flatten().map(|it| &it.cache)
    }
}
