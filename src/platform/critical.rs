//! The platform over the `critical-section` crate.

use critical_section::RestoreState;

use super::fault::no_unwind;
use super::{Hinted, Platform};

/// Locks with the `critical-section` crate: safe in interrupt handlers, on any target.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CriticalSection;

// SAFETY: the hinted guard needs no promise. A critical section is exclusive across CPUs and
// orders memory as a lock does, by that crate's contract.
unsafe impl Platform for CriticalSection {
    type Guard = Hinted;
    type Interrupts = RestoreState;

    #[inline]
    unsafe fn mask_interrupts() -> RestoreState {
        // SAFETY: the caller promises to undo this before any earlier mask, as `acquire` requires.
        no_unwind(|| unsafe { critical_section::acquire() })
    }

    #[inline]
    unsafe fn restore_interrupts(saved: RestoreState) {
        // SAFETY: the caller promises that `saved` is from the innermost open section.
        no_unwind(|| unsafe { critical_section::release(saved) });
    }
}
