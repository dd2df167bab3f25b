//! The default platform.

use super::{Hinted, Platform};

/// Knows no hardware: right on any number of CPUs, but **not for interrupt handlers**, which
/// would deadlock on a lock that the interrupted code holds.
///
/// It needs compare-and-swap. On a target without it, use `CriticalSection`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Portable;

// SAFETY: the hinted guard needs no promise, nothing here unwinds or allocates, and a program
// that uses this platform without compare-and-swap does not link.
unsafe impl Platform for Portable {
    type Guard = Hinted;
    type Interrupts = ();

    #[inline(always)]
    unsafe fn mask_interrupts() {
        #[cfg(not(target_has_atomic = "8"))]
        {
            unsafe extern "Rust" {
                /// Defined nowhere, so that the linker's error is the message.
                safe fn umalloc_needs_the_critical_section_platform_on_this_target();
            }
            umalloc_needs_the_critical_section_platform_on_this_target();
        }
    }

    #[inline]
    unsafe fn restore_interrupts((): ()) {}
}
