//! This CPU's own state. `TPIDR_EL1` holds its number and `TPIDR_EL0` its pin depth.

use core::arch::asm;

use super::{gic, trap};

/// Gives this CPU its `number`, and makes it ready for interrupts.
///
/// # Safety
/// Each CPU calls this once, with a number of its own, before anything else in this module.
pub unsafe fn init_cpu(number: usize) {
    // SAFETY: the register is the kernel's to use.
    unsafe { asm!("msr tpidr_el1, {}", in(reg) number, options(nostack)) };
    set_pin_depth(0);
    trap::init();
    gic::init();
}

/// The number of the CPU that runs this.
#[inline]
pub fn cpu_number() -> usize {
    let number;
    // SAFETY: it only reads a register. Not `pure`: the task may move between two reads.
    unsafe { asm!("mrs {}, tpidr_el1", out(reg) number, options(nostack, preserves_flags)) };
    number
}

/// How many times the running task is pinned to this CPU.
#[inline]
pub fn pin_depth() -> usize {
    let depth;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) depth, options(nostack, preserves_flags)) };
    depth
}

/// Sets [`pin_depth`] in one instruction. The compiler moves no memory access across it.
#[inline]
pub fn set_pin_depth(depth: usize) {
    // SAFETY: there are no user programs or thread-locals, so the register is free.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) depth, options(nostack, preserves_flags)) };
}

/// Masks interrupts, and returns whether they were unmasked.
pub fn mask_interrupts() -> bool {
    let daif: usize;
    // SAFETY: masking interrupts harms no memory.
    unsafe { asm!("mrs {}, daif", "msr daifset, #2", out(reg) daif, options(nostack)) };
    daif & 1 << 7 == 0
}

/// Unmasks interrupts.
pub fn unmask_interrupts() {
    // SAFETY: `init_cpu` installed the handlers.
    unsafe { asm!("msr daifclr, #2", options(nostack)) };
}

/// Sleeps until the next interrupt.
pub fn wait_for_interrupt() {
    // SAFETY: it only waits.
    unsafe { asm!("wfi", options(nostack)) };
}
