//! The guard that the archive is built with, and the hooks that the pinned one needs.

use core::ffi::c_void;

use crate::hook::hooks;
use crate::setup::{umalloc_cross_call_hook, umalloc_pin_hook};

/// The guard.
#[cfg(feature = "pinned")]
pub(crate) type Guard = umalloc::platform::Pinned;
/// The guard.
#[cfg(all(feature = "uncached", not(feature = "pinned")))]
pub(crate) type Guard = umalloc::capi::Uncached;
/// The guard.
#[cfg(not(any(feature = "uncached", feature = "pinned")))]
pub(crate) type Guard = umalloc::platform::Hinted;

/// Whether that is the pinned guard.
pub(crate) const PINS: bool = cfg!(feature = "pinned");

/// CPUs numbered below this have a cache in the heap.
pub(crate) const CPUS: usize = if PINS || !cfg!(feature = "uncached") {
    64
} else {
    0
};

hooks! {
    /// Disables preemption.
    PIN: umalloc_pin_hook;
    /// Undoes `PIN`.
    UNPIN: umalloc_pin_hook;
    /// Runs a function on every CPU.
    CROSS_CALL: umalloc_cross_call_hook;
}

/// Runs `work` on every CPU, if there is a hook for that.
pub(crate) fn cross_call(mut work: &(dyn Fn() + Sync)) {
    /// Runs the work that `arg` points to.
    unsafe extern "C" fn run(arg: *mut c_void) {
        // SAFETY: the header requires the hook to pass on the argument that it was given, and to
        // return only when every call has. So this is `work`, which is still borrowed.
        unsafe { arg.cast::<&(dyn Fn() + Sync)>().read()() }
    }

    if let Some(hook) = CROSS_CALL.get() {
        // SAFETY: whoever set the hook promises that it does what the header asks, and `run` takes
        // this argument.
        unsafe { hook(run, (&raw mut work).cast()) };
    }
}
