//! The pinned guard.

use super::Access;
use super::{Guard, Port, PortState, Ports};
use crate::platform::Platform;
use crate::platform::sync::{Ordering, compiler_fence};

/// Plain loads and stores. It rests on the promise that CPU numbers are exact and that the caller
/// stays on its CPU; see [`Platform`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pinned;

impl Guard for Pinned {}

// SAFETY: by the platform's promise only this CPU enters its port, so the only rivals are its own
// interrupt handlers. They see its accesses in program order, which the compiler fences keep, and
// that is why relaxed accesses are enough. A handler that runs between the load and the store in
// `try_enter` has finished before the store, and the cache is read only after it.
unsafe impl Access for Pinned {
    const PINS: bool = true;

    #[inline(always)]
    fn find<P: Platform>(ports: &Ports) -> Option<&Port> {
        ports.by_cpu.get(P::cpu()?)
    }

    #[inline(always)]
    fn try_enter<P: Platform>(port: &Port) -> bool {
        if port.busy.load(Ordering::Relaxed) {
            return false;
        }
        port.busy.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        true
    }

    #[inline(always)]
    unsafe fn leave(port: &Port) {
        compiler_fence(Ordering::SeqCst);
        port.busy.store(false, Ordering::Relaxed);
    }

    fn try_seize<P: Platform>(_port: &Port, _state: &mut PortState) -> bool {
        false
    }
}
