//! The interrupt flag of x86, in 32 and 64 bits.

use core::arch::asm;

/// The interrupt flag's bit in the flags register.
const ENABLED: usize = 1 << 9;

platforms!(Kernel, PinnedKernel, mask, restore);

/// Masks interrupts and returns the flags from before.
#[inline]
fn mask() -> usize {
    let flags: usize;
    // SAFETY: changes only the interrupt flag. Without `nomem` it is also a compiler fence.
    unsafe {
        #[cfg(target_arch = "x86")]
        asm!("pushfd", "pop {}", "cli", out(reg) flags, options(preserves_flags));
        #[cfg(target_arch = "x86_64")]
        asm!("pushfq", "pop {}", "cli", out(reg) flags, options(preserves_flags));
    }
    flags
}

/// Unmasks interrupts if they were unmasked in `saved`.
///
/// # Safety
///
/// `saved` is from the matching [`mask`].
#[inline]
unsafe fn restore(saved: usize) {
    if saved & ENABLED != 0 {
        // SAFETY: the caller promises that `saved` is from the matching mask, so interrupts are
        // enabled only if they were before it.
        unsafe { asm!("sti", options(nostack, preserves_flags)) };
    }
}
