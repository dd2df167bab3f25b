//! The global interrupt enable of loongarch64.

use core::arch::asm;

/// The number of the current-mode register, CRMD.
const CRMD: u16 = 0;
/// Its bit that enables interrupts.
const ENABLED: usize = 1 << 2;

platforms!(Kernel, PinnedKernel, mask, restore);

/// Masks interrupts and returns CRMD from before.
#[inline]
fn mask() -> usize {
    // SAFETY: masking interrupts breaks nobody's critical section.
    unsafe { exchange_enable_bit(0) }
}

/// Unmasks interrupts if they were unmasked in `saved`.
///
/// # Safety
///
/// `saved` is from the matching [`mask`].
#[inline]
unsafe fn restore(saved: usize) {
    // SAFETY: the caller promises that `saved` is from the matching mask, so interrupts are
    // enabled only if they were before it.
    unsafe { exchange_enable_bit(saved) };
}

/// Copies the enable bit of `mode` to CRMD, and returns CRMD from before.
///
/// # Safety
///
/// If the bit is set, nothing on this CPU still relies on interrupts being masked.
#[inline]
unsafe fn exchange_enable_bit(mut mode: usize) -> usize {
    // SAFETY: changes only the enable bit, as the caller allows. Without `nomem` it is also a
    // compiler fence. The mask's register is named because the compiler could choose `$ra`, whose
    // number turns this encoding into a write of the whole register.
    unsafe {
        asm!(
            "csrxchg {}, $t0, {}",
            inout(reg) mode,
            const CRMD,
            in("$t0") ENABLED,
            options(nostack, preserves_flags),
        );
    }
    mode
}
