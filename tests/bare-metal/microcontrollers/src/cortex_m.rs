//! Start-up and interrupt masking on Cortex-M.

use core::arch::{asm, global_asm};

global_asm!(
    ".section .text.boot, \"ax\"",
    // The vector table: the stack, reset, and the two faults that cannot be turned off.
    ".word STACK_TOP, _start, {fault}, {fault}",
    ".global _start",
    ".thumb_func",
    "_start:",
    // Turn the floating-point unit on, where the target uses one.
    ".if {hard_float}",
    "    ldr r0, =0xe000ed88",
    "    ldr r1, =0xf << 20",
    "    str r1, [r0]",
    "    dsb",
    "    isb",
    ".endif",
    "    bl {main}",
    ".ltorg",
    fault = sym crate::fault,
    hard_float = const cfg!(target_abi = "eabihf") as u8,
    main = sym crate::main,
);

/// Masks interrupts, and returns the mask as it was.
pub fn mask_interrupts() -> usize {
    let primask;
    // SAFETY: masking interrupts harms no memory.
    unsafe { asm!("mrs {}, PRIMASK", "cpsid i", out(reg) primask, options(nostack)) };
    primask
}

/// Puts the mask back.
///
/// # Safety
/// `primask` comes from the matching [`mask_interrupts`].
pub unsafe fn restore_interrupts(primask: usize) {
    // SAFETY: by the caller's promise, no outer critical section ends here.
    unsafe { asm!("msr PRIMASK, {}", in(reg) primask, options(nostack)) };
}
