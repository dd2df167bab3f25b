//! Start-up and interrupt masking on riscv32, in machine mode.

use core::arch::{asm, global_asm};

/// The bit of `mstatus` that unmasks interrupts.
const MIE: usize = 1 << 3;

global_asm!(
    ".section .text.boot, \"ax\"",
    ".global _start",
    "_start:",
    "    la sp, STACK_TOP",
    "    la t0, 1f",
    "    csrw mtvec, t0",
    "    tail {main}",
    ".balign 4",
    "1:  tail {fault}",
    fault = sym crate::fault,
    main = sym crate::main,
);

/// Masks interrupts, and returns the mask as it was.
pub fn mask_interrupts() -> usize {
    let status: usize;
    // SAFETY: masking interrupts harms no memory.
    unsafe { asm!("csrrci {}, mstatus, {}", out(reg) status, const MIE, options(nostack)) };
    status & MIE
}

/// Puts the mask back.
///
/// # Safety
/// `mie` comes from the matching [`mask_interrupts`].
pub unsafe fn restore_interrupts(mie: usize) {
    // SAFETY: by the caller's promise, no outer critical section ends here.
    unsafe { asm!("csrs mstatus, {}", in(reg) mie, options(nostack)) };
}
