//! The hosted guard under `--cfg loom`, whose threads find their ports by number.

use super::PerThread;
use crate::platform::guard::{Access, Port, Ports};
use crate::platform::model::half_barrier;
use crate::platform::sync::Ordering;
use crate::platform::{Guard, Platform};

/// Stands for `membarrier`, which always works.
#[track_caller]
pub(super) fn barrier_on_all_threads() -> bool {
    half_barrier(Ordering::SeqCst);
    true
}

/// Enters, leaves and seizes a port as the hosted guard does, and finds it by CPU number. No two
/// threads that run at once may have one number.
#[derive(Debug)]
pub struct Numbered;

impl Guard for Numbered {}

// SAFETY: a number has one thread, as a thread's port does, and the rest is `PerThread`'s.
unsafe impl Access for Numbered {
    const PINS: bool = PerThread::PINS;

    fn find<P: Platform>(ports: &Ports) -> Option<&Port> {
        ports.by_cpu.get(P::cpu()?)
    }

    fn try_enter<P: Platform>(port: &Port) -> bool {
        // Unlike a thread's, this port starts as zeroes.
        !port.gate.load(Ordering::Relaxed).is_null() && PerThread::try_enter::<P>(port)
    }

    unsafe fn leave(port: &Port) {
        // SAFETY: the caller entered `port` by `try_enter`, which is `PerThread`'s.
        unsafe { PerThread::leave(port) }
    }

    fn try_seize<P: Platform>(port: &Port) -> bool {
        PerThread::try_seize::<P>(port)
    }
}
