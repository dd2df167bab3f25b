//! This CPU's own state. `tp` holds its number and `sscratch` its pin depth.

use core::arch::asm;

use super::trap;

/// The bit of `sstatus` that unmasks interrupts.
const SIE: usize = 1 << 1;

/// Gives this CPU its `number`, and makes it ready for interrupts.
///
/// # Safety
/// Each CPU calls this once, with a number of its own, before anything else in this module.
pub unsafe fn init_cpu(number: usize) {
    // SAFETY: there are no thread-locals, so the compiler never uses `tp`.
    unsafe { asm!("mv tp, {}", in(reg) number, options(nostack)) };
    set_pin_depth(0);
    trap::init();
}

/// The number of the CPU that runs this.
#[inline]
pub fn cpu_number() -> usize {
    let number;
    // SAFETY: it only reads a register. Not `pure`: the task may move between two reads.
    unsafe { asm!("mv {}, tp", out(reg) number, options(nostack)) };
    number
}

/// How many times the running task is pinned to this CPU.
#[inline]
pub fn pin_depth() -> usize {
    let depth;
    // SAFETY: it only reads a register.
    unsafe { asm!("csrr {}, sscratch", out(reg) depth, options(nostack)) };
    depth
}

/// Sets [`pin_depth`] in one instruction. The compiler moves no memory access across it.
#[inline]
pub fn set_pin_depth(depth: usize) {
    // SAFETY: `trap.s` does not use the register, so it is free.
    unsafe { asm!("csrw sscratch, {}", in(reg) depth, options(nostack)) };
}

/// Masks interrupts, and returns whether they were unmasked.
pub fn mask_interrupts() -> bool {
    let status: usize;
    // SAFETY: masking interrupts harms no memory.
    unsafe { asm!("csrrci {}, sstatus, {}", out(reg) status, const SIE, options(nostack)) };
    status & SIE != 0
}

/// Unmasks interrupts.
pub fn unmask_interrupts() {
    // SAFETY: `init_cpu` installed the handler.
    unsafe { asm!("csrsi sstatus, {}", const SIE, options(nostack)) };
}

/// Sleeps until the next interrupt.
pub fn wait_for_interrupt() {
    // SAFETY: it only waits.
    unsafe { asm!("wfi", options(nostack)) };
}
