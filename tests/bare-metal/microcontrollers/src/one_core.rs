//! The implementation of `critical-section`.

use crate::arch;

/// Critical sections for one core. A board's support crate usually supplies this.
struct OneCore;
critical_section::set_impl!(OneCore);

// SAFETY: with one core, nothing else runs while interrupts are masked. Both are compiler barriers.
unsafe impl critical_section::Impl for OneCore {
    unsafe fn acquire() -> usize {
        arch::mask_interrupts()
    }

    unsafe fn release(state: usize) {
        // SAFETY: `critical_section` passes what the matching `acquire` returned.
        unsafe { arch::restore_interrupts(state) }
    }
}
