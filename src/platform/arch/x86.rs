//! The interrupt flag of x86, in 32 and 64 bits.

use core::arch::asm;

/// The interrupt flag's bit in the flags register.
const ENABLED: usize = 1 << 9;

platforms!(Kernel, PinnedKernel, mask, restore);

/// Whether the caller is in ring 3, where masking would trap.
#[inline]
fn is_process() -> bool {
    let selector: u32;
    // SAFETY: reading the code segment's selector is allowed in every ring, and changes nothing.
    unsafe { asm!("mov {:e}, cs", out(reg) selector, options(nomem, nostack, preserves_flags)) };
    selector & 3 == 3
}

/// Masks interrupts and returns the flags from before. In a process it returns 0, which restores
/// nothing.
#[inline]
fn mask() -> usize {
    if is_process() {
        return 0;
    }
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
