//! The IRQ and FIQ masks of aarch64.

use core::arch::asm;

platforms!(Kernel, PinnedKernel, mask, restore);

/// Masks IRQ and FIQ, and returns DAIF from before.
#[inline]
fn mask() -> usize {
    let daif: usize;
    // SAFETY: changes only the masks. Without `nomem` it is also a compiler fence.
    unsafe {
        asm!("mrs {}, daif", "msr daifset, #3", out(reg) daif, options(nostack, preserves_flags));
    }
    daif
}

/// Puts DAIF back.
///
/// # Safety
///
/// `saved` is from the matching [`mask`].
#[inline]
unsafe fn restore(saved: usize) {
    // SAFETY: the caller promises that `saved` is from the matching mask, so it holds the old masks.
    unsafe { asm!("msr daif, {}", in(reg) saved, options(nostack, preserves_flags)) };
}
