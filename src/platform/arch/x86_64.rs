//! The interrupt flag of x86_64.

use core::arch::asm;

/// RFLAGS.IF.
const ENABLED: usize = 1 << 9;

/// Masks interrupts and returns the flags from before.
#[inline]
pub(super) fn mask() -> usize {
    let flags: usize;
    // SAFETY: changes only the interrupt flag. Without `nomem` it is also a compiler fence.
    unsafe { asm!("pushfq", "pop {}", "cli", out(reg) flags, options(preserves_flags)) };
    flags
}

/// Unmasks interrupts if they were unmasked in `saved`.
///
/// # Safety
///
/// `saved` is from the matching [`mask`].
#[inline]
pub(super) unsafe fn restore(saved: usize) {
    if saved & ENABLED != 0 {
        // SAFETY: they were enabled when the caller masked them.
        unsafe { asm!("sti", options(nostack, preserves_flags)) };
    }
}
