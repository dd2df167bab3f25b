//! The hosted guard under `--cfg loom`, whose threads find their caches by number.

use super::PerThread;
use crate::platform::guard::{Access, Cache, Cpus};
use crate::platform::model::half_barrier;
use crate::platform::sync::Ordering;
use crate::platform::{Guard, Platform};

/// Stands for `membarrier`, which always works.
#[track_caller]
pub(super) fn barrier_on_all_threads() -> bool {
    half_barrier(Ordering::SeqCst);
    true
}

/// Enters, leaves and seizes a cache as the hosted guard does, and finds it by CPU number. No two
/// threads that run at once may have one number.
#[derive(Debug)]
pub struct Numbered;

impl Guard for Numbered {}

// SAFETY: a number has one thread, as a thread's cache does, and the rest is `PerThread`'s.
unsafe impl Access for Numbered {
    const PINS: bool = PerThread::PINS;

    fn find<P: Platform>(cpus: &Cpus) -> Option<&Cache> {
        cpus.by_cpu.get(P::cpu()?)
    }

    fn try_enter<P: Platform>(cache: &Cache) -> bool {
        // Unlike a thread's, this cache starts as zeroes.
        !cache.buckets.load(Ordering::Relaxed).is_null() && PerThread::try_enter::<P>(cache)
    }

    unsafe fn leave(cache: &Cache) {
        // SAFETY: the caller entered `cache` by `try_enter`, which is `PerThread`'s.
        unsafe { PerThread::leave(cache) }
    }

    fn try_seize<P: Platform>(cache: &Cache) -> bool {
        PerThread::try_seize::<P>(cache)
    }
}
