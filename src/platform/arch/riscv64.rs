//! The supervisor interrupt-enable bit of riscv64.

use core::arch::asm;

/// `sstatus.SIE`.
const ENABLED: usize = 1 << 1;

/// Masks supervisor interrupts and returns `sstatus` from before.
#[inline]
pub(super) fn mask() -> usize {
    let status: usize;
    // SAFETY: changes only the enable bit. Without `nomem` it is also a compiler fence.
    unsafe { asm!("csrrci {}, sstatus, {}", out(reg) status, const ENABLED, options(nostack)) };
    status
}

/// Unmasks interrupts if they were unmasked in `saved`.
///
/// # Safety
///
/// `saved` is from the matching [`mask`].
#[inline]
pub(super) unsafe fn restore(saved: usize) {
    // SAFETY: sets the bit only if it was set when the caller cleared it.
    unsafe { asm!("csrs sstatus, {}", in(reg) saved & ENABLED, options(nostack)) };
}
